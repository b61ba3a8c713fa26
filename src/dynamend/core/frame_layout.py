"""Rows of states or inputs, as the arrays that a user's solver takes."""

from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Ints
from dynamend.store.schema import storable


@storable("frame layout")
class FrameLayout:
    """Each of `parts` holds the column of a row that each of its values comes from, or -1 on land.

    A frame is one array, or a tuple of them if its fields differ in shape. Land takes the value `land`.
    """

    parts: tuple[Ints, ...]
    land: float = np.nan

    @classmethod
    def plain(cls, columns: int) -> FrameLayout:
        return cls((np.arange(columns),))

    @classmethod
    def stacked(cls, fields: list[Ints]) -> FrameLayout:
        if not fields:
            return cls.plain(0)
        alike = len(fields) > 1 and len({field.shape for field in fields}) == 1
        return cls((np.stack(fields),) if alike else tuple(fields))

    @cached_property
    def has_land(self) -> bool:
        return any((part < 0).any() for part in self.parts)

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [part.shape for part in self.parts]

    def joined(self) -> FrameLayout:
        """As one array, with 0 on land. Fields of different shapes are flattened, one after another."""
        return FrameLayout(self.parts if len(self.parts) == 1 else (self._columns,), 0.0)

    def frames(self, rows: Any) -> Any:
        """From (..., column) to (..., *shape), as a copy."""
        found = [rows.take(part, axis=-1) for part in self.parts]
        if self.has_land:
            xp = rows.__array_namespace__()
            found = [
                xp.where(part < 0, self.land, each) for part, each in zip(self.parts, found, strict=True)
            ]
        return found[0] if len(found) == 1 else tuple(found)

    def rows(self, frames: list[Any]) -> Any:
        """The reverse of `frames`, from one array for each part."""
        xp, leading = frames[0].__array_namespace__(), frames[0].shape[: frames[0].ndim - self.parts[0].ndim]
        flat = [frame.reshape(*leading, part.size) for frame, part in zip(frames, self.parts, strict=True)]
        return (flat[0] if len(flat) == 1 else xp.concatenate(flat, axis=-1))[..., self.places]

    @cached_property
    def places(self) -> Ints:
        """Where each column lies in the flattened frame."""
        return np.argsort(self._columns)[(self._columns < 0).sum() :]

    @property
    def _columns(self) -> Ints:
        return np.concatenate([part.ravel() for part in self.parts])
