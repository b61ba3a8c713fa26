"""Setting up a field's Kalman filter, and estimating the states behind a noisy or sparse record."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Run
from dynamend.flowmap.assimilation.ensemble_filter import MEMBERS, EnsembleFilter
from dynamend.flowmap.assimilation.noise import group_means, noise_in
from dynamend.flowmap.assimilation.smoother import FAINT, smoothed
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.field_stepper import FieldStepper, MendedField
from dynamend.flowmap.models.grid.rings import rings_of
from dynamend.flowmap.models.grid.transitions import Transitions, drawn_rows
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import History

_READINGS = 40  # that act on one state; the members could not fit many more
_LONGEST_REACH = 1000
_SMOOTHED_VALUES, _SMOOTHED_ROWS = 6e4, (60, 1200)
_STRETCH_ROWS = 75
_SPIN_UP = 8  # rows with readings
_SETTLING = 20  # steps
_PRIOR = 0.05  # a variance of the increments' logarithm, below which errors are taken as proportional to them
_SMOOTHEST = 0.97
_SAMPLE_VALUES = 4e4


def blank_stepper(data: GriddedTrajectories, solver: Solver | None) -> tuple[FieldStepper, Channels]:
    """Persistence, or the solver alone, and the channels that its terms are to read."""
    whole = _solver_runs(data, solver) if solver and needs_smoothing(None, data) else data
    channels = Channels.of(data, rings_of(whole))
    variables, seen = channels.variables, np.isfinite(data.states)
    groups = np.repeat(np.arange(variables), len(data.layers[0].cells))
    reach = min(int(_READINGS / seen[seen.any(axis=1)].mean() ** 0.5), _LONGEST_REACH)
    positions = np.tile(channels.lattice.positions, (variables, 1))
    pairs = Transitions.of(data, drawn_rows(data, 1, _sample(data)), 1)
    pace = _sizes(pairs.states[:, 1] - pairs.solved, groups) + FAINT * data.spread
    climate = _climate(whole)
    kalman = EnsembleFilter(
        FAINT * data.spread,
        pace,
        climate,
        data.spread,
        positions,
        reach,
        groups,
        _smoothness(climate, channels),
    )
    parts = (), kalman, False, pace, data.schema.bounds
    return (MendedField(*parts, solver) if solver else FieldStepper(*parts)), channels


def _solver_runs(data: GriddedTrajectories, solver: Solver) -> GriddedTrajectories:
    """Short runs of the solver, once it has forgotten how their gaps were filled. They show what stations cannot."""
    rows = drawn_rows(data, 1, MEMBERS, seed=4)
    states, drive, path = data.filled[rows], Transitions.of(data, rows, 1).drive(0), list[Floats]()
    with np.errstate(all="ignore"):
        for _ in range(_SETTLING):
            path = [*path[-2:], states := solver(states, drive)]
    times, inputs = data.schema.dt * np.arange(3), data.inputs[rows, None].repeat(3, axis=1)
    runs = [
        Run(times, own, given)
        for own, given in zip(np.stack(path, axis=1), inputs, strict=True)
        if np.isfinite(own).all()
    ]
    return replace(data, runs=tuple(runs)) if runs else data


def _sample(data: GriddedTrajectories) -> float:
    return max(_SAMPLE_VALUES / len(data.spread), 4)


def _sizes(rows: Floats, groups: Ints) -> Floats:
    return np.sqrt(group_means(rows**2, groups).mean(axis=0))


def _climate(data: GriddedTrajectories) -> Floats:
    return data.filled[np.linspace(0, len(data) - 1, MEMBERS).astype(int)].T.copy()


def _smoothness(climate: Floats, channels: Channels) -> float:
    """The squared correlation of neighbouring cells."""
    lattice = channels.lattice
    anomalies = channels.increments((climate - climate.mean(axis=1, keepdims=True)).T)
    beside = lattice.shifted(np.eye(len(lattice.shape), dtype=int)[lattice.axes])
    correlation = np.mean(anomalies[..., None] * anomalies[..., beside]) / (np.mean(anomalies**2) + 1e-300)
    return float(np.clip(correlation, 0, _SMOOTHEST) ** 2)


def with_errors(stepper: FieldStepper, data: GriddedTrajectories) -> FieldStepper:
    """With its error over one step, unless the smoother has found that."""
    if stepper.noisy:
        return stepper
    pairs = Transitions.of(data, drawn_rows(data, 1, _sample(data), seed=3), 1).solved_by(stepper.step)
    error = (
        _sizes(pairs.solved - pairs.states[:, 1], stepper.kalman.groups) if pairs.stretches else stepper.pace
    )
    return replace(stepper, kalman=replace(stepper.kalman, model_error=error + FAINT * data.spread))


def error_exponent(stepper: FieldStepper, held: GriddedTrajectories) -> float:
    """The slope of the logarithm of a step's error on that of its increment, over frames that the fit did not see."""
    pairs = Transitions.of(held, drawn_rows(held, 1, _sample(held)), 1).solved_by(stepper.step)
    if stepper.noisy or pairs.stretches < 2 or not pairs.known.all():
        return 1.0
    size, miss = (
        np.log(np.linalg.norm((pairs.solved - rows) / held.spread, axis=1) + FAINT)
        for rows in pairs.states.swapaxes(0, 1)
    )
    (variance, shared), _ = np.cov(size, miss)
    return float(np.clip((shared + _PRIOR) / (variance + _PRIOR), 0, 2))


