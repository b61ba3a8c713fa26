"""A dataset's variable as blocks of (time, site), without what is missing or flagged."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr

from dynamend.arrays import Floats, Ints
from dynamend.errors import InputError
from dynamend.io.interpret import missing, quality
from dynamend.io.interpret.coordinates import Space
from dynamend.io.reading import Reading


def as_slice(indices: Ints) -> slice | Ints:
    """Files read a slice much faster than a list."""
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


@dataclass(frozen=True)
class FrameReader:
    """`sources` are the file's frames in order of time. Each of `flags` is keyed by its name and how sure it is."""

    variable: xr.Variable
    time_dim: str | None
    sources: Ints
    space: Space
    flags: Mapping[tuple[str, bool], xr.Variable]
    reading: Reading
    label: str

    def __call__(self, start: int, stop: int) -> Floats:
        frames = {self.time_dim: as_slice(self.sources[start:stop])} if self.time_dim else {}
        part = self.variable.isel(frames)
        sizes = {dim: part.sizes[dim] for dim in (self.time_dim, *self.space.dims) if dim}
        try:
            values = part.values.transpose(part.get_axis_num(list(sizes)))
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{self.label}: reading its values failed ({error}). Copy or write the file again."
            ) from error
        block = missing.blanked(values, self.reading, part.attrs)
        if values.dtype.kind in "iu" and values.dtype.itemsize > 1:
            from netCDF4 import default_fillvals

            block[values == default_fillvals[values.dtype.str[1:]]] = np.nan
        for (name, own), flag in self.flags.items():
            known = ~np.isnan(block)
            codes = flag.isel(frames, missing_dims="ignore").compute().set_dims(sizes).values[known]
            block[known] = np.where(
                quality.rejected(codes, name, flag.attrs, self.reading, self.label, own), np.nan, block[known]
            )
        block = block.reshape(-1, prod(part.sizes[dim] for dim in self.space.dims))
        block = block if self.space.order is None else block.take(self.space.order, axis=1)
        if self.space.unplaced is not None:
            block[:, self.space.unplaced] = np.nan
        return block
