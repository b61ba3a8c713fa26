"""Finding sharp periods, such as tides, in series with gaps."""

from collections.abc import Sequence

import numpy as np

from dynamend.arrays import Bools, Floats

type Records = Sequence[tuple[Floats, Floats]]

_MOST = 8
_PROMINENCE = 25.0  # times the median power nearby; noise passes once in 2^25 frequencies
_SUSPECT_PROMINENCE = 4.0
_OVERSAMPLING = 8
_FEWEST_CYCLES = 4
_MOST_SERIES = 3
_LONGEST = 2**17


def find_periods(records: Records, step: float, suspects: Floats) -> Floats:
    """Periods whose lines stand far above their surroundings in (times, values as (time, series)) records.

    `suspects` are likely periods. They are few, so a lower line is enough to believe in one.
    """
    start = min(times.min() for times, _ in records)
    length = max(times.max() for times, _ in records) - start
    if not 6 * _FEWEST_CYCLES <= length / step <= _LONGEST:
        return np.empty(0)
    records = [(times - start, values[:, -_MOST_SERIES:]) for times, values in records]
    known = 1 / suspects[(suspects > 2.5 * step) & (suspects < length / 30)]
    if len(known):
        frequencies, _, prominence, _ = _spectrum(records, step, length)
        known = known[np.interp(known, frequencies, prominence) > _SUSPECT_PROMINENCE]
    found: list[float] = []
    while len(found) < _MOST and (peak := _peak(_without(records, np.r_[known, found]), step, length)):
        found.append(peak)
        for k in range(len(found))[::-1]:  # a new line moves the best estimates of the others
            others = _without(records, np.r_[known, np.delete(found, k)])
            for narrowing in (1, 8):
                found[k] = _refined(others, found[k], 1 / length / _OVERSAMPLING / narrowing)
    return 1 / np.r_[known, found]


def _spectrum(records: Records, step: float, length: float) -> tuple[Floats, Floats, Floats, Bools]:
    """Frequencies, their power, its ratio to the median nearby, and where phase and size hold all through."""
    from scipy.fft import next_fast_len, rfft

    slots = round(length / step) + 1
    size = next_fast_len(_OVERSAMPLING * slots)
    power, parts = np.full((2, size // 2 + 1), 1e-300)
    for times, values in records:
        slot = np.round(times / step).astype(int)
        thirds = np.zeros((3, slots, values.shape[1]))
        thirds[np.arange(len(slot)) * 3 // len(slot), slot] = values - values.mean(axis=0)
        spectra = rfft(thirds, size, axis=1)
        spectra[:, int(size / 2 / max(np.median(np.diff(slot, prepend=-1)), 1)) + 1 :] = (
            0  # a slower record's aliases
        )
        power += (np.abs(spectra.sum(axis=0)) ** 2).sum(axis=1)
        parts += (np.abs(spectra) ** 2).sum(axis=(0, 2))
    half = 12 * _OVERSAMPLING
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(power, half, mode="reflect"), 2 * half + 1)
    floor = np.median(windows[::_OVERSAMPLING, ::_OVERSAMPLING], axis=1).repeat(_OVERSAMPLING)[: len(power)]
    return np.arange(len(power)) / (size * step), power, power / floor, power > 0.8 * 3 * parts


def _peak(records: Records, step: float, length: float) -> float | None:
    frequencies, power, prominence, steady = _spectrum(records, step, length)
    sharp = steady & (prominence > _PROMINENCE) & (power > 2e-3 * power.sum() / _OVERSAMPLING)
    sharp[: _FEWEST_CYCLES * _OVERSAMPLING] = sharp[-2 * _OVERSAMPLING :] = False
    sharp[1:-1] &= (power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:])
    return float(frequencies[np.argmax(power * sharp)]) if sharp.any() else None


def _without(records: Records, frequencies: Floats) -> Records:
    left = []
    for times, values in records:
        angles = 2 * np.pi * times[:, None] * frequencies
        waves = np.c_[np.ones(len(times)), np.cos(angles), np.sin(angles)]
        left.append((times, values - waves @ np.linalg.lstsq(waves.T @ waves, waves.T @ values)[0]))
    return left


def _refined(records: Records, frequency: float, width: float) -> float:
    """The vertex of a parabola through the squares left at three frequencies."""
    low, middle, high = (
        sum((values**2).sum() for _, values in _without(records, np.array([frequency + shift])))
        for shift in (-width, 0, width)
    )
    bend = low - 2 * middle + high
    return frequency + width * float(np.clip((low - high) / (2 * bend), -2, 2)) if bend > 0 else frequency
