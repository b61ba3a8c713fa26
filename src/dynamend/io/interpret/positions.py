"""Bringing positions onto a simulation's axes and into its range of longitudes."""

from dataclasses import replace
from math import prod

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.reading import Reading

AXES = ("lon", "lat", "x", "y", "z")
_TWINS = {"lon": "x", "lat": "y", "x": "lon", "y": "lat"}


def wrapped(lon: Floats, west: float) -> Floats:
    """Longitudes in [west, west + 360]. Those already there keep every bit."""
    return np.where((lon >= west) & (lon <= west + 360), lon, lon - 360 * np.floor((lon - west) / 360))


def joined(lon: Floats) -> Floats:
    """Longitudes without a jump inside the region that they cover: 170, -170 becomes 170, 190."""
    known = np.unique(lon[np.isfinite(lon)])
    if len(known) < 2 or known[-1] - known[0] <= 180:
        return lon
    gaps = np.diff(known)
    widest = gaps.argmax()
    if gaps[widest] <= 1.5 * max(known[0] + 360 - known[-1], np.median(gaps) if len(gaps) > 2 else 0):
        return lon
    west = known[widest + 1]
    return np.where(lon >= west, lon - 360, lon) if west > 180 else np.where(lon < west, lon + 360, lon)


def middle_longitude(sites: Sites) -> float | None:
    if not sites.spherical or np.isnan(sites.positions[:, 0]).all():
        return None
    return float(np.nanmin(sites.positions[:, 0]) + np.nanmax(sites.positions[:, 0])) / 2


def could_be_degrees(positions: Floats) -> bool:
    return not (np.abs(positions[:, :2]) > [360, 90]).any()


def check_latitudes(sites: Sites, label: str) -> Sites:
    if sites.spherical and not could_be_degrees(sites.positions):
        lon, lat = np.nanmax(np.abs(sites.positions[:, :2]), axis=0)
        raise InputError(
            f"{label}: longitudes reach {lon:g} and latitudes {lat:g}, which are not degrees on Earth. Name "
            "the right columns with --lon and --lat, or with --x and --y if they are distances."
        )
    return sites


def on_axes_of(target: Sites, places: Sites, reading: Reading, label: str) -> Sites:
    """`places` with the axes of `target`. A place that has only a name gets the position of its namesake."""
    own = dict(zip(places.axes, places.positions.T, strict=True))
    flat = [axis for axis in target.axes if axis != "z"]
    if len(flat) == 2 and not own.keys() & flat and all(_TWINS[axis] in own for axis in flat):
        own |= {axis: own[_TWINS[axis]] for axis in flat}
        if not could_be_degrees(
            np.column_stack([own[a] for a in flat]) if target.spherical else target.positions
        ):
            raise InputError(
                f"{label}: has positions as {', '.join(places.axes)}, but the simulation has "
                f"{', '.join(flat)}. Give both in the same coordinates, or name other columns with "
                "--lon/--lat or --x/--y."
            )
    if "z" in target.axes and "z" not in own and reading.level is not None:
        own["z"] = np.full(len(places), reading.level)
    positions = np.full((len(places), len(target.axes)), np.nan)
    for index, axis in enumerate(target.axes):
        positions[:, index] = own.get(axis, np.nan)
    if "z" in target.axes and "z" in own and _side(own["z"]) * _side(target.positions[:, -1]) < 0:
        positions[:, -1] *= -1  # depths against heights
    if (middle := middle_longitude(target)) is not None:
        positions[:, 0] = wrapped(positions[:, 0], middle - 180)
    _borrow_positions(positions, places, target)
    _require_positions(positions, places, target, label)
    return Sites(target.axes, positions, names=places.names, altitude=places.altitude)


def _side(z: Floats) -> int:
    return int((z > 0).any()) - int((z < 0).any())


def _borrow_positions(positions: Floats, places: Sites, target: Sites) -> None:
    if len(target) == 1 and not (places.names and target.names):
        positions[:] = np.where(np.isnan(positions) & (len(places) == 1), target.positions, positions)
    elif places.names and len(set(target.names)) == len(target):
        index = {name: site for site, name in enumerate(target.names)}
        namesakes = np.array([index.get(name, -1) for name in places.names])
        lacking = np.isnan(positions) & (namesakes >= 0)[:, None]
        positions[lacking] = target.positions[namesakes][lacking]


def _require_positions(positions: Floats, places: Sites, target: Sites, label: str) -> None:
    if not target.axes:
        if len(target) > 1 and not places.names:
            raise InputError(
                f"{label}: names no station, and the simulation's stations have no positions. Name the "
                "station column with --station."
            )
        return
    absent = [axis for axis, values in zip(target.axes, positions.T, strict=True) if np.isnan(values).all()]
    if not absent or not len(places) or set(places.names) & set(target.names):
        return
    if absent == ["z"]:
        raise InputError(
            f"{label}: the simulation has vertical levels, but this has no z or depth. Name that column with "
            "--z, or give one level for all rows with --level."
        )
    raise InputError(
        f"{label}: has no {' or '.join(absent)} to place it in the simulation. Name those columns with "
        f"{' and '.join('--' + axis for axis in absent)}, or list the stations' positions in --stations FILE."
    )


def forcing_sites(target: Sites, sites: Sites, reading: Reading, label: str) -> Sites:
    """Forcing keeps its own grid, but spells its axes and longitudes as the simulation does."""
    if len(sites) == 1 and len(target) > 1 and not set(sites.names) & set(target.names):
        sites = Sites((), np.empty((1, 0)))
    elif sites.names and not sites.axes and set(sites.names) & set(target.names):
        sites = on_axes_of(target, sites, reading, label)
    elif sites.axes and target.axes and sites.spherical != target.spherical:
        if len(sites.axes) < 2 or not could_be_degrees((sites if target.spherical else target).positions):
            raise InputError(
                f"{label}: has positions as {', '.join(sites.axes)}, but the simulation has "
                f"{', '.join(target.axes)}. Give both in the same coordinates."
            )
        sites = replace(sites, axes=tuple(_TWINS.get(axis, axis) for axis in sites.axes))
    own, middle = middle_longitude(sites), middle_longitude(target)
    if own is not None and middle is not None and (turns := round((middle - own) / 360)):
        sites = replace(sites, positions=sites.positions + 360 * turns * (np.arange(len(sites.axes)) == 0))
    same = (sites.axes, sites.shape, sites.names) == (target.axes, target.shape, target.names)
    return target if same and np.array_equal(sites.positions, target.positions, equal_nan=True) else sites


def as_grid(site: Ints, sites: Sites) -> tuple[Ints, Sites]:
    """Give sites that fill a rectilinear grid its shape and order. A flat Cartesian axis is dropped."""
    if len(sites) < 2 or not sites.axes:
        return site, sites
    kept = [k for k, axis in enumerate(sites.axes) if axis in ("lon", "lat") or np.ptp(sites.positions[:, k])]
    if not kept:
        return site, sites
    axes, where = tuple(sites.axes[k] for k in kept), sites.positions[:, kept]
    lines, indices = zip(*(np.unique(along, return_inverse=True) for along in where.T), strict=True)
    shape = tuple(map(len, lines))
    if prod(shape) != len(sites) or min(shape) < 2:
        return site, Sites(axes, where, names=sites.names)
    rank = np.asarray(np.ravel_multi_index(indices, shape))
    if len(np.unique(rank)) < len(rank):
        return site, Sites(axes, where, names=sites.names)
    order = np.argsort(rank)
    return rank[site], Sites(
        axes, where[order], shape, tuple(sites.names[k] for k in order) if sites.names else ()
    )
