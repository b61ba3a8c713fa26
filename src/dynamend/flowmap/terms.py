"""Terms that no polynomial gives: a periodic force, and the corner or step of saturation and friction.

Each is a function of one `column` of the variables. Its `shape` is fitted along with the coefficients.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.fft import next_fast_len, rfft

from dynamend.arrays import Floats
from dynamend.storable import storable

_NARROWEST = {"corner": 1e-6, "step": 1e-3}  # of the column's half-range
_WIDTHS = {"corner": (0.02,), "step": (0.01, 0.04, 0.15)}
_CENTRES = 41
_FEWEST_CYCLES, _OVERSAMPLING, _MOST_SLOTS = 2, 8, 2**18


@storable
class Force:
    """A cosine and a sine of time, which turn through `turns + shape[0]` radians in `span`."""

    turns: float
    middle: float
    span: float
    shape: Floats
    column = -1
    count = 2

    @property
    def frequency(self) -> float:
        return float(self.turns + self.shape[0]) / self.span

    def __call__(self, time: Any) -> Any:
        xp, phase = time.__array_namespace__(), (time - self.middle) * self.frequency
        return xp.stack([xp.cos(phase), xp.sin(phase)], axis=1)

    def described(self, names: tuple[str, ...]) -> str:
        return f"a force of period {2 * np.pi / self.frequency:.5g}"


@storable
class Bend:
    """A rounded |x| or sign(x), in units of `scale` from `middle`. `shape` is its place and log width."""

    kind: str
    column: int
    middle: float
    scale: float
    shape: Floats
    count = 1

    def __call__(self, values: Any) -> Any:
        xp, width = values.__array_namespace__(), float(np.exp(min(self.shape[1], 1)) + _NARROWEST[self.kind])
        offset = (values[:, None] - self.middle) / self.scale - float(self.shape[0])
        return xp.tanh(offset / width) if self.kind == "step" else xp.sqrt(offset * offset + width**2)

    def described(self, names: tuple[str, ...]) -> str:
        return f"a {self.kind} at {names[self.column]} = {self.middle + self.scale * self.shape[0]:.3g}"


Term = Force | Bend


def possible_forces(times: Floats, residuals: Floats, step: float) -> list[Force]:
    """At the highest peak of the residuals' spectrum. Runs that overlap in time share the force."""
    span, slots = float(np.ptp(times)), np.round((times - times.min()) / step).astype(int)
    if not 8 * _FEWEST_CYCLES < slots.max() < _MOST_SLOTS:
        return []
    size = next_fast_len(_OVERSAMPLING * (slots.max() + 1))
    power = np.sum([np.abs(rfft(np.bincount(slots, column), size)) ** 2 for column in residuals.T], axis=0)
    peak = np.argmax(power * (np.arange(len(power)) >= _FEWEST_CYCLES * _OVERSAMPLING))
    return [Force(2 * np.pi * peak / (size * step) * span, float(times.min()) + span / 2, span, np.zeros(1))]


def possible_bends(values: Floats, column: int) -> list[Bend]:
    """Across the data, and at zero, where friction turns."""
    low, high = values.min(), values.max()
    if not high > low:
        return []
    bend = Bend("", column, (low + high) / 2, (high - low) / 2, np.zeros(2))
    centres = np.r_[np.quantile(values, np.linspace(0.02, 0.98, _CENTRES)), [0] * bool(low < 0 < high)]
    places = (np.unique(centres) - bend.middle) / bend.scale
    shapes = (
        (kind, place, width) for kind, widths in _WIDTHS.items() for place in places for width in widths
    )
    return [replace(bend, kind=kind, shape=np.array([place, np.log(width)])) for kind, place, width in shapes]
