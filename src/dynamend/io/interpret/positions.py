"""Longitudes without jumps, and positions that fill a grid."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
from dynamend.errors import InputError

AXES = ("lon", "lat", "x", "y", "z")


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
    if sites.spherical and (np.abs(sites.positions[:, :2]) > [720, 90]).any():
        lon, lat = np.nanmax(np.abs(sites.positions[:, :2]), axis=0)
        raise InputError(
            f"{label}: longitudes reach {lon:g} and latitudes {lat:g}, which are not degrees on Earth. Name "
            "the right columns with --lon and --lat, or with --x and --y if they are distances."
        )
    return sites


def placeholders(lon: Floats, lat: Floats) -> Bools:
    """Where NEMO left out a block of land, many cells lie at (0, 0) or at (-1, -1)."""
    void = (lon == lat) & np.isin(lon, (0, -1))
    return void & (void.sum() > 3)


def continued(coordinate: Floats) -> Floats:
    """A grid's coordinate with its gaps filled: a plane in the indices, plus the nearest known cell's departure."""
    from scipy.ndimage import distance_transform_edt

    gaps = np.isnan(coordinate)
    terms = np.stack([np.ones(gaps.shape), *np.indices(gaps.shape)], axis=-1)
    plane = terms @ np.linalg.lstsq(terms[~gaps], coordinate[~gaps])[0]
    nearest = tuple(distance_transform_edt(gaps, return_distances=False, return_indices=True))
    return np.where(gaps, plane + (coordinate - plane)[nearest], coordinate)


def positive_of(name: str, attrs: Mapping[Any, Any], z: Floats) -> str | None:
    """Which way a vertical coordinate counts: by CF's attribute, or else by its name. Negative depths are heights."""
    if (stated := str(attrs.get("positive", "")).lower()) in ("up", "down"):
        return stated
    if "depth" in name.lower() or attrs.get("standard_name") == "depth":
        return "down" if (z > 0).sum() >= (z < 0).sum() else "up"
    return (
        "up" if re.search(r"height|altitude|elev", f"{name} {attrs.get('standard_name')}".lower()) else None
    )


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
