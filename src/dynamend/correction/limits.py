"""The limits that estimates are held to, and which variables each ties together."""

from collections.abc import Iterable
from dataclasses import field

from dynamend.core.intervals import UNBOUNDED
from dynamend.correction.imposed import WallTaper
from dynamend.predictive.conservation import Divergence, Integral
from dynamend.store.schema import storable


@storable("limits")
class Limits:
    """Each of `ordered` is a variable and one that it stays below, such as a day's minimum and maximum."""

    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    conserved: list[Integral | Divergence] = field(default_factory=list)
    ordered: list[tuple[str, str]] = field(default_factory=list)
    walls: dict[str, WallTaper] = field(default_factory=dict)

    def range_of(self, name: str) -> tuple[float, float] | None:
        laws = [law for law in self.conserved if isinstance(law, Integral) and name in law.names]
        ends = (laws[0].low, laws[0].high) if laws else self.bounds.get(name, UNBOUNDED)
        return None if ends == UNBOUNDED else ends

    def groups(self, names: Iterable[str]) -> list[list[str]]:
        groups = [[name] for name in names]
        for tied in (*(law.names for law in self.conserved), *self.ordered):
            joined = [name for group in groups if set(group) & set(tied) for name in group]
            groups = [group for group in groups if not set(group) & set(tied)] + [joined]
        return groups
