"""One simulated or forcing variable, read in blocks of time."""

from collections.abc import Callable
from dataclasses import dataclass

from dynamend.arrays import Floats
from dynamend.core.sites import Sites


@dataclass(frozen=True, eq=False)
class Field:
    """`read(start, stop)` gives those frames as float64 (time, site), with NaN on land and in gaps.

    `times` ascend strictly. With a `calendar` they are seconds since 1970-01-01 in that calendar
    ("standard", "noleap", "all_leap", "360_day"); without one they are the user's own numbers. A static
    field, such as height, has no times and one frame. Fields on the same sites share one `Sites` object.
    A `circular` field is a direction in degrees.
    """

    name: str
    sites: Sites
    times: Floats | None
    read: Callable[[int, int], Floats]
    calendar: str | None = None
    units: str | None = None
    circular: bool = False
