"""Forecasting runs at the times that they ask for, and saying when a forecast cannot be trusted."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.odds import Odds
from dynamend.core.trajectories import Forecast, Run, Schema
from dynamend.errors import InputError
from dynamend.flowmap.ensemble import Calibration, Ensemble, departures, ensembles, member_starts
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.fallback import Fallback, opened
from dynamend.flowmap.filtering import guessed, screened
from dynamend.flowmap.held_out import stacked
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.paths import RandomStepper, as_forecast, path_forecasts
from dynamend.flowmap.resampling import at_times, on_steps
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.stepper import History, Stepper
from dynamend.io.names import listed
from dynamend.io.read.starts import MOST_STEPS
from dynamend.progress import log

_CAUTIONS_SHOWN = 3


class _Plan(NamedTuple):
    """`ahead` starts at the history's last row and has a row for each step; `asked` picks among the steps.

    If the times that were asked for lie between the steps, they are `between`, and `asked` is every step.
    """

    history: Run
    ahead: Run
    asked: Ints
    between: Floats | None = None


def forecast_runs(
    stepper: Stepper,
    extent: Extent,
    calibration: Calibration,
    runs: Sequence[Run],
    members: int,
    labels: Sequence[str],
    fallback: Fallback | None = None,
    draws: int = 0,
) -> list[Forecast]:
    """A run's `states` may stop short of its times. Without `members` there are no intervals.

    For so many `draws`, each forecast gets the members of an ensemble of its own.
    """
    schema = extent.schema
    plans = [_plan(stepper, schema, run, label) for run, label in zip(runs, labels, strict=True)]
    starts: dict[int, Floats] = {}
    cautions: dict[str, list[str]] = defaultdict(list)
    for group in _groups(plans, lambda plan: len(plan.history)):
        history, names = History(*stacked([plans[i].history for i in group], 0)), [labels[i] for i in group]
        _refuse_guesses(stepper.starter, history, extent, calibration, names)
        starts.update(zip(group, _starts(stepper, history, members, schema, names, cautions), strict=True))
    found: list[list[Floats]] = [list(np.empty((3 if members else 1, 0, len(schema.states))))] * len(plans)
    sound = np.ones(len(plans), bool)
    for group in _groups(plans, lambda plan: len(plan.ahead).bit_length() // 2):
        times, _, inputs = stacked([plans[i].ahead for i in group], schema.dt)
        hidden = np.stack(np.broadcast_arrays(*(starts[i] for i in group)), axis=1)
        course = Course(times, inputs)
        blocks: Iterable[Sequence[Floats]] = (
            ensembles(stepper, hidden, course, calibration.gain, extent)
            if members
            else ([extent.bounded(block)] for block in rollout(stepper, hidden[0], course))
        )
        whole = _joined(blocks, times.shape[1] - 1)
        sound[group] = extent.holds(whole[0], inputs[:, 1:].swapaxes(0, 1))
        for column, i in enumerate(group):
            found[i] = [part[: len(plans[i].ahead) - 1, column] for part in whole]
    forecasts = []
    for number, (plan, parts, label, fine) in enumerate(zip(plans, found, labels, sound, strict=True)):
        notes: dict[str, str] = {}
        if not fine:
            parts, acts = (
                fallback.applied(plan.history, plan.ahead, parts, extent) if fallback else (parts, {})
            )
            parts, notes = _checked(plan.ahead, parts, acts, extent)
        for kind, note in (notes | _short_history(stepper, plan)).items():
            cautions[kind].append(f"{label}: {note}")
        parts = [part if len(part) == len(plan.asked) else part[plan.asked] for part in parts]
        leads = (plan.ahead.times[1:][plan.asked] - plan.ahead.times[0]) / schema.dt
        forecast = (
            calibration.widen(Ensemble(parts[0], parts[1], parts[2]), leads, extent)
            if members
            else Forecast(*parts)
        )
        forecast = forecast if fine else opened(forecast, plan.ahead.inputs[1:][plan.asked], extent)
        if plan.between is not None:
            start = stepper.observe(starts[number][:1], plan.ahead.inputs[:1])
            forecast = _interpolated(forecast, start, plan, extent)
        if draws and len(plan.asked):
            forecast = replace(
                forecast, members=_members(stepper, plan, max(draws, members), calibration, extent)
            )
        forecasts.append(forecast)
    for notes_of_kind in cautions.values():
        _caution(notes_of_kind)
    return forecasts


def random_forecasts(
    stepper: RandomStepper,
    extent: Extent,
    calibration: Calibration,
    runs: Sequence[Run],
    members: int,
    labels: Sequence[str],
    odds: Odds,
    thresholds: Mapping[str, Floats],
) -> list[Forecast]:
    """As `forecast_runs`, from noisy paths, which also answer the `odds`."""
    schema, cautions = extent.schema, defaultdict(list)
    plans = [_plan(stepper, schema, run, label) for run, label in zip(runs, labels, strict=True)]
    starts: dict[int, Floats] = {}
    for group in _groups(plans, lambda plan: len(plan.history)):
        history = History(*stacked([plans[i].history for i in group], 0))
        _refuse_guesses(stepper, history, extent, calibration, [labels[i] for i in group])
        for run, state in np.argwhere((history.states[:, -1] <= 0) & stepper.positive):
            raise InputError(
                f"{labels[group[run]]}: {schema.states[state]} starts at {history.states[run, -1, state]:g}, but was"
                " always positive and is learned as changing by factors. Give a positive value, or leave it empty."
            )
        starts.update(zip(group, stepper.init(history), strict=True))
    count = 4 + len(odds.quantiles) + len(thresholds) + odds.samples
    found = [np.empty((count, 0, len(schema.states)))] * len(plans)
    for group in _groups(plans, lambda plan: len(plan.ahead).bit_length()):
        course = Course(*stacked([plans[i].ahead for i in group], schema.dt)[::2])
        whole = path_forecasts(
            stepper, np.array([starts[i] for i in group]), course, members, odds, thresholds
        )
        for column, i in enumerate(group):
            plan, found[i] = plans[i], whole[:, plans[i].asked, column]
            _, notes = _checked(plan.ahead, [whole[0, : len(plan.ahead) - 1, column]], {}, extent)
            notes.pop("lost", None)  # the paths may grow, but do not diverge
            for kind, note in (notes | _short_history(stepper, plan)).items():
                cautions[kind].append(f"{labels[i]}: {note}")
    for notes_of_kind in cautions.values():
        _caution(notes_of_kind)
    return [as_forecast(columns, odds, thresholds) if members else Forecast(columns[0]) for columns in found]


def _short_history(stepper: Stepper, plan: _Plan) -> dict[str, str]:
    if not len(plan.asked) or len(plan.history) >= stepper.history_needed:
        return {}
    return {
        "history": f"the model needs {stepper.history_needed} rows of history to find its hidden states, and has"
        f" {len(plan.history)}. It guesses them, which the intervals do not allow for."
    }


def _members(
    stepper: Stepper, plan: _Plan, count: int, calibration: Calibration, extent: Extent
) -> tuple[Floats, Floats]:
    """As `Forecast.members`. A time between the steps takes the next one's departures."""
    schema, ahead = extent.schema, plan.ahead.times
    times = ahead[1:][plan.asked] if plan.between is None else plan.between
    leads = (times - ahead[0]) / schema.dt
    (starts,) = _starts(stepper, History(*stacked([plan.history], 0)), count, schema, [""], defaultdict(list))
    if len(starts) == 1:  # the model is exact
        return leads, np.zeros((count, len(times), len(schema.states)))
    course = Course(*stacked([plan.ahead], schema.dt)[::2])
    found = departures(stepper, starts[:, None], course, calibration.gain, extent)
    return leads, found[:, np.searchsorted(ahead[1:-1], times)]


