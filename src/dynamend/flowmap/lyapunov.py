"""The leading Lyapunov exponent, from pairs of forecasts that are pulled back together at intervals."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.stepper import Drive, History, Stepper

_GAP = 1e-8
_SETTLING = 0.2  # the share of steps in which the gap turns to the fastest direction


def leading_exponent(stepper: Stepper, extent: Extent, start: History, steps: int, pairs: int) -> float:
    """The mean over `pairs` runs of `steps` each, with the inputs held; NaN if they all diverge.

    The pairs set out from scattered copies of the histories in `start`.
    """
    rng, dt = np.random.default_rng(0), extent.schema.dt
    copies = np.arange(pairs) % len(start.times)
    hidden = stepper.start(start.last(stepper.history_rows))[copies]
    size = np.maximum(np.abs(hidden).mean(axis=0), 1e-3 * np.abs(hidden).mean()) + 1e-300
    hidden = hidden + 1e-4 * size * rng.normal(size=hidden.shape) * (hidden.std(axis=0) > 0)
    gap, growth = rng.normal(size=hidden.shape), np.zeros(pairs)
    inputs, time = (np.concatenate([part[copies, -1]] * 2) for part in (start.inputs, start.times))
    settling = round(_SETTLING * steps)
    with np.errstate(all="ignore"):
        for step in range(-settling, steps):
            gap *= _GAP / _lengths(gap)[:, None]
            drive = Drive(
                inputs, inputs, (time + (step + settling) * dt)[:, None], np.full((2 * pairs, 1), dt)
            )
            hidden, other = np.split(stepper.step(np.concatenate([hidden, hidden + gap * size]), drive), 2)
            gap = (other - hidden) / size
            growth += np.log(_lengths(gap) / _GAP) * (step >= 0)
        sound = np.isfinite(growth) & ~extent.diverged(stepper.observe(hidden, inputs[:pairs]))
    return float(growth[sound].mean() / (steps * dt)) if sound.any() else float("nan")


def _lengths(gap: Floats) -> Floats:
    return np.sqrt((gap * gap).sum(axis=1))
