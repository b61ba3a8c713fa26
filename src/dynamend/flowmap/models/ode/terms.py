"""Terms that no polynomial gives: a periodic force, and the bends of saturation and friction.

Each is a function of one `column` of the variables. Its `shape` is fitted along with the coefficients.
"""

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.store.schema import storable

_NARROWEST = {"corner": 1e-6, "limit": 1e-6, "step": 1e-3}  # of the column's half-range
_CORNER_WIDTH, _STEP_WIDTHS = 0.02, (0.01, 0.05)
_CENTRES = 31
_FEWEST_CYCLES, _OVERSAMPLING, _MOST_SLOTS = 2, 8, 2**18


@storable("periodic force")
class Force:
    """A cosine and a sine of time, which turn through `turns + shape[0]` radians in `span`."""

    turns: float
    middle: float
    span: float
    shape: Floats
    column = -1
    count = 2

    @cached_property
    def frequency(self) -> float:
        return float(self.turns + self.shape[0]) / self.span

    def __call__(self, time: Any) -> Any:
        xp, phase = time.__array_namespace__(), (time - self.middle) * self.frequency
        return xp.asarray([xp.cos(phase), xp.sin(phase)]).T

    def described(self, names: tuple[str, ...]) -> str:
        return f"a force of period {2 * np.pi / self.frequency:.5g}"


@storable("bent term")
class Bend:
    """A rounded corner |x|, step sign(x) or limit clip(x), in units of `scale` from `middle`.

    `shape` is the logarithm of the rounding's width, and then its place or, for a limit, its two places.
    """

    kind: str
    column: int
    middle: float
    scale: float
    shape: Floats
    count = 1

    def __call__(self, values: Any) -> Any:
        xp, (places, width) = values.__array_namespace__(), self._places_and_width
        offsets = (values - places) * (1 / self.scale)
        if self.kind == "step":
            return xp.tanh(offsets * (1 / width)).T
        corners = xp.sqrt(offsets * offsets + width**2)
        return (corners if self.kind == "corner" else corners[:1] - corners[1:]).T

    @cached_property
    def _places_and_width(self) -> tuple[Floats, float]:
        width = float(np.exp(min(self.shape[0], 1)) + _NARROWEST[self.kind])
        return self.middle + self.scale * self.shape[1:, None], width

    def described(self, names: tuple[str, ...]) -> str:
        places = " and ".join(f"{place:.3g}" for place in self._places_and_width[0].flat)
        return f"a {self.kind} at {names[self.column]} = {places}"


Term = Force | Bend


def possible_forces(times: Floats, residuals: Floats, step: float) -> list[Force]:
    """At the highest peak of the residuals' spectrum. Runs that overlap in time share the force."""
    span, slots = float(np.ptp(times)), np.round((times - times.min()) / step).astype(int)
    if not 8 * _FEWEST_CYCLES < slots.max() < _MOST_SLOTS:
        return []
    size = scipy.fft.next_fast_len(_OVERSAMPLING * (slots.max() + 1))
    power = np.sum(
        [np.abs(scipy.fft.rfft(np.bincount(slots, column), size)) ** 2 for column in residuals.T], axis=0
    )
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
    shapes: list[tuple[str, float, tuple[float, ...]]] = [("corner", _CORNER_WIDTH, (p,)) for p in places]
    shapes += [("step", width, (place,)) for place in places for width in _STEP_WIDTHS]
    shapes += [("limit", _CORNER_WIDTH, pair) for pair in combinations(places[::2], 2)]
    return [replace(bend, kind=kind, shape=np.r_[np.log(width), at]) for kind, width, at in shapes]
