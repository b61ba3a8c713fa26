"""Variables that are computed box by box as they are read, so that none is ever whole in memory."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from dynamend.core.frames import spans

type Box = dict[Hashable, slice]

_COPIES = 4  # of its inputs, that a function makes


def boxes(box: Box, whole: Collection[Hashable] = (), weight: float = 1) -> Iterator[Box]:
    """`box` in pieces of bounded size, at `weight` values an element. Its first dimensions are cut first."""
    sizes = {dim: part.stop - part.start for dim, part in box.items()}
    dim = next((dim for dim, size in sizes.items() if size > 1 and dim not in whole), None)
    if dim is None:
        yield box
        return
    for start, stop in spans(sizes[dim], int(weight * prod(sizes.values()) / sizes[dim])):
        piece = box | {dim: slice(box[dim].start + start, box[dim].start + stop)}
        yield from boxes(piece, whole, weight) if stop - start == 1 else [piece]


def all_of(sizes: Mapping[Hashable, int]) -> Box:
    return {dim: slice(0, size) for dim, size in sizes.items()}


class _Boxes(BackendArray):
    def __init__(self, sizes: Mapping[Hashable, int], dtype: Any, read: Callable[[Box], xr.Variable]) -> None:
        self.dims, self.shape, self.dtype, self.read = tuple(sizes), (*sizes.values(),), np.dtype(dtype), read

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._basic
        )

    def _basic(self, key: tuple) -> np.ndarray:
        asked = [range(size)[each] for size, each in zip(self.shape, key, strict=True)]
        runs = [range(each, each + 1) if isinstance(each, int) else each for each in asked]
        if not all(runs):
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        found = self.read({dim: slice(run[0], run[-1] + 1) for dim, run in zip(self.dims, runs, strict=True)})
        steps = tuple(0 if isinstance(each, int) else slice(None, None, each.step) for each in asked)
        return np.asarray(found.transpose(*self.dims).values[steps], self.dtype)


def boxed_variable(
    sizes: Mapping[Hashable, int], like: xr.Variable, read: Callable[[Box], xr.Variable]
) -> xr.Variable:
    """Floats with the precision, attributes and grid of `like`. `read` gives a box, its dimensions in any order."""
    lazy = indexing.LazilyIndexedArray(_Boxes(sizes, _floats(like), read))
    return xr.Variable(tuple(sizes), lazy, dict(like.attrs), _placing(like))


def pointwise(
    function: Callable[..., np.ndarray],
    inputs: Sequence[xr.Variable],
    like: xr.Variable,
    along: Hashable | None = None,
) -> xr.Variable:
    """A lazy `xr.apply_ufunc`, laid out `like` that. `function` gets all of `along`, as a last axis."""
    cores = [[along] * (along in variable.dims) for variable in (*inputs, like)]
    options: dict[str, Any] = {"input_core_dims": cores[:-1], "output_core_dims": cores[-1:]}
    dtype, weight = _floats(like), _COPIES * max(1, inputs[0].size / max(like.size, 1))
    if inputs[0].chunks:
        found = xr.apply_ufunc(
            lambda *blocks: function(*blocks).astype(dtype),
            *(each.chunk({along: -1} if along in each.dims else {}) for each in inputs),
            dask="parallelized",
            output_dtypes=[dtype],
            **options,
        )
        return xr.Variable(like.dims, found.transpose(*like.dims).data, dict(like.attrs), _placing(like))

    def read(box: Box) -> xr.Variable:
        wide = box | {dim: slice(0, like.sizes[dim]) for dim in cores[-1]}
        found = xr.Variable(tuple(wide), np.empty([part.stop - part.start for part in wide.values()], dtype))
        for piece in boxes(wide, [along], weight):
            parts = [each.isel(piece, missing_dims="ignore").compute() for each in inputs]
            inside = {d: slice(p.start - wide[d].start, p.stop - wide[d].start) for d, p in piece.items()}
            found[inside] = xr.apply_ufunc(function, *parts, **options)
        return found.isel({dim: box[dim] for dim in cores[-1]})

    return boxed_variable(like.sizes, like, read)


def _floats(like: xr.Variable) -> np.dtype:
    return np.dtype(np.float32 if like.dtype == np.float32 else float)


def _placing(like: xr.Variable) -> dict[str, Any]:
    return {key: like.encoding[key] for key in ("grid_mapping",) if key in like.encoding}
