"""One simulated or forcing variable, read in blocks of time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from dynamend.arrays import Floats
from dynamend.core.intervals import is_probability
from dynamend.core.sites import Sites
from dynamend.core.spans import Spans


class Scale(NamedTuple):
    """A change of units: factor · x + offset."""

    factor: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Any) -> Any:
        return values if self == (1, 0) else self.factor * values + self.offset

    @property
    def inverse(self) -> Scale:
        return Scale(1 / self.factor, -self.offset / self.factor)

    def of_column(self, values: Any, suffix: str) -> Any:
        """A standard deviation takes no offset, and a probability has no units."""
        if is_probability(suffix):
            return values
        return Scale(self.factor)(values) if suffix == "_std" else self(values)


@dataclass(frozen=True)
class CoordinateSystem:
    """What a file says of its axes: their `units`, the CF grid `mapping` of x and y, and which way z is `positive`."""

    units: Mapping[str, str] = field(default_factory=dict)
    mapping: Mapping[str, Any] | None = None
    positive: str | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """`read(start, stop)` gives those frames as float64 (time, site), with NaN on land and in gaps.

    `times` ascend strictly. With a `calendar` they are seconds since 1970-01-01 in that calendar
    ("standard", "noleap", "all_leap", "360_day"); without one they are the user's own numbers. A static
    field, such as height, has no times and one frame. Fields on the same sites share one `Sites` object.
    A `circular` field is a direction in degrees. Frames without `spans` are instants. A site's own clock may
    run `lags` behind the frames'.

    `description` has the file's words for the variable. The file holds it `accumulated` or not, and in the units
    that `stored` leads to. Without units of its own, it has `assumed_units`: those of the fit's data.
    """

    name: str
    sites: Sites
    times: Floats | None
    read: Callable[[int, int], Floats]
    calendar: str | None = None
    units: str | None = None
    circular: bool = False
    spans: Spans | None = None
    lags: Floats | None = None
    system: CoordinateSystem = field(default_factory=CoordinateSystem)
    description: str = ""
    accumulated: bool = False
    stored: Scale = field(default_factory=Scale)
    assumed_units: str | None = None
    exact_spans: bool = False  # as in an archive's band, where they may be shorter than the step

    def converted(self, scale: Scale, units: str | None) -> Field:
        if scale == (1, 0):
            return replace(self, units=units)
        back = scale.inverse
        stored = Scale(self.stored.factor * back.factor, self.stored(back.offset))
        return replace(self, units=units, read=partial(_scaled, self.read, scale), stored=stored)


def _scaled(read: Callable[[int, int], Floats], scale: Scale, start: int, stop: int) -> Floats:
    return scale(read(start, stop))
