"""From trajectories to a flow map: choose, calibrate, test, then refit on everything."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the threads are limited)

from dynamend.core.frame_layout import FrameLayout
from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.ensemble import MEMBERS, Calibration, ensemble_on, matched_gain
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.fallback import Fallback
from dynamend.flowmap.field_map import FieldMap
from dynamend.flowmap.field_trials import field_trials, with_spread
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.held_out import Part, Windows, check_shown, forward_folds, split
from dynamend.flowmap.mending import (
    METHOD,
    chosen_with_solver,
    entered_with_solver,
    forecast_alone,
    within_budget,
)
from dynamend.flowmap.models import WITH_MEMORY
from dynamend.flowmap.models.grid.field_stepper import FieldStepper
from dynamend.flowmap.models.identification.fields import identified_field
from dynamend.flowmap.options import check_options
from dynamend.flowmap.parameters import Start, Unknowns
from dynamend.flowmap.prior import Prior
from dynamend.flowmap.resampling import can_resample, resampled
from dynamend.flowmap.selection import POOR, Entry, best, chosen, entered, refitted, safest
from dynamend.flowmap.skill import assess, loses_overall
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Settings, Task
from dynamend.io.read.frame_layouts import frame_layouts
from dynamend.io.read.gridded_runs import is_gridded, opened, read_gridded
from dynamend.io.read.trajectories import Columns, read_trajectories
from dynamend.io.reading import DEFAULT, Reading
from dynamend.numerics.threads import meanwhile, on_this_thread, one_blas_thread
from dynamend.progress import log

_VALIDATION_WINDOWS, _VALIDATION_STEPS = 64, 600
_TEST_STEPS = 5120
_ENSEMBLE_FLOPS = 2e9


def fit_flow_map(
    trajectories: Any,
    *,
    states: Sequence[str | int] = (),
    inputs: Sequence[str | int] = (),
    method: str = "auto",
    prior: Callable[..., Any] | None = None,
    parameters: Mapping[str, Start] | None = None,
    fixed: Sequence[str] | Mapping[str, float | None] = (),
    hidden: Sequence[str] | Mapping[str, float | None] = (),
    solver: Callable[..., Any] | None = None,
    dt: float | None = None,
    run: str | None = None,
    angles: Sequence[str | int] | Mapping[str | int, float] = (),
    bounds: Mapping[str | int, tuple[float | None, float | None]] | None = None,
    widths: Sequence[int] | None = None,
    activations: Sequence[str] | None = None,
    epochs: int | None = None,
    effort: str = "normal",
    seed: int = 0,
    reading: Reading = DEFAULT,
) -> FlowMap:
    """Learn a time-stepper.

    `trajectories` is a file, a pandas or xarray object, an array shaped (time, column) or (run, time,
    column), or a list of these. Arrays need `dt`, and their columns go by number. `angles` may give periods;
    otherwise they are in radians. `prior` is an imperfect time derivative, `f(t, x)` or `f(t, x, u)`.
    Its arguments whose defaults are numbers are fitted, unless `fixed`; `parameters` gives other starts, or
    (start, low, high). `hidden` names its states that are not measured, perhaps with rough values.
    `solver` is an imperfect step, from one state to the next. `effort` is "quick", "normal" or "thorough".
    """
    unknowns = Unknowns.of(parameters, fixed, hidden, states)
    settings = Settings(
        seed, tuple(widths or ()), tuple(activations or ()), epochs, prior, effort, solver, unknowns
    )
    check_options(method, settings)
    sources, columns = (
        opened(trajectories, reading),
        Columns(unknowns.measured, inputs, run, dt, angles, bounds or {}),
    )
    if not is_gridded(sources, columns, reading):
        with on_this_thread(prior is not None or solver is not None):
            return fit_trajectories(read_trajectories(sources, columns, reading), method, settings)
    data = read_gridded(sources, columns, reading, solver is not None or prior is not None)
    if prior is not None:
        train, shapes = split(data.evened(), seed)[0], frame_layouts(sources, data, reading)
        fitted = identified_field(prior, train, shapes, unknowns, settings.share)
        with on_this_thread(True):
            flow = fit_trajectories(data, "auto", replace(settings, prior=None, solver=fitted.step))
        return FieldMap.of(replace(flow, prior=fitted), data)
    layouts = None if solver is None else frame_layouts(sources, data, reading)
    with on_this_thread(solver is not None):
        return FieldMap.of(fit_trajectories(data, method, settings, layouts), data)


@one_blas_thread
def fit_trajectories(
    data: Trajectories,
    method: str = "auto",
    settings: Settings = Settings(),  # noqa: B008
    layouts: tuple[FrameLayout, FrameLayout] | None = None,
) -> FlowMap:
    given, data = data.measured_rows, data.evened()
    if lost := given - data.measured_rows:
        log.warning(
            f"Left out {lost:,} of {given:,} rows, which are too many steps of {data.schema.dt:g} from the rows"
            " beside them. Learn from records with a much longer step separately."
        )
    method = "prior" if settings.prior else method
    solver = None if settings.solver is None else Solver.of(settings.solver, data, layouts)
    held = _HeldOut.of(data, method, settings, solver)
    if solver:
        return _finished(held, entered_with_solver(held.task), Extent.of(data))
    uneven = not data.schema.regular and not isinstance(data, GriddedTrajectories) and can_resample(data)
    entries = [] if uneven and method in WITH_MEMORY else entered(held.task, method)
    if uneven and method in ("auto", *WITH_MEMORY) and not any(entry.candidate.final for entry in entries):
        even = _HeldOut.of(resampled(data), method, settings)
        even.task.best.update(held.task.best)
        rivals = entered(even.task, method, WITH_MEMORY)
        if rivals and best(entries + rivals, even.task) in rivals:
            held, entries = even, rivals
    if not entries:
        raise InputError(f"method {method!r} found no model for these data. Try another, or give more data.")
    return _finished(held, entries, Extent.of(data))


class _HeldOut(NamedTuple):
    """All the `data`, and the parts of it that are kept from the `task`."""

    data: Trajectories
    validation: Part
    test: Part
    judged: Windows
    task: Task

    @classmethod
    def of(
        cls, data: Trajectories, method: str, settings: Settings, solver: Solver | None = None
    ) -> _HeldOut:
        train, validation, test = split(data, settings.seed)
        check_shown(train)
        sizes = within_budget(solver, settings.share / 4, _VALIDATION_WINDOWS, _VALIDATION_STEPS)
        judged = Windows.over(validation, train, *sizes)
        prior = Prior.of(settings.prior, train, settings.unknowns) if settings.prior else None
        folds = cache(partial(forward_folds, data, train, settings.seed))
        task = Task(
            train, settings, cache(judged.typical_error), method != "auto", prior, folds, solver=solver
        )
        return cls(data, validation, test, judged, task)


def _finished(held: _HeldOut, entries: list[Entry], extent: Extent) -> FlowMap:
    data, validation, test, judged, task = held
    settings = task.settings
    method, winner = (chosen_with_solver if task.solver else chosen)(entries, task, judged)
    errors = {
        each.name: task.judge(each.stepper) for each in (*(entry.candidate for entry in entries), winner)
    }
    log.info(f"Chose {winner.name}. Calibrating, testing and refitting on all rows.")

    winner = replace(winner, stepper=with_spread(winner.stepper, (validation, test), task.train))
    stepper, share = winner.stepper, settings.by_effort(0.25, 1, 1)
    with meanwhile(lambda rows: refitted(winner, rows, judged), [data]) as refits:
        longest = _TEST_STEPS // settings.by_effort(4, 1, 1)
        if isinstance(data, GriddedTrajectories):
            gain, trials = field_trials(stepper, validation, test, task.train, longest, share)
        else:
            gain = matched_gain(stepper, _affordable(stepper, validation, task, _VALIDATION_STEPS, share / 4))
            parts = [_affordable(stepper, part, task, longest, share) for part in (validation, test)]
            trials = [(windows, ensemble_on(stepper, windows, gain, uses=2)) for windows in parts]
        tested = trials[1][0]
        alone = forecast_alone(task.solver, stepper, tested) if task.solver else None
        skill = assess(*trials[1], Calibration.fit(gain, trials[:1]), alone)
    if not skill.horizon:
        log.warning(skill.verdict())
    (stepper,) = refits
    if isinstance(stepper, FieldStepper) and isinstance(winner.stepper, FieldStepper):
        stepper = replace(stepper, exponent=winner.stepper.exponent)
    # The calibration holds for an ensemble that drifts as fast as the tested one.
    gain *= (np.linalg.norm(winner.stepper.process_noise) + 1e-300) / (
        np.linalg.norm(stepper.process_noise) + 1e-300
    )
    calibration, starts = Calibration.fit(float(gain), trials).with_process(trials), tuple(tested.history)
    fallback = None
    if not (winner.final or task.prior or method == METHOD or isinstance(data, GriddedTrajectories)):
        # A steady test flatters persistence, so the validation data must agree that the model is poor.
        poor = data.schema.driven and task.judge(winner.stepper) > POOR
        unskilled = bool(poor) and loses_overall(tested, trials[1][1].centre)
        fallback = Fallback(*safest(entries, winner, task), unskilled)
    return FlowMap(
        stepper,
        method,
        winner.name,
        errors,
        extent,
        calibration,
        skill,
        starts,
        fallback=fallback,
        solver=task.solver,
    )


def _affordable(stepper: Stepper, part: Part, task: Task, longest: int, share: float) -> Windows:
    """As many windows as a fixed amount of work allows."""
    steps = min(longest, max(map(len, part.runs)))
    count = share * _ENSEMBLE_FLOPS / (MEMBERS * steps * max(stepper.arithmetic[1], 2000))
    sizes = int(min(max(count, 12 * share, 3), 200)), longest
    if task.solver:
        sizes = within_budget(task.solver, 2 * share / MEMBERS, sizes[0], steps)
    return Windows.over(part, task.train, *sizes)
