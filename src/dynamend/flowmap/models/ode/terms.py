"""Terms that no polynomial gives: a periodic force, and the bends of saturation and friction.

Each is a function of the variables, whose `shape` is fitted along with the coefficients.
"""

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.store.schema import storable

_NARROWEST = {"corner": 1e-6, "limit": 1e-6, "step": 1e-3}  # of the column's half-range
_CORNER_WIDTH, _STEP_WIDTHS, _SOFT_WIDTH = 0.02, (0.01, 0.05), 0.25
_CENTRES, _CENTRES_WITH_FACTOR = 31, 5


@storable("periodic force")
class Force:
    """A cosine and a sine of time, which turn through `turns + shape[0]` radians in `span`."""

    turns: float
    middle: float
    span: float
    shape: Floats
    count = 2

    @cached_property
    def frequency(self) -> float:
        return float(self.turns + self.shape[0]) / self.span

    def __call__(self, variables: Any) -> Any:
        xp, phase = variables.__array_namespace__(), (variables[:, -1] - self.middle) * self.frequency
        return xp.asarray([xp.cos(phase), xp.sin(phase)]).T

    def described(self, names: tuple[str, ...]) -> str:
        return f"a force of period {2 * np.pi / self.frequency:.5g}"


@storable("bent term")
class Bend:
    """A rounded corner |x|, step sign(x) or limit clip(x) of one `column`, in units of `scale` from `middle`.

    `shape` is the logarithm of the rounding's width, and then its place or, for a limit, its two places.
    With a `factor`, it multiplies that variable over `factor_scale`, as in drag v|v| or a switched gain.
    """

    kind: str
    column: int
    middle: float
    scale: float
    shape: Floats
    factor: int | None = None
    factor_scale: float = 1.0
    count = 1

    def __call__(self, variables: Any) -> Any:
        profile = self.profile(variables[:, self.column])
        return (
            profile if self.factor is None else profile * variables[:, self.factor, None] / self.factor_scale
        )

    def profile(self, values: Any) -> Any:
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
        times = "" if self.factor is None else f" times {names[self.factor]}"
        return f"a {self.kind} at {names[self.column]} = {places}{times}"


Term = Force | Bend


def possible_bends(variables: Floats, column: int, factor: int | None = None) -> list[Bend]:
    """Across the data, and at zero, where friction turns."""
    values = variables[:, column]
    low, high = values.min(), values.max()
    size = 1.0 if factor is None else float(np.abs(variables[:, factor]).max())
    if not (high > low and size):
        return []
    bend = Bend("", column, (low + high) / 2, (high - low) / 2, np.zeros(2), factor, size)
    shares = (
        np.linspace(0.02, 0.98, _CENTRES) if factor is None else np.linspace(0.1, 0.9, _CENTRES_WITH_FACTOR)
    )
    centres = np.r_[np.quantile(values, shares), [0] * bool(low < 0 < high)]
    places = (np.unique(centres) - bend.middle) / bend.scale
    shapes: list[tuple[str, float, tuple[float, ...]]] = [("corner", _CORNER_WIDTH, (p,)) for p in places]
    if factor is None:
        shapes += [("step", width, (place,)) for place in places for width in _STEP_WIDTHS]
        shapes += [("limit", _CORNER_WIDTH, pair) for pair in combinations(places[::2], 2)]
    elif factor != column:  # a variable times its own step is a corner
        shapes += [("step", width, (place,)) for place in places for width in (_STEP_WIDTHS[-1], _SOFT_WIDTH)]
    return [replace(bend, kind=kind, shape=np.r_[np.log(width), at]) for kind, width, at in shapes]
