"""What a table and a dataset have in common, once their names are understood."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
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

    def window(self, name: str, times: Floats) -> tuple[float, float] | None:
        """The span, around its time, of a value that CF attributes call a mean but give no bounds."""
        methods = str(self.attrs(name).get("cell_methods", ""))
        if not re.search(rf"(time|{re.escape(self.roles.get('time', 'time'))}): *mean", methods):
            return None
        times = np.unique(times[np.isfinite(times)])
        if len(times) < 2:
            return None
        step = usual_step(times)
        # A mean that is stamped half a step after midnight is centred; any other starts at its time.
        return (-step / 2, step / 2) if np.median(times % step) == step / 2 else (0.0, step)

    def units(self, name: str) -> str | None:
        return str(self.attrs(name).get("units", "")).strip() or None
