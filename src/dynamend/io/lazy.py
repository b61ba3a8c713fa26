"""Variables whose frames are computed or read only when they are asked for."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing


class _Frames(BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[int, int], np.ndarray]) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype(dtype), read

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._basic
        )

    def _basic(self, key: tuple) -> np.ndarray:
        frames = range(self.shape[0])[key[0]]
        if isinstance(frames, int):
            return np.asarray(self.read(frames, frames + 1), self.dtype)[(0, *key[1:])]
        if not frames:
            return np.empty((0, *self.shape[1:]), self.dtype)[(slice(None), *key[1:])]
        block = np.asarray(self.read(frames[0], frames[-1] + 1), self.dtype)
        return block[(slice(None, None, frames.step), *key[1:])]


def lazy_variable(
    sizes: Mapping[Hashable, int],
    dtype: Any,
    read: Callable[[int, int], np.ndarray],
    attrs: Mapping[Any, Any],
) -> xr.Variable:
    """`read(start, stop)` gives that range of the first dimension."""
    frames = _Frames(tuple(sizes.values()), dtype, read)
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(frames), dict(attrs))
