"""Finding the observed variables that are another quantity, and fitting their curves on rows that no test uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.interpolation import interpolation, located
from dynamend.core.matching import Matches, match
from dynamend.correction.band import BandModel
from dynamend.correction.checks import FEWEST_OBSERVATIONS, require_enough
from dynamend.correction.parts import Part, banding_of, parts_of
from dynamend.correction.quantity import Quantity, with_quantities
from dynamend.correction.size import MOST_OBSERVATIONS, thinned
from dynamend.correction.variable_fit import Options
from dynamend.errors import InputError
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.quantities import description_of
from dynamend.io.interpret.units import are_unlike
from dynamend.io.names import find, plain, require
from dynamend.io.read import problem
from dynamend.io.read.fields import Fields
from dynamend.io.read.layouts import Opened
from dynamend.io.read.observations import observed_units
from dynamend.io.read.pairing import Pair, Variables, listed_pairs, resolved
from dynamend.numerics.curves import fit_curve
from dynamend.progress import log
from dynamend.validation.splits import FOLDS, Holdout, Sensors

# Ratios of mean square errors. Curves of the gauges' own leave other sites empty, which takes a stronger reason.
_OWN_IS_BETTER, _OWN_IS_NEEDED = 0.9, 0.5
_MOST_JUDGES = 100
_EXACT = 1e-4  # of a gauge's variance: errors below it are all alike


@dataclass(frozen=True)
class Quantities:
    """The `simulation` with a variable for each `derived` quantity, and the `variables` to correct in it."""

    simulation: Opened
    variables: Variables
    derived: list[Quantity]

    @classmethod
    def of(
        cls,
        simulation: Opened,
        observations: Opened | None,
        variables: Variables,
        options: Options,
        until: float = np.inf,
    ) -> Quantities:
        """Curves are fitted on an archive's first band, and on what was observed `until` then."""
        pairs = listed_pairs(variables)
        if not any(_may_differ(pair) for pair in pairs):
            return cls(simulation, variables, [])
        part = parts_of(simulation, observations, banding_of(simulation))[0]
        asked = {pair.simulated: pair.observed for pair in pairs}
        own, seen = problem.sides(part.simulation, part.observations, asked, simulation.reading)
        chosen, derived = {}, []
        for pair in pairs:
            if _may_differ(pair) and (unfitted := _unfitted(part, own, seen, pair)):
                derived.append(_fitted(unfitted, simulation, observations, pair, options, until))
                chosen[unfitted.name] = pair.observed
            else:
                chosen[pair.simulated] = pair.observed
        return cls(with_quantities(simulation, derived), chosen if derived else variables, derived)

    def noted(self, bands: Sequence[BandModel]) -> list[BandModel]:
        return [
            replace(
                band,
                evidence=band.evidence | {t.name: t.noted(band.evidence[t.name]) for t in self.derived},
            )
            for band in bands
        ]


def _may_differ(pair: Pair) -> bool:
    return pair.other_quantity or plain(pair.observed) not in ("", plain(pair.simulated))


def _unfitted(part: Part, own: Fields, seen: Layout, pair: Pair) -> Quantity | None:
    """None if both sides are the same quantity."""
    other = find(pair.observed, seen.variables)
    if not (other or pair.other_quantity):
        return None
    other = require(pair.observed, seen.variables, seen.label, f"--var {pair.simulated}~")
    field, attrs = own.field(resolved(pair.simulated, own), static=False), seen.attrs(other)
    units, words = observed_units(seen, other, field), f"{description_of(other, attrs)} {field.description}"
    if not (pair.other_quantity or (units and field.units and are_unlike(units, field.units, words))):
        return None
    whole = part.simulation.whole
    if field.circular or field.accumulated or (whole and whole.running(field.name)):
        kind, remedy = ("direction", "another") if field.circular else ("running total", "each step's amount")
        raise InputError(
            f"{own.layout.label}: {field.name} is a {kind}, of which {other} cannot be a curve. Give {remedy}."
        )
    name = f"{other}_estimated" if find(other, own.layout.variables) else other
    heading = getattr(seen, "headings", {}).get(other, other).replace(other, name, 1)
    described = {key: str(attrs[key]) for key in ("standard_name", "long_name") if key in attrs}
    log.info("%s is another quantity than %s, so it is estimated through a curve.", other, field.name)
    stored_units = own.layout.units_of(field.name, "sim")
    return Quantity(name, heading, described | ({"units": units} if units else {}), field.name, stored_units)