def _interpolated(forecast: Forecast, start: Floats, plan: _Plan, extent: Extent) -> Forecast:
    """At the times `between` the steps."""
    assert plan.between is not None
    times = plan.ahead.times
    states = extent.bounded(at_times(times, np.vstack([start, forecast.states]), plan.between))
    if forecast.std is None or forecast.lower is None or forecast.upper is None:
        return Forecast(states)
    std, below, above = (
        np.column_stack([np.interp(plan.between, times[1:], column) for column in part.T])
        for part in (forecast.std, forecast.states - forecast.lower, forecast.upper - forecast.states)
    )
    return Forecast(states, std, extent.bounded(states - below), extent.bounded(states + above))


def _joined(blocks: Iterable[Sequence[Floats]], steps: int) -> list[Floats]:
    """Each part's blocks, one after another. No two are held at once."""
    whole, done = list[Floats](), 0
    for block in blocks:
        if len(block[0]) == steps:
            return list(block)
        whole = whole or [np.empty((steps, *part.shape[1:])) for part in block]
        for target, part in zip(whole, block, strict=True):
            target[done : done + len(part)] = part
        done += len(block[0])
    return whole


def _refuse_guesses(
    stepper: Stepper, history: History, extent: Extent, calibration: Calibration, labels: Sequence[str]
) -> None:
    if (unfixed := guessed(stepper, history, extent, calibration.floor[0]).any(axis=1)).any():
        run = int(unfixed.argmax())
        gaps = np.isnan(history.states[run, -stepper.history_needed :]).any(axis=0)
        gaps = gaps if gaps.any() else np.isnan(history.states[run]).any(axis=0)
        names = dict.fromkeys(np.array(extent.schema.states)[gaps])
        rows = (
            f"{stepper.history_needed} rows in a row"
            if stepper.history_needed > 1
            else "one of its last rows"
        )
        raise InputError(
            f"{labels[run]}: the history has gaps in {listed(names)}"
            f" that its other values do not fix, so a forecast would be a guess. Give every state in {rows}, or"
            " a longer history."
        )


