"""The periodic forces for which a record gives real evidence."""

from dataclasses import replace

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.ode.terms import Force

_MOST_FORCES, _FEWEST_CYCLES = 3, 2
_OVERSAMPLING, _MOST_SLOTS = 8, 2**18
_BESIDE = 5  # cycles in the record: the width of the spectrum that a line is compared with
_LINE = 30  # times the power beside it; the highest of a million peaks of noise reaches 14
_SAME_CYCLE = 0.02  # of the variance
_INPUT_LAGS, _ROWS = 12, 2000


def evident_forces(variables: Floats, missed: Floats, basis: Floats, data: Trajectories) -> list[Force]:
    """Lines in the spectrum of the `missed` rates, beyond what the orthonormal `basis` explains; highest first.

    A hidden oscillation gives a broad peak, and a force a line. The strongest peaks are fitted together, and
    each must then tower over what is left beside it. Runs that overlap in time share a force.
    """
    times, step = variables[:, -1], data.schema.dt
    span, slots = float(np.ptp(times)), np.round((times - times.min()) / step).astype(int)
    if not 8 * _FEWEST_CYCLES < slots.max() < _MOST_SLOTS:
        return []
    size = scipy.fft.next_fast_len(_OVERSAMPLING * (slots.max() + 1))
    cycles = scipy.fft.rfftfreq(size, step) * span
    resolved = (cycles >= _FEWEST_CYCLES) & (cycles * data.longest_step <= span / 2)
    if not resolved.any():
        return []
    blank = Force(0, float(times.min()) + span / 2, span, np.zeros(1))

    def spectrum(values: Floats) -> Floats:
        return np.array([np.abs(scipy.fft.rfft(np.bincount(slots, v), size)) ** 2 for v in values.T])

    left = missed = missed - basis @ (basis.T @ missed)
    power, peaks, forces = spectrum(left), [], []
    for _ in range(_MOST_FORCES):
        peaks.append(int(np.argmax(power.sum(axis=0) * resolved)))
        forces.append(replace(blank, turns=2 * np.pi * cycles[peaks[-1]]))
        waves = np.hstack([force(variables) for force in forces])
        waves -= basis @ (basis.T @ waves)
        left = missed - waves @ np.linalg.lstsq(waves, missed)[0]
        power = spectrum(left)

    def is_line(number: int) -> bool:
        others = np.delete(waves, [2 * number, 2 * number + 1], axis=1)
        without = missed - others @ np.linalg.lstsq(others, missed)[0]
        # A sinusoid that removes the sum of squares S from n rows has the power n S / 2.
        line = len(times) / 2 * (without**2 - left**2).sum(axis=0)
        beside = power[:, np.abs(cycles - cycles[peaks[number]]) < _BESIDE].mean(axis=1)
        return bool((line > _LINE * beside).any())

    lines = [force for k, force in enumerate(forces) if is_line(k) and not _follows_inputs(force, data)]
    return [] if any(_repeats_itself(force, data) for force in lines) else lines


def _repeats_itself(force: Force, data: Trajectories) -> bool:
    """Whether a lone run is one cycle over and over, which a self-sustained one with a hidden state is too.

    A model of its own past then forecasts it from any start, and one with a force only on the record's clock.
    """
    if len(data.runs) > 1:
        return False
    times, states = data.times, data.interpolated
    for period in 2 * np.pi / force.frequency * np.arange(1, _MOST_FORCES + 1):  # the line may be a harmonic
        rows = times < times[-1] - period
        first = rows & (times < times[0] + period)  # where a forced response would still be settling
        later = np.column_stack([np.interp(times + period, times, column) for column in states.T])
        squares = (later - states) ** 2 / (states.var(axis=0) + 1e-300)
        if rows.any() and max(squares[rows].mean(), squares[first].mean()) < _SAME_CYCLE:
            return True
    return False


def _follows_inputs(force: Force, data: Trajectories) -> bool:
    """Whether a filter of the inputs' past gives most of the wave, as it does for a repeated reference path."""
    if not data.schema.driven:
        return False
    rows = np.arange(len(data))[:: 1 + len(data) // _ROWS]
    age = np.concatenate([np.arange(len(run)) for run in data.runs])[rows]
    period = 2 * np.pi / force.frequency / data.schema.dt
    lags = np.unique(np.linspace(0, period, _INPUT_LAGS).round().astype(int))
    past = np.hstack([data.inputs[rows - np.minimum(lag, age)] for lag in lags])
    past, wave = past - past.mean(axis=0), force(data.times[rows, None])
    past /= past.std(axis=0) + 1e-300
    left = wave - past @ np.linalg.lstsq(past, wave, rcond=1e-3)[0]
    return bool((left**2).sum() < 0.5 * max(len(rows) - past.shape[1], 0))
