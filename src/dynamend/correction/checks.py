"""Checks on matched observations before anything is fitted: overlap and units."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.core import matching
from dynamend.core.field import Field
from dynamend.core.matching import Matches
from dynamend.core.observations import Observations
from dynamend.errors import InputError
from dynamend.io.calendars import to_dates

FEWEST_OBSERVATIONS = 10
# (observed = factor · simulated + offset, the observations' unit, the simulation's)
_TEMPERATURES = [(1, -273.15, "degC", "K"), (1.8, 32, "degF", "degC"), (1.8, -459.67, "degF", "K")]


def require_enough(field: Field, observations: Observations, matches: Matches) -> None:
    kept, dropped = len(matches.observed), matches.dropped
    if kept >= FEWEST_OBSERVATIONS:
        return
    reasons = "; ".join(f"{count} {reason}" for reason, count in dropped.items())
    cause = max(dropped.keys() - {matching.NO_VALUE}, key=dropped.__getitem__, default=None)
    remedy = "Give more observations."
    if cause == matching.OUTSIDE_TIME:
        simulated, observed = (period_of(times, field) for times in (field.times, observations.points.times))
        remedy = f"The simulation runs {simulated} and the observations {observed}: give files that overlap in time."
    elif cause == matching.OUTSIDE_SPACE and field.sites.axes:
        simulated, observed = (_box(s.positions, field) for s in (field.sites, observations.points.places))
        remedy = f"The simulation spans {simulated} and the observations {observed}: check their coordinates."
    elif cause:
        remedy = "Check the stations' names and positions, and the land mask."
    raise InputError(
        f"{field.name}: {kept} of {len(observations.values)} observations can be compared with the simulation, and "
        f"at least {FEWEST_OBSERVATIONS} are needed{f' ({reasons})' if reasons else ''}. {remedy}"
    )


def require_same_units(name: str, matches: Matches, stated: bool = False, totals: bool = False) -> None:
    """Units that both files have `stated` are doubted only on stronger evidence. `totals` may be of another span."""
    observed, simulated = matches.observed, matches.simulated
    if hint := _other_temperature(observed, simulated) or _other_factor(observed, simulated, stated, totals):
        raise InputError(
            f"{name}: the observations (mean {observed.mean():.4g}, spread {observed.std():.3g}) and the simulation "
            f"(mean {simulated.mean():.4g}, spread {simulated.std():.3g}) look like different units"
            f"{', even after the conversion that the files ask for' * stated}: {hint}. Declare "
            f"both with --units obs:{name}=UNIT --units sim:{name}=UNIT, even if they are the same. If the "
            "observations are another quantity, say --var SIM~OBS."
        )


def require_usual_errors(name: str, matches: Matches, errors: Floats, mean_square: float) -> None:
    """For new observations: other units are suspected only if the errors are far larger than at the fit."""
    if np.mean(errors**2) > 9 * mean_square:
        require_same_units(name, matches)


def _other_temperature(observed: Floats, simulated: Floats) -> str | None:
    for first, second, swapped in ((observed, simulated, False), (simulated, observed, True)):
        gap = abs(first.mean() - second.mean())
        for factor, offset, *units in _TEMPERATURES:
            converts = abs(first.mean() - factor * second.mean() - offset) < min(0.2 * gap, 25)
            stretched = factor == 1 or 1.35 * second.std() < first.std() < 2.4 * second.std()
            if converts and stretched and gap > first.std():
                return " against ".join(units[::-1] if swapped else units)
    return None


def _other_factor(observed: Floats, simulated: Floats, stated: bool, totals: bool) -> str | None:
    if not (observed.std() > 0 and simulated.std() > 0):
        return None
    spreads = np.log10(observed.std() / simulated.std())
    sizes = np.log10(np.sqrt(np.mean(observed**2) / np.mean(simulated**2)))
    # A simulation may be far too weak by its own fault, but then hardly keeps in step or has the right shape.
    in_step = np.corrcoef(observed, simulated)[0, 1] > 0.6
    same_shape = min(side.mean() / side.std() for side in (observed, simulated)) > 0.2
    tenfold = abs(abs(sizes) - 1) < 0.15 and in_step and not stated
    # Showers keep neither step nor shape, but many of them give a total.
    showers = (
        min(observed.min(), simulated.min()) >= 0
        and min(np.sum(side > 0) for side in (observed, simulated)) > 30
    )
    dry = (
        showers
        and (totals or np.mean(observed == 0) > 0.3)
        and abs(sizes) > (0.75 if in_step and not stated else 1.15)
    )
    if abs(spreads - sizes) < 0.7 and (tenfold or dry or (abs(sizes) > 1.7 and (in_step or same_shape))):
        return f"one is about {10 ** abs(sizes):.3g} times the other"
    return None


def period_of(times: Floats | None, field: Field) -> str:
    ends = np.array([np.nanmin(np.asarray(times)), np.nanmax(np.asarray(times))])
    first, last = to_dates(ends, field.calendar)
    return f"from {str(first)[:16]} to {str(last)[:16]}"


def _box(positions: Floats, field: Field) -> str:
    spans = zip(field.sites.axes, np.fmin.reduce(positions), np.fmax.reduce(positions), strict=False)
    return ", ".join(f"{axis} {low:.6g} to {high:.6g}" for axis, low, high in spans)


def require_usual_values(field: Field, centre: float, scale: float) -> None:
    """For a simulation given to a saved model, whose values had that `centre` and `scale` at the fit."""
    frames = np.unique(np.linspace(0, len(np.asarray(field.times)) - 1, 3).astype(int))
    values = np.concatenate([field.read(frame, frame + 1)[0] for frame in frames])
    values = values[np.isfinite(values)]
    if not len(values):
        return
    gap, ratio = abs(values.mean() - centre), np.sqrt(np.mean(values**2)) / np.hypot(centre, scale)
    if (abs(gap - 273.15) < 45 and scale < 30) or ratio > 50 or (ratio < 0.02 and centre > 2 * scale):
        raise InputError(
            f"{field.name}: has a mean of {values.mean():.4g}, against {centre:.4g} when the model was fitted, which "
            f"looks like other units. Convert it; if they are the same, fit with --units {field.name}=UNIT."
        )
