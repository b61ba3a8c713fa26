"""Bringing positions into a simulation's coordinate system: its axes, units, projection and range of longitudes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import CoordinateSystem, Field
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.io.interpret import projections
from dynamend.io.interpret.positions import could_be_degrees, middle_longitude, wrapped
from dynamend.io.interpret.units import are_alike, scale_between
from dynamend.io.names import respelled
from dynamend.io.reading import Reading

_TWINS = {"lon": "x", "lat": "y", "x": "lon", "y": "lat"}


def axis_factor(axis: str, own: Mapping[str, str], target: Mapping[str, str], label: str) -> float:
    """From one side's units of a plain time or position to the other's; 1 unless both are stated."""
    units, other = own.get(axis), target.get(axis)
    if not (units and other) or units == other:
        return 1.0
    if are_alike(units, other):
        return scale_between(units, other, label).factor
    kinds = {kind for each in (units, other) for kind in ("m", "Pa") if are_alike(each, kind)}
    if len(kinds) > 1 and not any(
        each.startswith(("dbar", "decibar")) for each in (units, other)
    ):  # a metre of sea
        raise InputError(
            f"{label}: its {axis} is in {units}, but the simulation's is in {other}. Give both alike."
        )
    return 1.0


def with_axis_units(field: Field, units: Mapping[str, str], label: str) -> Field:
    time, *factors = (
        axis_factor(axis, field.system.units, units, label) for axis in ("time", *field.sites.axes)
    )
    if any(factor != 1 for factor in factors):
        field = replace(field, sites=replace(field.sites, positions=field.sites.positions * factors))
    if time != 1 and field.times is not None:
        spans = field.spans and replace(
            field.spans, before=time * field.spans.before, after=time * field.spans.after
        )
        field = replace(field, times=time * field.times, spans=spans, lags=None)
    return replace(field, system=replace(field.system, units={**field.system.units, **units}))


def placed(field: Field, places: Sites, system: CoordinateSystem, reading: Reading, label: str) -> Sites:
    """`places` on the field's axes. A place that has only a name gets the position of its namesake."""
    target, own = field.sites, _converted(field, places, system, label)
    if "z" in target.axes and "z" not in own and reading.level is not None:
        own["z"] = np.full(len(places), reading.level)
    positions = np.full((len(places), len(target.axes)), np.nan)
    for index, axis in enumerate(target.axes):
        positions[:, index] = own.get(axis, np.nan)
    if "z" in target.axes and "z" in own:
        positions[:, -1] *= _vertical_sign(field, own["z"], system, label)
    if (middle := middle_longitude(target)) is not None:
        positions[:, 0] = wrapped(positions[:, 0], middle - 180)
    places = replace(places, names=_names(target, respelled(places.names, target.names), positions))
    _borrow_positions(positions, places, target)
    _require_positions(positions, places, target, label)
    _refuse_other_length(field, positions, system, label)
    return Sites(target.axes, positions, names=places.names, altitude=places.altitude)


def forcing_sites(main: Field, forcing: Field, reading: Reading, label: str) -> Sites:
    """Forcing keeps its own sites, in the simulation's coordinate system."""
    target = main.sites
    sites = replace(forcing.sites, names=respelled(forcing.sites.names, target.names))
    if len(sites) == 1 and len(target) > 1 and not set(sites.names) & set(target.names):
        sites = Sites((), np.empty((1, 0)))
    elif sites.names and not sites.axes and set(sites.names) & set(target.names):
        sites = placed(main, sites, forcing.system, reading, label)
    elif sites.axes and target.axes:
        own = _converted(main, sites, forcing.system, label)
        axes = (
            tuple(_TWINS.get(axis, axis) for axis in sites.axes)
            if sites.spherical != target.spherical
            else sites.axes
        )
        if set(axes) - set(own):
            raise _other_coordinates(sites, target, label)
        if "z" in own and "z" in target.axes and forcing.system.positive and main.system.positive:
            own["z"] = own["z"] * (1 if forcing.system.positive == main.system.positive else -1)
        positions = np.column_stack([own[axis] for axis in axes])
        far = (
            1e3 * np.nanmax(np.abs(target.positions)) * (1 + np.arange(len(sites)))
        )  # where a projection ends
        positions = np.where(np.isnan(positions) & ~np.isnan(sites.positions), far[:, None], positions)
        turned = "z" in own and (own["z"] * sites.positions[:, -1] < 0).any()
        sites = replace(sites, axes=axes, positions=positions, shape=() if turned else sites.shape)
    own_middle, middle = middle_longitude(sites), middle_longitude(target)
    if own_middle is not None and middle is not None and (turns := round((middle - own_middle) / 360)):
        sites = replace(sites, positions=sites.positions + 360 * turns * (np.arange(len(sites.axes)) == 0))
    same = (sites.axes, sites.shape, sites.names) == (target.axes, target.shape, target.names)
    return target if same and np.array_equal(sites.positions, target.positions, equal_nan=True) else sites


