"""A fixed-lag ensemble Kalman smoother that finds its own noise levels as it runs.

With the right gain, an innovation has the expected variance and nothing in common with the last increment, carried
forward by the model (Mehra, 1970). Each row moves the noise and the model's error towards meeting both.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.assimilation.ensemble_filter import EnsembleFilter, Step
from dynamend.flowmap.stepper import History

_LAG = 4
_RATIOS = 1e-3, 10  # of the model's error to the noise; beyond them the gain hardly changes
FAINT = 1e-7  # of the states' spread


def smoothed(kalman: EnsembleFilter, step: Step, stretches: History) -> tuple[EnsembleFilter, Floats]:
    """The tuned filter, and the (stretch, row, state) estimates."""
    rng, rows = np.random.default_rng(0), stretches.states.swapaxes(0, 1)
    members = kalman.first(rows[0], rng)
    recent, estimates, before = deque([members]), [], members.mean(axis=2)
    for number, row in enumerate(rows[1:]):
        pair = np.stack([members.mean(axis=2), before], axis=2)
        stepped = kalman.forecast(step, np.concatenate([members, pair], axis=2), stretches.drive(number))
        forecast, carried = stepped[..., :-2], stepped[..., -2] - stepped[..., -1]
        members, transform, innovation, variance = kalman.updated(forecast, row, rng)
        recent = deque([*(kalman.transformed(old, transform) for old in recent), members])
        if len(recent) > _LAG:
            estimates.append(recent.popleft().mean(axis=2))
        before = forecast.mean(axis=2) if np.isfinite(row).any() else stepped[..., -1]
        kalman = _tuned(kalman, innovation, variance, carried)
    return kalman, np.stack([*estimates, *(old.mean(axis=2) for old in recent)], axis=1)


def _tuned(kalman: EnsembleFilter, innovation: Floats, variance: Floats, carried: Floats) -> EnsembleFilter:
    seen = np.isfinite(innovation)
    surprise, carried = (np.where(seen, part, 0) / np.sqrt(variance) for part in (innovation, carried))

    def total(values: Floats) -> Floats:
        return np.bincount(kalman.groups, values.sum(axis=0))[kalman.groups]

    count = total(1.0 * seen)
    pace = 0.5 * count / (count + 200)
    squares = total(surprise**2) / np.maximum(count, 1) + (count == 0)
    # The least-squares change of the last increment's size, weighed against its own uncertainty.
    excess = total(surprise * carried) / (total(carried**2) + 10 * squares + 1e-300)
    size = np.clip(squares, 0.1, 10) ** (pace / 2)
    balance = np.exp(pace * np.clip(2 * excess, -1, 1))
    ratio = kalman.model_error / kalman.noise * balance
    both = np.hypot(kalman.noise, kalman.model_error) * size
    ratio = np.clip(ratio, *_RATIOS)
    noise = np.maximum(both / np.hypot(1, ratio), FAINT * kalman.spread)
    return replace(kalman, noise=noise, model_error=noise * ratio)