def _starts(
    stepper: Stepper,
    history: History,
    members: int,
    schema: Schema,
    labels: Sequence[str],
    cautions: dict[str, list[str]],
) -> list[Floats]:
    """Each run's (member, hidden) states, from its history less any spikes. Adds to `cautions`."""
    if not isinstance(starter := stepper.starter, Observed):
        return list(member_starts(stepper, history, members).swapaxes(0, 1))
    found = screened(starter, history)
    starts = list(member_starts(stepper, found.history, members).swapaxes(0, 1))
    for run in np.flatnonzero(found.noisier).tolist():
        own = History(*(part[run : run + 1] for part in found.history))
        starts[run] = member_starts(replace(starter, noise=found.noise[run]), own, members)[:, 0]
    for run, row, state in np.argwhere(found.spikes).tolist():
        cautions["spike"].append(
            f"{labels[run]}: {schema.states[state]} = {history.states[run, row, state]:.6g} is a lone spike in"
            " the history, and counts as missing. If it is real, start from that row alone."
        )
    for run in np.flatnonzero(found.unexplained.any(axis=1)).tolist():
        cautions["unexplained"].append(
            f"{labels[run]}: the model follows {listed(compress(schema.states, found.unexplained[run]))} far"
            " worse in this history than in training, which the intervals do not allow for. Check the units, the"
            " inputs and the clock."
        )
    return starts


def _groups(plans: list[_Plan], key: Callable[[_Plan], int]) -> Iterable[list[int]]:
    """The plans that have something to forecast, in batches that waste little on padding."""
    groups = defaultdict(list)
    for number, plan in enumerate(plans):
        if len(plan.asked):
            groups[key(plan)].append(number)
    return groups.values()


