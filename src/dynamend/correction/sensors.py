"""Where further sensors would help a corrector most, judged by the kernels that it has learned."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dynamend.arrays import Floats, Ints
from dynamend.core.interpolation import same_place
from dynamend.core.sites import Sites
from dynamend.core.stencil import Corners
from dynamend.correction.blend import Blend
from dynamend.correction.corrector import Corrector
from dynamend.correction.evidence import Evidence
from dynamend.correction.models.modal import ModalModel
from dynamend.correction.spatial.coefficients import StationCoefficients
from dynamend.correction.spatial.kernel_space import Places
from dynamend.errors import InputError
from dynamend.io.names import listed
from dynamend.numerics.kriging import Kernel
from dynamend.numerics.placement import Doubt, best_points, spread_out

MOST_SENSORS = 500
_CANDIDATES, _POOL = 1500, 30_000
_MOST_KNOWN = 2000
_MOST_KERNELS = 3  # for each variable


def propose_sensors(corrector: Corrector, count: int, *, variables: Sequence[str] = ()) -> pd.DataFrame:
    """The next `count` sites, best first. Each sensor is taken to measure all `variables` (default: all).

    `variance_left` is the share of the error variance away from sensors that the kernels expect to remain
    with this sensor and those above it.
    """
    models = _models(corrector, [variables] if isinstance(variables, str) else variables)
    if not 1 <= count <= MOST_SENSORS:
        raise InputError(f"-n {count}: give a number of sensors from 1 to {MOST_SENSORS}.")
    target = next(iter(models.values())).inputs.target
    free = _free_sites(target.sites, np.flatnonzero(target.wet), list(models.values()))
    if len(free) < count:
        raise InputError(
            f"-n {count}: only {len(free)} sites of the simulation have no sensor yet."
            + " Ask for fewer." * bool(len(free))
        )
    sites, weights = _candidates(target.sites, free, next(iter(models.values())).observed.sites)
    doubts = [
        doubt
        for name, model in models.items()
        for doubt in _doubts(model, corrector.evidence[name], _places(model, target.sites, sites), weights)
    ]
    chosen, left = best_points(doubts, count)
    return _table(target.sites.take(sites[chosen]), left)


def _models(corrector: Any, variables: Sequence[str]) -> dict[str, Blend]:
    if not isinstance(corrector, Corrector):
        raise InputError(
            "sensors are proposed for a corrector, and this is none. Give a model that `correct --save` wrote"
            + ", opened with load()" * isinstance(corrector, str | PathLike)
            + "."
        )
    if unknown := [name for name in variables if name not in corrector.corrections]:
        raise InputError(
            f"the model does not correct {listed(unknown)}. Give --var one of: {listed(corrector.corrections)}."
        )
    chosen = {name: corrector.corrections[name] for name in variables or corrector.corrections}
    models = {name: model for name, model in chosen.items() if isinstance(model, Blend)}
    if not models:
        raise InputError("only a blend has kernels that say where it is unsure. Fit with --method bias.")
    axes = {model.inputs.target.sites.axes for model in models.values()}
    if len(axes) > 1:
        raise InputError(
            f"{listed(models)} do not have the same axes, so no site serves all. Choose with --var."
        )
    if axes == {()}:
        raise InputError("the simulation has no positions to choose among. Fit again with --stations FILE.")
    return models


def _free_sites(domain: Sites, wet: Ints, models: list[Blend]) -> Ints:
    """Those where some variable has no fixed sensor."""
    sites, taken = domain.take(wet), np.ones(len(wet), bool)
    for model in models:
        taken &= same_place(model.stations.sites, sites) >= 0 if len(model.stations) else False
    return wet[~taken]


def _candidates(domain: Sites, free: Ints, observed: Sites) -> tuple[Ints, Floats]:
    """Sites that cover the gaps between sensors evenly, and how many sites each one stands for."""
    if len(free) <= _CANDIDATES:
        return free, np.ones(len(free))
    pool = np.random.default_rng(0).permutation(free)[:_POOL]
    points, known = domain.take(pool).embedded, observed.embedded
    if "z" in domain.axes:  # depth has its own units
        stretch, spans = np.ones(points.shape[1]), np.ptp(points, axis=0)
        stretch[-1] = spans.max() / (spans[-1] or 1)
        points, known = points * stretch, known * stretch
    chosen = spread_out(points, _CANDIDATES, KDTree(known).query(points)[0])
    nearest = KDTree(points[chosen]).query(points)[1]
    return pool[chosen], np.bincount(nearest, minlength=len(chosen)) * len(free) / len(pool)


def _places(model: Blend, domain: Sites, sites: Ints) -> Places:
    places, corners = domain.take(sites), {}
    for source in model.inputs.sources:
        if np.array_equal(source.sites.positions, domain.positions):  # spares triangulating a mesh
            corners[source.name] = Corners(sites[:, None], np.ones((len(sites), 1)))
        else:
            corners[source.name] = Corners.of(source.sites, source.wet, places)
    return model.space.describe(model.inputs, places, corners)


def _doubts(model: Blend, evidence: Evidence, places: Places, weights: Floats) -> list[Doubt]:
    """Together they total the share of the raw simulation's error that is left between sensors.

    Kernels that were learned from few sensors are often too sure of themselves, so half of the doubt comes
    from a plain one that knows only of gaps.
    """
    parts = sorted((part for part in _parts(model) if part[1] > 0), key=lambda part: -part[1])
    learned = [
        Doubt(kernel, variance, known.coordinates[_thinned(known)], places.coordinates, weights)
        for kernel, variance, known in parts[:_MOST_KERNELS]
    ]
    halves = [learned, [_gaps(model.observed, places, weights)]]
    raw, *others = (candidate.rmse_between for candidate in evidence.candidates)
    share = max(np.nan_to_num(np.fmin.reduce([raw, *others]) ** 2 / (raw**2 + 1e-300), nan=1.0), 1e-12)
    for half in halves:
        total = sum(doubt.total for doubt in half)
        for doubt in half:
            doubt.variance *= share / 2 / total
    return [doubt for half in halves for doubt in half]


def _gaps(observed: Places, places: Places, weights: Floats) -> Doubt:
    """A smooth field on position alone, whose range is the width of the larger gaps."""
    known = observed.positions[_thinned(observed)]
    width = 2 * np.quantile(KDTree(known).query(places.positions)[0], 0.9) or 1.0
    return Doubt(
        Kernel(2.5, np.full(places.spatial, 1 / width), 0, 1, 1e-6), 1, known, places.positions, weights
    )


def _parts(model: Blend) -> Iterator[tuple[Kernel, float, Places]]:
    """Each thing that the corrector kriges: its kernel, its variance and the places where it is known."""
    shares = model.weights.max(axis=1, initial=0) ** 2
    for each, share in zip(model.models, shares, strict=True):
        if isinstance(spread := getattr(each, "coefficients", None), StationCoefficients):
            bias, responses = np.hsplit(spread.values, [1])
            bias = bias * (each.terms.bias_scale if isinstance(each, ModalModel) else 1)
            for kernel, values in zip(spread.kernels, (bias, responses), strict=False):
                yield kernel, share * float((values**2).sum(axis=1).mean()), spread.stations
    if analysis := model.analysis:
        yield (
            analysis.kernel,
            float(np.exp(model.variance.weights[0])) * (1 - analysis.noise),
            model.observed,
        )


def _thinned(known: Places) -> Ints:
    if len(known) <= _MOST_KNOWN:
        return np.arange(len(known))
    pool = np.random.default_rng(0).permutation(len(known))[:_POOL]
    return pool[spread_out(known.positions[pool], _MOST_KNOWN)]


def _table(sites: Sites, left: Floats) -> pd.DataFrame:
    names = {"station": sites.names} if sites.names else {}
    positions = dict(zip(sites.axes, sites.positions.T, strict=True))
    return pd.DataFrame({"rank": 1 + np.arange(len(left)), **names, **positions, "variance_left": left})
