"""Scores of a field's patterns in space and time, on complete (time, column) arrays."""

import numpy as np
from scipy import fft

from dynamend.arrays import Floats
from dynamend.core.frames import spans
from dynamend.numerics.pod import pod

MOST_MODES = 40
_NEAR_EQUAL = 0.85
_SPARE_MODES = 4


def cs_pod(estimate: Floats, truth: Floats, energy: float = 0.99, at_least: int = 1) -> Floats:
    """The cosine between the two sides' uncentred POD modes, for each mode up to `energy` of the truth's.

    Modes of near-equal strength, such as the pair that carries a travelling wave, can turn freely within
    their plane. So a true mode is compared with the span of the estimate's modes at all those ranks.
    """
    total = np.einsum("ij,ij", truth, truth, dtype=float)
    for rank in (max(at_least, 6), MOST_MODES):
        true_modes, strengths = _modes(truth, rank + _SPARE_MODES)
        needed = int(np.searchsorted(np.cumsum(strengths**2), energy * total * (1 - 1e-12))) + 1
        if needed <= rank:
            break
    count = min(max(needed, at_least), rank, len(strengths))
    modes, own_strengths = _modes(estimate, len(strengths))
    modes = modes * (own_strengths > 1e-12 * own_strengths[0])
    pairs = np.minimum.outer(strengths, strengths) >= _NEAR_EQUAL * np.maximum.outer(strengths, strengths)
    return np.linalg.norm(pairs * (true_modes.T @ modes), axis=1)[:count].clip(max=1)


def _modes(snapshots: Floats, rank: int) -> tuple[Floats, Floats]:
    def blocks() -> list[Floats]:
        return [snapshots[start:stop] for start, stop in spans(*snapshots.shape)]

    return pod(blocks, snapshots.shape[1], min(rank, *snapshots.shape))


def peak_frequency_difference(estimate: Floats, truth: Floats) -> float:
    """mean(|f_e - f_t| / f_t) over columns, where f is the strongest frequency of evenly spaced rows."""
    own, true = peak_frequencies(estimate), peak_frequencies(truth)
    moving = true > 0
    return float(np.mean(np.abs(own - true)[moving] / true[moving])) if moving.any() else np.nan


def peak_frequencies(series: Floats) -> Floats:
    """In cycles a row; 0 for a constant column. A parabola through the peak places it between FFT bins."""
    rows, peaks = len(series), []
    for start, stop in spans(series.shape[1], rows):
        block = series[:, start:stop].T.astype(float)
        height = np.abs(fft.rfft((block - block.mean(axis=1, keepdims=True)) * np.hanning(rows)))
        top = 1 + height[:, 1:-1].argmax(axis=1)
        left, middle, right = (
            np.log(height[np.arange(len(top)), top + side] + 1e-300) for side in (-1, 0, 1)
        )
        shift = (0.5 * (right - left) / np.maximum(2 * middle - left - right, 1e-12)).clip(-0.5, 0.5)
        peaks.append(np.where(np.ptp(block, axis=1) > 0, (top + shift) / rows, 0))
    return np.concatenate(peaks)