def _converted(field: Field, places: Sites, system: CoordinateSystem, label: str) -> dict[str, Floats]:
    """The places' coordinates by axis, with those added that the field has and they lack."""
    target, goal = field.sites, field.system
    given = dict(zip(places.axes, places.positions.T, strict=True))
    own = {axis: along * axis_factor(axis, system.units, goal.units, label) for axis, along in given.items()}
    flat = [axis for axis in target.axes if axis != "z"]
    theirs = [axis for axis in places.axes if axis != "z"]
    if len(flat) < 2 or len(theirs) < 2:
        return own
    degrees = (given["lon"], given["lat"]) if places.spherical else None
    if not places.spherical and (
        target.spherical or (goal.mapping and str(goal.mapping) != str(system.mapping))
    ):
        source = system if system.mapping or not target.spherical else replace(goal, units=system.units)
        if system.mapping or not could_be_degrees(places.positions):
            degrees = projections.unprojected(source, given["x"], given["y"], label)
    found = degrees if target.spherical or not degrees else projections.projected(goal, *degrees, label)
    if found:
        own |= dict(zip(flat, found, strict=True))
    elif flat != theirs:
        if not could_be_degrees((places if target.spherical else target).positions):
            raise _other_coordinates(places, target, label)
        own |= {axis: given[_TWINS[axis]] for axis in flat}
    if not target.spherical and projections.is_angular(goal):
        own["x"] = wrapped(own["x"], np.nanmean(target.positions[:, 0]) - 180)
    return own


def _other_coordinates(places: Sites, target: Sites, label: str) -> InputError:
    return InputError(
        f"{label}: has positions as {', '.join(places.axes)}, but the simulation has {', '.join(target.axes)}, and no "
        "grid mapping relates them. Give both in the same coordinates, or name other columns with "
        "--lon/--lat or --x/--y."
    )


def _vertical_sign(field: Field, z: Floats, system: CoordinateSystem, label: str) -> int:
    """-1 for depths against heights. Where a side does not say, opposite signs show it."""
    levels, goal = field.sites.positions[:, -1], field.system.positive
    if field.system.units.get("z") == "levels" and (
        system.positive or are_alike(system.units.get("z", ""), "m")
    ):
        raise InputError(
            f"{label}: gives depths or heights, but the simulation has only the numbers of its layers, and lacks what "
            "turns them into metres. Keep those variables in its file, or give the layers in a column named z."
        )
    if system.positive == "down" and goal == "up" and np.nanmin(levels) >= 0 and (z > 0).any():
        raise InputError(
            f"{label}: gives depths below the surface, but the simulation's layers count up from the bottom or a "
            "datum, and it states no surface. Give heights on that scale, in a column named z."
        )
    if system.positive and goal:
        return 1 if system.positive == goal else -1
    return -1 if _side(z) * _side(levels) < 0 else 1


def _side(z: Floats) -> int:
    return int((z > 0).any()) - int((z < 0).any())


def _names(target: Sites, names: tuple[str, ...], positions: Floats) -> tuple[str, ...]:
    """Sites that are only counted have no names to match, unless the places lie where their numbers do."""
    counted = all(name.isdigit() for name in target.names) and target.names and target.axes
    if not (counted and names) or np.ptp(list(map(int, target.names))) >= len(target):
        return names
    known, located = set(target.names), np.isfinite(positions).all(axis=1)
    rows = np.flatnonzero(located & np.array([name in known for name in names]))
    if not len(rows) or not np.isfinite(target.positions).all():
        return names
    nearest = target.tree.query(target.at(positions[rows]).embedded)[1]
    if np.mean([target.names[site] == names[row] for row, site in zip(rows, nearest, strict=True)]) > 0.5:
        return names
    return tuple(f"station {name}" if own else name for name, own in zip(names, located, strict=True))


def _refuse_other_length(field: Field, positions: Floats, system: CoordinateSystem, label: str) -> None:
    """Kilometres that are taken for metres huddle at the origin, which may well lie inside the simulation."""
    sites, units = field.sites, field.system.units.get("x")
    if not units or system.units.get("x") or sites.axes[:2] != ("x", "y") or not are_alike(units, "m"):
        return
    own, box = positions[np.isfinite(positions).all(axis=1), :2], sites.positions[:, :2]
    low, high = np.nanmin(box, axis=0), np.nanmax(box, axis=0)
    if (
        len(own) > 1
        and own.any()
        and ((low <= 1e3 * own) & (1e3 * own <= high)).all()
        and (high - low).min() > 1e3
    ):
        raise InputError(
            f"{label}: its x and y have no units, and look like km against the simulation's {units}. State them, as "
            "in --units obs:x=km --units obs:y=km."
        )


def _borrow_positions(positions: Floats, places: Sites, target: Sites) -> None:
    if len(target) == 1 and not (places.names and target.names):
        positions[:] = np.where(np.isnan(positions) & (len(places) == 1), target.positions, positions)
    elif places.names and target.names:
        index = {name: site for site, name in enumerate(target.names)}
        namesakes = np.array([index.get(name, -1) for name in places.names])
        lacking = np.isnan(positions) & (namesakes >= 0)[:, None]
        if len(index) < len(target):  # a station with several levels says nothing of a sensor's
            lacking &= np.array(target.axes) != "z"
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
    levels = "z" in absent and len(set(target.names)) < len(target)
    if not absent or not len(places) or (set(places.names) & set(target.names) and not levels):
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
