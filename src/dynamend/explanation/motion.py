"""Asking a flow map how its states change, at states like those it was tested on."""

from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.explanation.differences import difference_weights
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.stepper import Drive, History

_SAMPLES, _FEWEST_STEPS = 6000, 60
_REACH = 4
_TOO_COARSE = 0.02  # the disagreement between differences of order 8 and 6


class Motion(NamedTuple):
    """Samples, each of one `group`. `change` is the rate or, if `discrete`, the next state.

    `acceleration` is there only if the model has hidden states, which a second-order law may stand in for.
    """

    states: Floats
    inputs: Floats
    times: Floats
    group: Ints
    change: Floats
    acceleration: Floats | None = None
    discrete: bool = False


def replayed_course(flow: FlowMap, steps: int) -> Course:
    """From the stored starts. Inputs replay each history, back and forth."""
    history = History(*flow.starts)
    rows = np.pad(np.arange(history.times.shape[1])[::-1], (0, steps), "reflect")[: steps + 1]
    return Course(history.times[:, -1:] + flow.schema.dt * np.arange(steps + 1), history.inputs[:, rows])


def free_run(flow: FlowMap, steps: int) -> History:
    """Forecasts from the stored starts, NaN once they diverge."""
    history, stepper, course = History(*flow.starts), flow.stepper, replayed_course(flow, steps)
    states = _path(flow, stepper.init(history.last(stepper.history_rows)), course)
    return History(course.times, states, course.inputs)


def motion_of(flow: FlowMap) -> Motion:
    history = History(*flow.starts)
    run = free_run(flow, max(_SAMPLES // len(history.times), _FEWEST_STEPS))
    hidden = flow.stepper.init(history.last(flow.stepper.history_rows))
    if hidden.shape[1] != len(flow.schema.states):
        return _along(flow, run)
    times, states, inputs = (np.concatenate(parts, axis=1) for parts in zip(history, run, strict=True))
    group, row = _supported(flow, states)
    times, states, inputs = times[group, row], states[group, row], inputs[group, row]
    group = _stretches(group, row)
    if isinstance(flow.stepper, VectorField):
        return Motion(states, inputs, times, group, flow.stepper.law(np.c_[states, inputs, times]))
    return _from_steps(flow, states, inputs, times, group)


def variables_read(flow: FlowMap, motion: Motion) -> Bools:
    """Which states and inputs the model's rates may depend on. Learning leaves out those that repeat others."""
    values, count = (
        np.c_[motion.states, motion.inputs][:: 1 + len(motion.times) // 50],
        len(flow.schema.states),
    )
    if motion.discrete or not isinstance(flow.stepper, Observed):
        return np.ones(values.shape[1], bool)
    times = motion.times[:: 1 + len(motion.times) // 50, None]

    def change(at: Floats) -> Floats:
        drive = Drive(at[:, count:], at[:, count:], times, np.full_like(times, flow.schema.dt))
        return flow.stepper.step(at[:, :count], drive) - at[:, :count]

    usual, round_off = change(values), 1e-13 * np.abs(motion.states).max(axis=0)
    with np.errstate(all="ignore"):
        return np.array(
            [
                not (abs(change(values + nudge) - usual) <= round_off).all()
                for nudge in np.diag(values.std(axis=0))
            ]
        )


def _from_steps(flow: FlowMap, states: Floats, inputs: Floats, times: Floats, group: Ints) -> Motion:
    """With the inputs held, a few steps from each state trace a smooth curve, unless the steps are long."""
    offsets = flow.schema.dt * np.arange(2 * _REACH + 1)
    course = Course(times[:, None] + offsets, inputs[:, None].repeat(len(offsets), axis=1))
    path = _path(flow, flow.stepper.init(History(times[:, None], states[:, None], inputs[:, None])), course)
    sound = np.isfinite(path).all(axis=(1, 2))
    path, inputs, times, group = path[sound], inputs[sound], times[sound], group[sound]
    fine, rough = (
        difference_weights(offsets, 1, reach)[_REACH - reach] @ path for reach in (_REACH, _REACH - 1)
    )
    gap, size = (np.linalg.norm(part / flow.extent.spread) for part in (fine - rough, fine))
    if gap > _TOO_COARSE * size:
        return Motion(path[:, 0], inputs, times, group, path[:, 1], discrete=True)
    return Motion(path[:, _REACH], inputs, times + offsets[_REACH], group, fine)


def _along(flow: FlowMap, run: History) -> Motion:
    offsets = flow.schema.dt * np.arange(2 * _REACH + 1)
    pieces = np.lib.stride_tricks.sliding_window_view(run.states, len(offsets), axis=1)
    rate, acceleration = (pieces @ difference_weights(offsets, order, _REACH)[0] for order in (1, 2))
    group, row = _supported(flow, pieces[..., _REACH] + 0 * rate)
    times, states, inputs = (part[group, row + _REACH] for part in run)
    return Motion(states, inputs, times, _stretches(group, row), rate[group, row], acceleration[group, row])


def _path(flow: FlowMap, hidden: Floats, course: Course) -> Floats:
    first = flow.stepper.observe(hidden, course.inputs[:, 0])
    states = np.concatenate([first[None], *rollout(flow.stepper, hidden, course)]).swapaxes(0, 1)
    return np.where(flow.extent.diverged(states)[..., None], np.nan, states)


def _supported(flow: FlowMap, states: Floats) -> tuple[Ints, Ints]:
    """(start, row) of some of the states that lie within the range of the training data."""
    count, wrapped = states.shape[-1], flow.schema.wrapped(states)
    low, high = flow.extent.low[:count], flow.extent.high[:count]
    slack = 1e-3 * flow.extent.spread
    found = np.argwhere(((wrapped >= low - slack) & (wrapped <= high + slack)).all(axis=-1))
    start, row = found[np.sort(np.random.default_rng(0).permutation(len(found))[:_SAMPLES])].T
    return start, row


def _stretches(start: Ints, row: Ints) -> Ints:
    """Whole forecasts are held out together, or pieces of them if they are few."""
    return start if len(np.unique(start)) >= 10 else np.arange(len(row)) * 10 // max(len(row), 1)
