"""Identifying an equation from tables: the rows that are used, the first guess, and the finished stepper."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Schema, Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.identification.annealing import (
    Fit,
    annealed,
    with_hidden_spread,
    with_integrator,
)
from dynamend.flowmap.models.identification.hidden import PartlyMeasured
from dynamend.flowmap.models.identification.likelihood import deviance, with_standard_errors
from dynamend.flowmap.models.identification.path import Path, Point, Readings, with_named
from dynamend.flowmap.models.identification.uncertainty import INCOMPLETE
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.field_fitting import Pace
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.pairs import with_likeliest_process_noise, worst_miss
from dynamend.flowmap.prior import Prior
from dynamend.flowmap.stepper import Stepper
from dynamend.numerics.gaps import bridged

_VALUES, _VALUES_ROW_BY_ROW = 60_000, 6000  # rows × states
_STRETCHES = 8
_FIRST_ERROR = 0.3  # of a typical step
_JOINT = (
    "The equation lacks something, so the values were fitted together with a remainder. Their errors hold if that has"
    " the form of what is missing."
)


def sample(data: Trajectories, prior: Prior, share: float) -> Trajectories:
    """As many rows as can be afforded, in a few long stretches, with an empty column for each hidden state."""
    count = prior.answers.shape[1]
    rows = int(max(share, 0.5) * (_VALUES if prior.takes_batches else _VALUES_ROW_BY_ROW) / count)
    if len(data) > rows:
        length = max(rows // _STRETCHES, 20)
        pieces = [run[at : at + length] for run in data.runs for at in range(0, len(run) - 1, length)]
        kept = np.linspace(0, len(pieces) - 1, max(len(pieces) * rows // len(data), 1)).round().astype(int)
        data = data.with_runs(pieces[k] for k in kept)
    if prior.measured is None:
        return data

    def widened(values: Floats, empty: Floats | float) -> Floats:
        wide = np.zeros((*values.shape[:-1], count)) + empty
        wide[..., prior.measured] = values
        return wide

    plain = Schema.plain(map(str, range(count)), data.schema.inputs, data.schema.dt)
    schema = replace(
        plain, bounds=widened(data.schema.bounds, plain.bounds), periods=widened(data.schema.periods, 0)
    )
    return Trajectories(tuple(replace(run, states=widened(run.states, np.nan)) for run in data.runs), schema)


def identified(prior: Prior, data: Trajectories, rows: Trajectories) -> Fit:
    """From the prior's starting values. `rows` are a `sample` of the data."""
    measured = slice(None) if prior.measured is None else prior.measured
    mean = prior.probes[0, : prior.answers.shape[1]].copy()
    spread = np.where(mean == 0, 1, np.abs(mean))
    mean[measured], spread[measured] = data.mean, data.spread
    step = spread / max(Pace.of(data).steps, 1)
    coordinates = Coordinates.spanning(prior.probes[:, :-1], rows.schema.periods)
    nothing = np.zeros((1 + len(coordinates), len(mean)))
    regression = Regression(coordinates, 1, nothing, nothing != 0, step / data.schema.dt, [])
    law = Equation(regression, prior, (), np.zeros((len(mean),) * 2), np.zeros((len(mean),) * 2, bool))
    stepper = VectorField(law, rows.schema.bounds, mean, spread, 0 * mean, 0 * mean)
    ramps = (1.0, 0.0) if data.schema.driven else (1.0,)
    fits = [annealed(begun(replace(stepper, ramp=ramp), rows, _FIRST_ERROR * step)) for ramp in ramps]
    return min(fits, key=lambda fit: deviance(fit.path))


def begun(stepper: VectorField, rows: Trajectories, process_noise: Floats) -> Path:
    """A loosely tied path through the readings."""
    states = np.concatenate([bridged(run.states, run.times, stepper.mean) for run in rows.runs])
    noise = [_roughness(column[np.isfinite(column)]) for column in rows.states.T]
    levels = np.array([np.clip(noise, 0.01 * process_noise, 0.3 * stepper.spread), process_noise])
    path = with_integrator(Path(Point(Readings.of(rows), stepper, states), levels))
    if (failed := ~np.isfinite(path.point.after).all(axis=1)).any():
        raise InputError(
            f"the prior {stepper.law.prior.name} cannot be integrated over the step from time"
            f" {rows.times[failed.argmax()]:g}. Give better starts with --parameter or --hidden, or limit the"
            " states with --bounds."
        )
    path = with_hidden_spread(path.improved(6, only_states=True))
    return replace(path, levels=levels * path.point.stepper.spread / stepper.spread)


def _roughness(values: Floats) -> float:
    """The noise that third differences allow: their median size is 3 standard deviations."""
    return float(np.median(np.abs(np.diff(values, 3))) / 3) if len(values) > 3 else np.inf


def continued(fit: Fit, rows: Trajectories, stepper: VectorField) -> Fit:
    """On other rows, or with other terms, from a stepper that is nearly right."""
    step = fit.path.point.stepper.law.regression.size * rows.schema.dt
    return annealed(begun(stepper, rows, np.maximum(0.1 * _FIRST_ERROR * step, fit.path.levels[1])))


def finished(fit: Fit, rows: Trajectories) -> Stepper:
    """With standard errors, and with noise levels for filters and ensembles."""
    point, (noise, process_noise) = fit.path.point, fit.path.levels
    stepper = with_standard_errors(fit.path)
    named = stepper.law.prior.parameters
    notes = [_JOINT] * bool(len(stepper.law.parameters)) + [INCOMPLETE] * (not fit.complete)
    stepper = with_named(stepper, named.noting(*notes))
    prior = stepper.law.prior.probed(point.states, rows)
    errors = np.minimum(named.vector("error") / named.sizes, 1) * np.isfinite(named.vector("error"))
    drift = np.sqrt(((point.sensitivity[..., : len(errors)] * errors) ** 2).sum(axis=2).mean(axis=0))
    stepper = replace(
        stepper,
        law=replace(stepper.law, prior=prior),
        noise=noise,
        process_noise=np.hypot(process_noise, drift),
    )
    if prior.measured is not None:
        return PartlyMeasured(stepper)
    return replace(with_likeliest_process_noise(stepper, rows), worst_miss=worst_miss(stepper, rows))
