"""An ensemble along a dimension. Its mean and its corrected members are computed as they are read."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from dynamend.arrays import Floats
from dynamend.io.boxes import all_of, boxes, pointwise
from dynamend.io.interpret import missing
from dynamend.io.interpret.leads import Running
from dynamend.io.interpret.members import ENDS, Dress, Members, columns_of, mean_of
from dynamend.io.interpret.quantities import turn_of
from dynamend.io.names import find
from dynamend.io.reading import Data, Reading


class GriddedMembers(Members):
    def __init__(self, data: xr.Dataset, axis: str, reading: Reading) -> None:
        self.data, self.axis, self.reading = data, axis, reading
        self.labels = data[axis].to_numpy()
        self._own = [str(name) for name, variable in data.variables.items() if axis in variable.dims]
        self.mean = self.member(0)
        for name in self._own:
            if name in self.mean.data_vars and data[name].dtype.kind in "iuf":
                attrs = data[name].attrs
                turn = turn_of(name, attrs, attrs.get("units"), reading, partial(self._first_values, name))
                mean = partial(mean_of, turn=turn)
                self.mean[name] = self._computed(mean, data.variables[name], [], self.mean.variables[name])

    def _first_values(self, name: str) -> Floats:
        raw = self.data.variables[name]
        return missing.blanked(raw.isel(next(boxes(all_of(raw.sizes)))).values, self.reading)

    def member(self, number: int) -> Data:
        labels = [name for name in self._own if self.data[name].ndim == 1]
        one = self.data.drop_vars(labels).isel({self.axis: number})
        one.encoding = dict(self.data.encoding)
        return one

    def corrected(self, mean: Any, dress: Mapping[str, Dress], running: Mapping[str, Running]) -> Data:
        whole = {name: self.data.variables[name] for name in self._own}
        for word, members in dress.items():
            if name := find(word, self._own):
                given, total = [whole[name], *(mean.variables[name + end] for end in ENDS)], running.get(word)
                raw, *beside = map(total.steps, given) if total else given
                found = self._computed(members, raw, beside, raw)
                whole[name] = total.totals(found) if total else found
                whole[name].attrs = beside[0].attrs
        return mean.assign(whole).set_coords([name for name in self._own if name in self.data.coords])

    def joined(self, results: Sequence[Any], names: Sequence[str]) -> Data:
        whole = {name: self.data.variables[name] for name in self._own}
        for name in filter(None, (find(word, self._own) for word in names)):
            for key in columns_of(name, results[0].variables):
                stacked = xr.Variable.concat([each.variables[key] for each in results], self.axis)
                whole[key] = stacked.transpose(*self.data[name].dims)
        return results[0].assign(whole).set_coords([name for name in self._own if name in self.data.coords])

    def _computed(
        self, function: Callable[..., Floats], raw: xr.Variable, beside: list[xr.Variable], like: xr.Variable
    ) -> xr.Variable:
        """`function` gets the `raw` members, along a last axis, and the same values of those `beside`."""
        reading, attrs = self.reading, raw.attrs

        def of_members(members: Floats, *others: Floats) -> Floats:
            return function(missing.blanked(members, reading, attrs), *others)

        return pointwise(of_members, [raw, *beside], like, self.axis)
