"""Variables whose frames are computed or read only when they are asked for."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing


class _Frames(BackendArray):
    def __init__(
        self, shape: tuple[int, ...], dtype: Any, read: Callable[[int, int], Any], axis: int
    ) -> None:
        self.shape, self.dtype, self.read, self.axis = shape, np.dtype(dtype), read, axis

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._basic
        )

    def _basic(self, key: tuple) -> np.ndarray:
        before, after = key[: self.axis], key[self.axis + 1 :]
        frames = range(self.shape[self.axis])[key[self.axis]]
        if isinstance(frames, int):
            return np.asarray(self.read(frames, frames + 1), self.dtype)[(*before, 0, *after)]
        if not frames:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        block = np.asarray(self.read(frames[0], frames[-1] + 1), self.dtype)
        return block[(*before, slice(None, None, frames.step), *after)]


def lazy_variable(
    sizes: Mapping[Hashable, int],
    dtype: Any,
    read: Callable[[int, int], np.ndarray],
    attrs: Mapping[Any, Any],
    axis: int = 0,
) -> xr.Variable:
    """`read(start, stop)` gives that range along `axis`."""
    frames = _Frames(tuple(sizes.values()), dtype, read, axis)
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(frames), dict(attrs))
