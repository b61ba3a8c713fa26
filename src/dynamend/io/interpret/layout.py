"""What a table and a dataset have in common, once their names are understood."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dynamend.arrays import Floats, Ints
from dynamend.core.field import CoordinateSystem, Field
from dynamend.core.observations import Points
from dynamend.core.sites import Sites
from dynamend.io.interpret.accumulation import Accumulation
from dynamend.io.interpret.positions import positive_of
from dynamend.io.interpret.timing import Stamps
from dynamend.io.names import option_for
from dynamend.io.reading import Reading


class Measured(NamedTuple):
    """Observations as their file has them. `stamp` numbers each one's among `stamps`; `gridded` ones are pixels."""

    points: Points
    values: Floats
    stamps: Stamps
    stamp: Ints | slice
    gridded: bool


class Axis(NamedTuple):
    name: str
    attrs: Mapping[Any, Any]


class Layout(ABC):
    """Where each value of an opened file lies in time and space.

    Of its `names`, `variables` are the numbers that are neither a time nor a position. A wide table has one, and is
    `nameless`: it takes the name that it is asked for. `roles` says which name plays time, lon and so on.
    `superseded` maps a vector's component along the grid to the variable that stands for it, and those in
    `turned` have no partner to be turned with.
    """

    label: str
    names: list[str]
    reading: Reading
    variables: list[str]
    roles: dict[str, str]
    timed: bool
    nameless: bool = False
    superseded: Mapping[str, str] = {}
    turned: Sequence[str] = ()

    @abstractmethod
    def attrs(self, name: str) -> Mapping[Any, Any]: ...

    @abstractmethod
    def is_static(self, name: str) -> bool: ...

    @abstractmethod
    def field(self, name: str, static: bool) -> Field:
        """The variable in the file's own units and calendar, before any mask."""

    @abstractmethod
    def frame_stamps(self, name: str) -> Stamps:
        """One for each frame of the field."""

    @abstractmethod
    def measured(self, name: str, most: float) -> Measured:
        """More than `most` are refused before they are all read."""

    @abstractmethod
    def axes(self, name: str) -> dict[str, Axis]:
        """Those of time, x, y and z that the variable has."""

    def mapping(self, name: str) -> Mapping[str, Any] | None:
        return None

    @cached_property
    def accumulations(self) -> dict[str, Accumulation]:
        """Of the fields that were read as steps, so that their output can add up again."""
        return {}

    def units(self, name: str) -> str | None:
        return str(self.attrs(name).get("units", "")).strip() or None

    def units_of(self, name: str, side: str, aliases: Sequence[str] = ()) -> str | None:
        return self._settled([name, *aliases], side, self.units(name))

    def _settled(self, names: Sequence[str], side: str, stated: str | None) -> str | None:
        """--units SIDE:NAME, or else what the file says, or else --units NAME."""
        given = self.reading.units
        return option_for(given, f"{side}:", names) or stated or option_for(given, "", names)

    def system(self, name: str, side: str, sites: Sites) -> CoordinateSystem:
        axes = self.axes(name)
        found = {role: self._settled([a.name], side, a.attrs.get("units")) for role, a in axes.items()}
        units = {role: str(units) for role, units in found.items() if units and " since " not in str(units)}
        vertical = "z" in axes and "z" in sites.axes
        return CoordinateSystem(
            units, self.mapping(name), positive_of(*axes["z"], sites.positions[:, -1]) if vertical else None
        )
