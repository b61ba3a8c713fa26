"""An ensemble along a dimension. Its mean and its corrected members are computed as they are read."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from dynamend.arrays import Floats
from dynamend.core.frames import spans
from dynamend.core.intervals import SUFFIXES
from dynamend.io.interpret import missing
from dynamend.io.interpret.coordinates import time_name
from dynamend.io.interpret.members import ENDS, Dress, Members, mean_of
from dynamend.io.interpret.quantities import turn_of
from dynamend.io.lazy import lazy_variable
from dynamend.io.names import find
from dynamend.io.reading import Data, Reading


class GriddedMembers(Members):
    def __init__(self, data: xr.Dataset, axis: str, reading: Reading) -> None:
        self.data, self.axis, self.reading = data, axis, reading
        self.labels = data[axis].to_numpy()
        time = time_name(data, reading, ())
        self._time_dims = data[time].dims if time else ()
        self._own = [str(name) for name, variable in data.variables.items() if axis in variable.dims]
        self.mean = self.member(0)
        for name in self._own:
            if name in self.mean.data_vars and data[name].dtype.kind in "iuf":
                attrs = data[name].attrs
                turn = turn_of(name, attrs, attrs.get("units"), reading, partial(self._first_frames, name))
                mean = partial(mean_of, turn=turn)
                self.mean[name] = self._computed(self.mean.variables[name], name, mean, [])

    def _first_frames(self, name: str) -> Floats:
        raw = self.data.variables[name]
        along = self._along(name)
        frames = next(spans(raw.sizes[along], raw.size // raw.sizes[along]))
        return missing.blanked(raw.isel({along: slice(*frames)}).values, self.reading)

    def _along(self, name: str) -> Hashable:
        dims = [dim for dim in self.data.variables[name].dims if dim != self.axis]
        return next((dim for dim in self._time_dims if dim in dims), dims[0])

    def member(self, number: int) -> Data:
        labels = [name for name in self._own if self.data[name].ndim == 1]
        one = self.data.drop_vars(labels).isel({self.axis: number})
        one.encoding = dict(self.data.encoding)
        return one

    def corrected(self, mean: Any, dress: Mapping[str, Dress]) -> Data:
        whole = {name: self.data.variables[name] for name in self._own}
        for word, members in dress.items():
            if name := find(word, self._own):
                beside = [mean.variables[name + end] for end in ENDS]
                whole[name] = self._computed(whole[name], name, members, beside)
                whole[name].attrs = beside[0].attrs
        return mean.assign(whole).set_coords([name for name in self._own if name in self.data.coords])

    def joined(self, results: Sequence[Any], names: Sequence[str]) -> Data:
        whole = {name: self.data.variables[name] for name in self._own}
        for name in filter(None, (find(word, self._own) for word in names)):
            for key in (name + end for end in SUFFIXES):
                stacked = xr.Variable.concat([each.variables[key] for each in results], self.axis)
                whole[key] = stacked.transpose(*self.data[name].dims)
        return results[0].assign(whole).set_coords([name for name in self._own if name in self.data.coords])

    def _computed(
        self, like: xr.Variable, name: str, function: Callable[..., Floats], beside: list[xr.Variable]
    ) -> xr.Variable:
        """`function` gets the members of `name`, along a last axis, and the same frames of those `beside`."""
        raw = self.data.variables[name]
        dims: list[Hashable] = [dim for dim in raw.dims if dim != self.axis]
        along = self._along(name)
        dtype = np.float32 if raw.dtype == np.float32 else float

        def of_members(members: Floats, *others: Floats) -> Floats:
            return function(missing.blanked(members, self.reading, raw.attrs), *others)

        def read(start: int, stop: int) -> Floats:
            parts = []
            for first, last in spans(stop - start, 4 * raw.size // raw.sizes[along]):
                frames = {along: slice(start + first, start + last)}
                members = raw.isel(frames).compute().transpose(*dims, self.axis).values
                others = [other.isel(frames).compute().transpose(*dims).values for other in beside]
                found = of_members(members, *others)
                parts.append(
                    xr.Variable([*dims, self.axis][: found.ndim], found).transpose(*like.dims).values
                )
            return np.concatenate(parts, axis=like.dims.index(along))

        if raw.chunks:
            variable = xr.apply_ufunc(
                lambda *blocks: of_members(*blocks).astype(dtype),
                raw.chunk({self.axis: -1}),
                *beside,
                input_core_dims=[[self.axis], *[[] for _ in beside]],
                output_core_dims=[[self.axis] if beside else []],
                dask="parallelized",
                output_dtypes=[dtype],
            ).transpose(*like.dims)
            variable.attrs = dict(like.attrs)
        else:
            variable = lazy_variable(like.sizes, dtype, read, like.attrs, like.dims.index(along))
        variable.encoding = {key: raw.encoding[key] for key in ("grid_mapping",) if key in raw.encoding}
        return variable