def needs_smoothing(stepper: FieldStepper | None, data: GriddedTrajectories) -> bool:
    """Whether complete frames are rare, or the stepper's misses show noise."""
    steps = min(2, data.rows_left.max())
    triples = Transitions.of(data, drawn_rows(data, steps, _sample(data)), steps)
    if not triples.known.all():
        return True
    history = History(triples.times, triples.states, triples.inputs)
    return stepper is not None and bool(noise_in(stepper.step, history, stepper.kalman.groups).any())


def _smoothed_rows(data: GriddedTrajectories, share: float) -> float:
    """Counting empty ones."""
    return float(
        np.clip(share * _SMOOTHED_VALUES / len(data.spread), *_SMOOTHED_ROWS) * len(data) / data.measured_rows
    )


def smooths_all(data: GriddedTrajectories, share: float) -> bool:
    """Whether the record is so short that the smoother could use more."""
    return _smoothed_rows(data, share) >= len(data)


def smoothed_record(
    stepper: FieldStepper, data: GriddedTrajectories, share: float
) -> tuple[FieldStepper, GriddedTrajectories]:
    """The stepper with a tuned filter, and stretches of the record as its smoother estimates them."""
    spacing = len(data) / data.measured_rows
    total = _smoothed_rows(data, share)
    length = int(
        min(
            _STRETCH_ROWS * spacing,
            max(total, _STRETCH_ROWS) / 2,
            np.quantile(data.rows_left[data.rows_left > 0], 0.8) + 1,
        )
    )
    firsts = np.flatnonzero((data.rows_left >= length - 1) & np.isfinite(data.states).any(axis=1))
    count = int(max(min(total, len(data)) // length, 1))
    index = firsts[np.linspace(0, len(firsts) - 1, count).astype(int), None] + np.arange(length)
    stretches = History(data.times[index], data.states[index], data.inputs[index])
    kalman = stepper.kalman
    if not stepper.noisy:
        guess = np.minimum(kalman.model_error, 0.3 * data.spread) / 2
        kalman = replace(kalman, noise=guess, model_error=guess / 2)
    kalman, estimates = smoothed(kalman, stepper.step, stretches)
    skipped = int(min(_SPIN_UP * spacing, length // 4))
    runs = zip(stretches.times, estimates, stretches.inputs, strict=True)
    record = data.with_runs(Run(*run)[skipped:] for run in runs)
    assert isinstance(record, GriddedTrajectories)
    return replace(stepper, kalman=replace(kalman, climate=_climate(record)), noisy=True), record
