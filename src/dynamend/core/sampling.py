"""Working out how runs were sampled, and which of their states are angles that wrap."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import LONGEST_FILLED_GAP, Run

_MOST_JITTER = 0.26  # steps
_TURNS = (2 * np.pi, 360.0)


class Sampling(NamedTuple):
    dt: float
    regular: bool
    jitter: float


def sampling_of(runs: Sequence[Run]) -> Sampling:
    gaps = np.concatenate([np.diff(run.times) for run in runs])
    dt = usual = float(np.median(gaps))
    for guess in (usual, np.quantile(gaps, 0.1)):  # the second holds where most rows are missing
        dt = float(np.mean(gaps[np.abs(gaps / guess - 1) < 0.4] if guess in gaps else guess))
        counts = np.round(gaps / dt)
        near = counts <= LONGEST_FILLED_GAP
        dt = _shortest_decimal(gaps[near].sum() / max(counts[near].sum(), 1))
        jitter = float(np.abs(gaps[near] / dt - counts[near]).max())
        if jitter < _MOST_JITTER and counts.min() > 0:
            return Sampling(dt, True, jitter)
    return Sampling(usual, False, 0.0)


def _shortest_decimal(value: float) -> float:
    short = float(f"{value:.7g}")
    return short if abs(short - value) < 1e-11 * value else float(value)


def without_rounding(run: Run, sampling: Sampling) -> Run:
    """The run on an exact lattice, if its times are that lattice written with few decimals."""
    if not sampling.regular or len(run) < 3:
        return run
    lattice = sampling.dt * np.r_[0, np.cumsum(np.round(np.diff(run.times) / sampling.dt))]
    offsets = run.times - lattice
    units = 10.0 ** -np.arange(-3, 10)
    exact = [unit for unit in units if np.abs(run.times / unit - np.round(run.times / unit)).max() < 1e-3]
    rounding = max(
        1.1 * max(exact, default=0), 1e-6 * sampling.dt, 2.5e-7 * np.abs(run.times).max() * _single(run)
    )
    if np.ptp(offsets) > rounding:
        return run
    return replace(
        run, times=lattice + (offsets[0] if np.ptp(offsets) < 1e-6 * sampling.dt else offsets.mean())
    )


def _single(run: Run) -> bool:
    return bool((run.times.astype(np.float32) == run.times).all())


def wrapping(columns: Sequence[Floats], period: float = 0) -> tuple[float, float]:
    """One state's period and the start of its range, from its values in each run; 0 and NaN for none.

    Without a given `period`, a state is an angle if it jumps by a turn and is smooth once that is undone.
    """
    known = [column[np.isfinite(column)] for column in columns]
    values, steps = np.concatenate(known), np.concatenate([np.diff(column) for column in known])
    for turn in (period,) if period else _TURNS:
        jumps = np.abs(steps) > turn / 2
        starts = [low for low in (-turn / 2, 0) if np.abs(values - low - turn / 2).max() < 0.55 * turn]
        if not (jumps.any() and starts):
            continue
        left = np.abs(np.abs(steps[jumps]) - turn).max()
        if period or (not jumps.all() and left < 2 * np.abs(steps[~jumps]).max() < 0.6 * turn):
            return turn, starts[0]
    return period, np.nan


def unwrapped(run: Run, periods: Floats) -> Run:
    states = run.states.copy()
    for column, period in zip(states.T, periods, strict=True):
        if period:
            known = np.isfinite(column)
            column[known] = np.unwrap(column[known], period=period)
    return replace(run, states=states)
