"""Winds and currents that lie along a grid, and perhaps on its cells' faces, as east and north at the centres."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from dynamend.arrays import Floats
from dynamend.core.field import CoordinateSystem
from dynamend.io.interpret import projections
from dynamend.io.interpret.coordinates import fitness
from dynamend.io.lazy import lazy_variable
from dynamend.io.reading import DEFAULT

_ROMS = {"u": "v", "ubar": "vbar", "uice": "vice", "sustr": "svstr"}
_WRF = {"U10": "V10", "U": "V"}
_CENTRES = {"eta_u": "eta_rho", "xi_u": "xi_rho", "eta_v": "eta_rho", "xi_v": "xi_rho"}
_CENTRES |= {"west_east_stag": "west_east", "south_north_stag": "south_north"}
_ALONG_X = r"(?<![a-z])x_|grid_eastward_"
_LEAST_TURN = 0.01  # radians


def with_true_vectors(data: xr.Dataset) -> xr.Dataset:
    """Add `u_eastward` and `v_northward` (ROMS's own names) for each such pair u and v.

    The encoding notes what is `superseded`, and the components that are `turned` but have no partner.
    """
    result, superseded, lone = data.copy(), {}, []
    for u, v in _pairs(data):
        pair = _Pair(data, u or v, v or u)
        if pair.angle is None or not (pair.staggered or np.nanmax(np.abs(pair.angle)) > _LEAST_TURN):
            continue
        if not (u and v):
            lone.append(u or v)
            continue
        result.coords.update(pair.new_coordinates)
        for name, way in ((u, "eastward"), (v, "northward")):
            superseded[name] = true = f"{name}_{way}"
            if true not in data:
                result[true] = pair.variable(name, way)
    result.encoding = data.encoding | {
        "superseded": superseded,
        "stored": tuple(data.data_vars),
        "turned": lone,
    }
    return result if superseded or lone else data


def _pairs(data: xr.Dataset) -> list[tuple[str, str]]:
    """With "" for a component that is absent."""
    names = {str(name): v.attrs for name, v in data.data_vars.items() if v.ndim > 1}
    usual = (
        _ROMS if {"xi_u", "eta_v", "xi_rho"} <= set(data.dims) else _WRF if "west_east" in data.dims else {}
    )
    found = [(u * (u in names), v * (v in names)) for u, v in usual.items() if u in names or v in names]
    taken = {name for pair in found for name in pair}
    for name, attrs in names.items():
        standard = str(attrs.get("standard_name", ""))
        if name in taken or name.endswith(("_std", "_lower", "_upper")):
            continue
        if attrs.get("GRIB_uvRelativeToGrid") == 1 and name.startswith("u") and "v" + name[1:] in names:
            found.append((name, "v" + name[1:]))
        elif re.search(_ALONG_X, standard) and re.search(r"wind|velocity|stress", standard):
            wanted = re.sub(_ALONG_X, lambda word: {"x_": "y_"}.get(word[0], "grid_northward_"), standard)
            others = [other for other in names if names[other].get("standard_name") == wanted]
            alike = max(
                others,
                key=lambda other: sum(map(str.__eq__, name[::-1], other[::-1], strict=False)),
                default="",
            )
            found.append((name, alike))
    paired = {name for pair in found for name in pair}
    across = r"(?<![a-z])y_(wind|velocity)|grid_northward_"
    return found + [
        ("", n) for n in names if n not in paired and re.search(across, str(names[n].get("standard_name")))
    ]


@dataclass(frozen=True)
class _Pair:
    """The last two dimensions are the grid's y and x. NEMO's faces have dimensions and positions of their own."""

    data: xr.Dataset
    u: str
    v: str

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        dims = [_CENTRES.get(str(dim), dim) for dim in self.data[self.u].dims]
        if self._is_nemo:
            dims[-2:] = "y_centre", "x_centre"
        shape = self.data[self.u].shape
        return {dim: self.data.sizes.get(dim, size) for dim, size in zip(dims, shape, strict=True)}

    @property
    def staggered(self) -> bool:
        return self.data[self.u].dims[-2:] != self.data[self.v].dims[-2:]

    @property
    def _is_nemo(self) -> bool:
        u, v = self.data[self.u], self.data[self.v]
        return self.staggered and u.shape == v.shape and not set(u.dims) & set(_CENTRES)

    @cached_property
    def new_coordinates(self) -> dict[str, xr.Variable]:
        """NEMO's centres lie half a cell before its u points."""
        if not self._is_nemo or not (found := self._positions(("lon", "lat"), self.data[self.u].dims[-2:])):
            return {}
        steps = ((np.gradient(np.unwrap(along, period=360), axis=1)) for along in found)
        return {
            f"{name}_centre": xr.Variable(
                tuple(self.sizes)[-2:], along - step / 2, {"standard_name": standard}
            )
            for name, standard, along, step in zip(
                ("lon", "lat"), ("longitude", "latitude"), found, steps, strict=True
            )
        }

    @cached_property
    def angle(self) -> Floats | None:
        """From east to the grid's x, anticlockwise: as the file states it, or else from its positions."""
        data, plane = self.data, tuple(self.sizes)[-2:]
        if "xi_rho" in plane:
            if "angle" not in data.variables:
                return None
            angle = self._plane(data["angle"].variable, plane)
            return np.radians(angle) if str(data["angle"].attrs.get("units", "")).startswith("deg") else angle
        if {"SINALPHA", "COSALPHA"} <= data.variables.keys() and "west_east" in plane:
            return np.arctan2(
                *(self._plane(data.variables[name], plane) for name in ("SINALPHA", "COSALPHA"))
            )
        plane = data[self.u].dims[-2:] if self._is_nemo else plane
        if min(data.sizes[dim] for dim in plane) < 2 or (
            self.staggered and not self._is_nemo and "west_east" not in plane
        ):
            return None
        found, planar = self._positions(("lon", "lat"), plane), self._positions(("x", "y"), plane)
        if not found and planar:
            units = next(
                (v.attrs.get("units") for n, v in data.variables.items() if fitness(data, n, "x", DEFAULT)),
                "",
            )
            system = CoordinateSystem({"x": str(units or "")}, projections.mapping_of(data, self.u))
            found = projections.unprojected(system, *planar, self.u)
        if not (ends := found or planar):
            return None
        axis = 0 if plane[0] in data.variables and fitness(data, plane[0], "x", DEFAULT) else 1
        east, north = (
            np.gradient(np.unwrap(a, period=360, axis=axis) if found else a, axis=axis) for a in ends
        )
        sign = -1 if plane[axis] in data.variables and np.diff(data[plane[axis]].values[:2]) < 0 else 1
        return np.nan_to_num(
            np.arctan2(sign * north, sign * east * (np.cos(np.radians(ends[1])) if found else 1))
        )

    def _positions(self, roles: tuple[str, str], plane: tuple[Hashable, ...]) -> tuple[Floats, Floats] | None:
        data, found = self.data, []
        for role in roles:
            fits = [
                variable
                for name, variable in data.variables.items()
                if fitness(data, name, role, DEFAULT) and set(variable.dims) & set(plane)
                if set(variable.dims) <= {*plane, data[self.u].dims[0]} and name not in (self.u, self.v)
            ]
            found += [self._plane(max(fits, key=lambda variable: variable.ndim), plane)] if fits else []
        covered = len(found) == 2 and all(
            np.ptp(found[0], axis=k).any() or np.ptp(found[1], axis=k).any() for k in (0, 1)
        )
        return (found[0], found[1]) if covered else None

    def _plane(self, variable: xr.Variable, plane: tuple[Hashable, ...]) -> Floats:
        first = variable.to_base_variable().isel({dim: 0 for dim in variable.dims if dim not in plane})
        return first.set_dims({dim: self.data.sizes[dim] for dim in plane}).values.astype(float)

    def variable(self, name: str, way: str) -> xr.Variable:
        own = self.data.variables[name]
        attrs = {
            "long_name": f"{way} {name}" + " at cell centres" * self.staggered,
            "units": own.attrs.get("units", ""),
        }
        standard = re.sub(
            r"(?<![a-z])[xy]_|grid_(east|north)ward_", "", str(own.attrs.get("standard_name", ""))
        )
        if standard in ("wind", "sea_water_velocity") or name in (*_WRF, *_WRF.values()):
            attrs["standard_name"] = f"{way}_{standard or 'wind'}"
        dtype = np.result_type(own.dtype, np.float32)
        variable = lazy_variable(self.sizes, dtype, partial(self._frames, way), attrs)
        variable.encoding = {
            key: own.encoding[key] for key in ("coordinates", "grid_mapping") if key in own.encoding
        }
        variable.attrs |= {
            key: own.attrs[key] for key in ("grid_mapping", "cell_methods") if key in own.attrs
        }
        if self.staggered:
            variable.encoding.pop("coordinates", None)
        return variable

    def _frames(self, way: str, start: int, stop: int) -> Floats:
        assert self.angle is not None
        along, across = (
            self._centred(self.u, "mask_u", -1, start, stop),
            self._centred(self.v, "mask_v", -2, start, stop),
        )
        angle = self.angle if len(self.sizes) > 2 else self.angle[start:stop]
        cos, sin = np.cos(angle), np.sin(angle)
        return along * cos - across * sin if way == "eastward" else along * sin + across * cos

    def _centred(self, name: str, mask: str, axis: int, start: int, stop: int) -> Floats:
        """Face k lies after centre k, or before it if there is one face more. Nothing flows through a face on land."""
        values = self.data.variables[name][start:stop].values
        if not self.staggered:
            return values
        faces = np.nan_to_num(values)
        if mask in self.data:
            faces = np.where(self.data[mask].values > 0.5, faces, 0)
        count = tuple(self.sizes.values())[axis]
        after = np.arange(count) + (faces.shape[axis] > count)
        centres = (faces.take(after - 1, axis, mode="clip") + faces.take(after, axis, mode="clip")) / 2
        dry = (
            np.isnan(values) & np.isnan(values.take(after - 1, axis, mode="clip")) if self._is_nemo else False
        )
        return np.where(dry, np.nan, centres)
