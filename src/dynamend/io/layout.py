"""What a table and a dataset have in common, once their names are understood."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from dynamend.core.field import Field
from dynamend.core.observations import Observations
from dynamend.io.reading import Reading


class Measured(NamedTuple):
    """Observations as their file has them, on its own axes and calendar and in its own units."""

    observations: Observations
    calendar: str | None


class Layout(ABC):
    """Where each value of an opened file lies in time and space.

    `variables` are the numeric ones that are neither a time nor a position. A wide table has one, and is
    `nameless`: it takes the name that it is asked for. `roles` says which name plays time, lon and so on.
    `superseded` maps a staggered current to the variable that stands for it.
    """

    label: str
    reading: Reading
    variables: list[str]
    roles: dict[str, str]
    timed: bool
    nameless: bool = False
    superseded: Mapping[str, str] = {}

    @abstractmethod
    def attrs(self, name: str) -> Mapping[Any, Any]: ...

    @abstractmethod
    def is_static(self, name: str) -> bool: ...

    @abstractmethod
    def field(self, name: str, static: bool) -> Field:
        """The variable in the file's own units and calendar, before any mask."""

    @abstractmethod
    def measured(self, name: str) -> Measured: ...

    def units(self, name: str) -> str | None:
        return str(self.attrs(name).get("units", "")).strip() or None
