"""Finding sharp periods, such as tides, in series with gaps."""

from collections.abc import Sequence

import numpy as np

from dynamend.arrays import Floats

_MOST = 8
_PROMINENCE = 25.0  # times the median power nearby; noise passes once in 2^25 frequencies
_OVERSAMPLING = 8
_FEWEST_CYCLES = 4
_LONGEST = 2**18


def find_periods(records: Sequence[tuple[Floats, Floats]], step: float) -> Floats:
    """Periods whose lines stand far above their surroundings in (times, values as (time, series)) records."""
    start = min(times.min() for times, _ in records)
    length = max(times.max() for times, _ in records) - start
    if not 6 * _FEWEST_CYCLES <= length / step <= _LONGEST:
        return np.empty(0)
    records = [(times - start, values) for times, values in records]
    frequencies: list[float] = []
    left = records
    while len(frequencies) < _MOST and (peak := _peak(left, step, length)):
        frequencies.append(peak)
        for k in range(len(frequencies))[::-1]:  # a new line moves the best estimates of the others
            others = _without(records, np.delete(frequencies, k))
            frequencies[k] = _refined(others, frequencies[k], 1 / length / _OVERSAMPLING)
        left = _without(records, np.array(frequencies))
    return 1 / np.array(frequencies)


def _peak(records: Sequence[tuple[Floats, Floats]], step: float, length: float) -> float | None:
    from scipy.fft import next_fast_len, rfft

    slots = round(length / step) + 1
    size = next_fast_len(_OVERSAMPLING * slots)
    power = np.zeros(size // 2 + 1)
    for times, values in records:
        even = np.zeros((slots, values.shape[1]))
        even[np.round(times / step).astype(int)] = values - values.mean(axis=0)
        power += (np.abs(rfft(even, size, axis=0)) ** 2).sum(axis=1)
    half = _OVERSAMPLING * 12
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(power, half, mode="reflect"), 2 * half + 1)
    floor = np.median(windows[::_OVERSAMPLING, ::_OVERSAMPLING], axis=1).repeat(_OVERSAMPLING)[: len(power)]
    # Summed over several series the power of noise scatters less, so a lower line is as sure.
    series = sum(values.shape[1] for _, values in records)
    sharp = (power > _PROMINENCE / min(series, 4) ** 0.5 * floor) & (
        power > 2e-3 * power.sum() / _OVERSAMPLING
    )
    sharp[: _FEWEST_CYCLES * _OVERSAMPLING] = sharp[-2 * _OVERSAMPLING :] = False
    sharp[1:-1] &= (power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:])
    return float(np.argmax(power * sharp) / (size * step)) if sharp.any() else None


def _without(records: Sequence[tuple[Floats, Floats]], frequencies: Floats) -> list[tuple[Floats, Floats]]:
    left = []
    for times, values in records:
        angles = 2 * np.pi * times[:, None] * frequencies
        waves = np.c_[np.ones(len(times)), np.cos(angles), np.sin(angles)]
        left.append((times, values - waves @ np.linalg.lstsq(waves.T @ waves, waves.T @ values)[0]))
    return left


def _refined(records: Sequence[tuple[Floats, Floats]], frequency: float, width: float) -> float:
    """The vertex of a parabola through the squares left at three frequencies."""
    low, middle, high = (
        sum((values**2).sum() for _, values in _without(records, np.array([frequency + shift])))
        for shift in (-width, 0, width)
    )
    bend = low - 2 * middle + high
    return frequency + width * float(np.clip((low - high) / (2 * bend), -2, 2)) if bend > 0 else frequency
