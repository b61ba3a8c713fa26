"""The leading Lyapunov exponent, from pairs of forecasts that are pulled back together at intervals."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.stepper import Drive, History, Stepper

_ROUND_OFF, _PROBE = 1e-16, 1e-11
_SETTLING = 0.2  # the share of steps in which the gap turns to the fastest direction


def leading_exponent(stepper: Stepper, extent: Extent, start: History, steps: int, pairs: int) -> float:
    """The mean over `pairs` runs of `steps` each, with the inputs held; NaN if they all diverge.

    The pairs set out from scattered copies of the histories in `start`.
    """
    rng, dt = np.random.default_rng(0), extent.schema.dt
    copies = np.arange(pairs) % len(start.times)
    hidden = stepper.init(start.last(stepper.history_rows))[copies]
    size = np.maximum(np.abs(hidden).mean(axis=0), 1e-3 * np.abs(hidden).mean()) + 1e-300
    hidden = hidden + 1e-4 * size * rng.normal(size=hidden.shape) * (hidden.std(axis=0) > 0)
    gap, growth = rng.normal(size=hidden.shape), np.zeros(pairs)
    inputs, time = (np.concatenate([part[copies, -1]] * 2) for part in (start.inputs, start.times))
    settling = round(_SETTLING * steps)
    with np.errstate(all="ignore"):
        first = Drive(inputs[:pairs], inputs[:pairs], time[:pairs, None], np.full((pairs, 1), dt))
        length = _gap_length(stepper, hidden, first, gap * size, size)
        for step in range(-settling, steps):
            gap *= length / _lengths(gap)[:, None]
            drive = Drive(
                inputs, inputs, (time + (step + settling) * dt)[:, None], np.full((2 * pairs, 1), dt)
            )
            hidden, other = np.split(stepper.step(np.concatenate([hidden, hidden + gap * size]), drive), 2)
            gap = (other - hidden) / size
            growth += np.log(_lengths(gap) / length) * (step >= 0)
        sound = np.isfinite(growth) & ~extent.diverged(stepper.observe(hidden, inputs[:pairs]))
    return float(growth[sound].mean() / (steps * dt)) if sound.any() else float("nan")


def _gap_length(stepper: Stepper, hidden: Floats, drive: Drive, direction: Floats, size: Floats) -> float:
    """∛ε, for a step's round-off ε, which is large where terms cancel, as a delay map's do.

    Round-off always lengthens a gap, whereas the errors of too long a gap largely average out.
    """
    before, at, after = (stepper.step(hidden + shift * direction, drive) for shift in (-_PROBE, 0, _PROBE))
    round_off = np.median(np.nan_to_num(_lengths((before - 2 * at + after) / size)))
    return float(np.cbrt(max(round_off, _ROUND_OFF)))


def _lengths(gap: Floats) -> Floats:
    return np.sqrt((gap * gap).sum(axis=1))