def _plan(stepper: Stepper, schema: Schema, run: Run, label: str) -> _Plan:
    known = np.flatnonzero(np.isfinite(run.states).any(axis=1))
    if not len(known):
        raise InputError(f"{label}: no row has a state to start from. Fill in the first rows' states.")
    last = known[-1]
    if not (schema.regular or stepper.any_step):
        return _plan_on_steps(stepper, schema, run[known[0] : last + 1], _without_states(run[last:]), label)
    # Rows that lie too far back to be given to the stepper may be at any time.
    first = np.searchsorted(
        run.times, run.times[last] - (stepper.history_rows - 0.5) * stepper.step_limit(schema.dt)
    )
    past, ahead = run[known[known >= first][0] : last + 1], _without_states(run[last:])
    if len(past) > 1:
        past = past.subdivided(_step_counts(stepper, schema, past, label))[0][-stepper.history_rows :]
    counts = _step_counts(stepper, schema, ahead, label)
    if stepper.leaps:
        if (ahead.inputs != ahead.inputs[0]).any():
            raise InputError(
                f"{label}: this model leaps, so its inputs must be constant. Learn with another method."
            )
        return _Plan(past, ahead, np.arange(len(counts)))
    _check_reach(counts.sum(), schema, label)
    ahead, rows = ahead.subdivided(counts)
    return _Plan(past, ahead, rows[1:] - 1)


def _plan_on_steps(stepper: Stepper, schema: Schema, past: Run, ahead: Run, label: str) -> _Plan:
    """For a model that was learned from an uneven record put on even steps."""
    count = int(np.ceil(np.ptp(ahead.times) / schema.dt - 1e-9))
    _check_reach(count, schema, label)
    times = ahead.times[0] + schema.dt * np.arange(count + 1)
    steps = Run(times, np.empty((count + 1, 0)), at_times(ahead.times, ahead.inputs, times))
    history = on_steps(past, schema.dt, stepper.history_rows)
    return _Plan(history, steps, np.arange(count), ahead.times[1:] if count else None)


def _check_reach(steps: int, schema: Schema, label: str) -> None:
    if steps > MOST_STEPS:
        raise InputError(
            f"{label}: its last time is {steps:,} steps of {schema.dt:g} away, and the limit is "
            f"{MOST_STEPS:,}. Check the unit of time, or forecast in stages."
        )


def _without_states(run: Run) -> Run:
    return replace(run, states=np.empty((len(run), 0)))


def _step_counts(stepper: Stepper, schema: Schema, run: Run, label: str) -> Ints:
    steps = np.diff(run.times) / stepper.step_limit(schema.dt)
    if stepper.any_step:
        return np.maximum(np.ceil(steps - 1e-3), 1).astype(int)
    counts = np.round(steps)
    between = (counts < 1) | (np.abs(steps - counts) > np.minimum(1e-3 * counts, 0.1) + 2 * schema.jitter)
    if between.any():
        raise InputError(
            f"{label}: time {run.times[between.argmax() + 1]:.12g} is not a whole number of steps of "
            f"{schema.dt:.12g} after the row before. This model takes only such steps; one learned with "
            "--method field forecasts at any time."
        )
    return counts.astype(int)


def _checked(
    ahead: Run, parts: list[Floats], acts: dict[str, int], extent: Extent
) -> tuple[list[Floats], dict[str, str]]:
    """An ensemble's leading parts, with the training mean and spread from where it diverges, and any cautions."""

    def when(row: int) -> str:
        step = np.ceil((ahead.times[row + 1] - ahead.times[0]) / extent.schema.dt - 0.25)
        return f"at step {max(step, 1):.0f}"

    notes = {act: f"the forecast strays from the data {when(row)}, and {act}." for act, row in acts.items()}
    lost = np.logical_or.accumulate(extent.diverged(parts[0]))
    if lost.any():
        notes["lost"] = (
            f"the forecast diverges {when(int(lost.argmax()))}; from there it is the training mean."
        )
        climate = extent.mean, extent.mean, extent.spread
        parts = [np.where(lost[:, None], usual, part) for usual, part in zip(climate, parts, strict=False)]
    if departure := extent.departure(parts[0], ahead.inputs[1:]):
        notes["range"] = f"the forecast leaves the training range {when(departure[0])}: {departure[1]}."
    return parts, notes


def _caution(notes: list[str]) -> None:
    for note in notes[:_CAUTIONS_SHOWN]:
        log.warning(note)
    if len(notes) > _CAUTIONS_SHOWN:
        log.warning(f"The same holds for {len(notes) - _CAUTIONS_SHOWN} more.")