def _fitted(
    unfitted: Quantity,
    simulation: Opened,
    observations: Opened | None,
    pair: Pair,
    options: Options,
    until: float,
) -> Quantity:
    """Without curves it copies the source, which so meets the observations just as the result will."""
    name, copied = unfitted.name, with_quantities(simulation, [unfitted])
    part = parts_of(copied, observations, banding_of(copied))[0]
    case = problem.gather(
        part.simulation,
        part.observations,
        variables={name: pair.observed},
        predictors=[],
        reading=simulation.reading,
        most=MOST_OBSERVATIONS,
        check=False,
    )
    field, given = case.fields[name], case.observations[name]
    if field.circular:
        raise InputError(
            f"{pair.observed} is a direction, which cannot be a curve of {unfitted.source}. Drop it."
        )
    matches = match(field, given := given.take(given.closing <= until) if until < np.inf else given)
    require_enough(field, given, matches)
    matches = thinned(matches, usual_step(np.asarray(field.times)))
    matches = replace(
        matches, points=replace(matches.points, places=located(matches.points.places, field.sites))
    )
    split = Holdout.of(Sensors.of(matches.points), np.random.default_rng(options.seed))
    return _with_curves(unfitted, field, matches, split, options.screening)


def _with_curves(
    unfitted: Quantity, field: Field, matches: Matches, split: Holdout, robust: bool
) -> Quantity:
    """One curve, or one for each gauge if a gauge is much better served by its own than by the others'."""
    order = np.argsort(matches.points.times, kind="stable")
    order = order[~split.later[order]]
    x, y, place = matches.simulated[order], matches.observed[order], matches.points.place[order]
    trial = ~split.withheld[order]
    shared = fit_curve(x[trial], y[trial], robust).curve
    records = [
        rows for rows in pd.Series(place).groupby(place).indices.values() if len(rows) >= FEWEST_OBSERVATIONS
    ]
    judges = [rows for rows in records if trial[rows[0]]][:_MOST_JUDGES]
    if len(judges) < 2:
        return replace(unfitted, curves=[shared])
    weights = interpolation(field.sites, matches.points.places).weights.tocsc()
    served = weights.sum(axis=0) > 0
    if _error_ratio(x, y, judges, robust) > (_OWN_IS_BETTER if served.all() else _OWN_IS_NEEDED):
        return replace(unfitted, curves=[shared])
    curves = [shared] * len(matches.points.places)
    for rows in records:
        curves[place[rows[0]]] = fit_curve(x[rows], y[rows], robust).curve
    numbers = np.ravel(weights[:, served].argmax(axis=0))
    return replace(unfitted, curves=curves, gauged=field.sites.take(served), numbers=numbers)


def _error_ratio(x: Floats, y: Floats, records: list[Ints], robust: bool) -> float:
    """The geometric mean over gauges of MSE(own curve, held-out blocks) / MSE(other gauges' curve + a bias)."""
    ratios, folds = [], min(FOLDS, len(records))
    for fold in range(folds):
        rest = np.sort(np.concatenate([rows for k, rows in enumerate(records) if k % folds != fold]))
        others = fit_curve(x[rest], y[rest], robust).curve
        for rows in records[fold::folds]:
            own = fit_curve(x[rows], y[rows], robust)
            sound = ~own.outliers
            least = _EXACT * y[rows][sound].var() + 1e-300
            ratios.append((own.error + least) / ((y[rows] - others(x[rows]))[sound].var() + least))
    return float(np.exp(np.mean(np.log(ratios))))
