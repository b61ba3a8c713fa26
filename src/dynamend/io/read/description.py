"""How a file was understood."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dynamend.core.frames import blocks, usual_step
from dynamend.core.sites import Sites
from dynamend.io.calendars import to_dates
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.names import listed
from dynamend.io.read.fields import Fields
from dynamend.io.read.layouts import layout_of
from dynamend.io.reading import DEFAULT, Reading, Source

_SPANS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def describe(source: Source, reading: Reading = DEFAULT) -> dict[str, Any]:
    """The roles of a file's columns or variables, its times and sites, and each variable's range."""
    layout: Any = layout_of(source, reading, "the data")
    fields = Fields(layout, simulation=True)
    if isinstance(layout, TableLayout):
        points, calendar = layout.points
        kind = f"{'wide' if layout.nameless else 'long'} table, {len(points):,} rows"
        times, ignored = points.times, list(layout.table.columns)
        variables = {name: _column(layout, name, points.places) for name in fields.names}
    else:
        kind, ignored = "dataset", [name for name, v in layout.data.data_vars.items() if v.ndim]
        times, calendar = layout.clock.times, layout.clock.calendar
        variables = {name: _field(fields, name) for name in fields.names}
    used = {*variables, *(part for name in layout.roles.values() for part in name.split(" + "))}
    return {
        "file": layout.label,
        "kind": kind,
        "roles": layout.roles,
        "times": _times(times, calendar) if layout.timed else None,
        "variables": variables,
        "masks": [mask.name for mask in fields.masks],
        "unused": [name for name in ignored if name not in used and name not in layout.variables],
    }


def _column(layout: TableLayout, name: str, places: Sites) -> dict[str, Any]:
    values = layout.values(name)
    return {"units": layout.units_of(name, "sim"), "sites": _sites(places), **_range([values])}


def _field(fields: Fields, name: str) -> dict[str, Any]:
    field = fields.field(name)
    notes: dict[str, Any] = {"static": field.times is None, "direction": field.circular}
    if field.spans:
        length = _span(float(np.median(field.spans.length[field.spans.length > 0])), field.calendar)
        notes["statistic"] = f"{field.spans.statistic} over {length}" + " (a running total in the file)" * (
            name in fields.layout.accumulations
        )
    return {"units": field.units, "sites": _sites(field.sites), **_range(blocks(field)), **notes}


def _range(parts: Iterable[np.ndarray]) -> dict[str, Any]:
    low, high, total, count, size = np.inf, -np.inf, 0.0, 0, 0
    for values in parts:
        known = values[np.isfinite(values)]
        low, high = known.min(initial=low), known.max(initial=high)
        total, count, size = total + known.sum(), count + known.size, size + values.size
    least, mean, greatest = (float(low), float(total / count), float(high)) if count else (None, None, None)
    return {"least": least, "mean": mean, "greatest": greatest, "missing": 1 - count / size}


def _sites(sites: Sites) -> str:
    if sites.shape:
        kind = f"{' × '.join(map(str, sites.shape))} {'grid' if sites.lines else 'curvilinear grid'}"
    elif names := sorted(set(sites.names) - {""}):
        kind = f"{len(names):,} station{'s' * (len(names) > 1)} ({listed(names, 3)})"
    else:
        kind = f"{len(sites):,} positions" if len(sites) > 1 else "one series"
    extents = [
        f"{axis} {np.nanmin(along):g} to {np.nanmax(along):g}"
        for axis, along in zip(sites.axes, sites.positions.T, strict=True)
        if np.isfinite(along).any()
    ]
    return ", ".join([kind, *extents])


def _times(times: np.ndarray, calendar: str | None) -> dict[str, Any] | None:
    distinct = np.unique(times[np.isfinite(times)])
    if not len(distinct):
        return None
    first, last = map(str, to_dates(distinct[[0, -1]], calendar))
    usual = _span(usual_step(distinct) * (len(distinct) > 1), calendar)
    return {"count": len(distinct), "first": first, "last": last, "step": usual, "calendar": calendar}


def _span(step: float, calendar: str | None) -> str:
    unit, length = next((span for span in _SPANS if step >= span[1]), _SPANS[-1]) if calendar else ("", 1)
    return f"{step / length:g} {unit}".strip()


def describe_input(then: Any) -> str:
    """A field as a corrector remembers it."""
    pace = "static" if then.step is None else f"every {_span(then.step, then.calendar)}"
    return f"[{then.units or 'no units'}], {pace}, on {_sites(then.sites)}"


def as_text(found: dict[str, Any]) -> str:
    lines = [f"{found['file']}: {found['kind']}"]
    lines.append("roles: " + listed(f"{role} = {name}" for role, name in found["roles"].items()))
    if times := found["times"]:
        calendar = f", {times['calendar']} calendar" if times["calendar"] else ""
        lines.append(
            "times: {count:,} from {first} to {last}, usually {step} apart".format(**times) + calendar
        )
    for sites in dict.fromkeys(variable["sites"] for variable in found["variables"].values()):
        lines.append(f"on {sites}:")
        lines += [_line(name, about) for name, about in found["variables"].items() if about["sites"] == sites]
    lines += [f"{key}: {listed(found[key])}" for key in ("masks", "unused") if found[key]]
    return "\n".join(lines)


def _line(name: str, about: dict[str, Any]) -> str:
    notes = (
        ["no values"]
        if about["mean"] is None
        else ["{least:g} to {greatest:g}, mean {mean:g}".format(**about)]
    )
    notes += [f"{100 * about['missing']:.3g}% missing"] if 0 < about["missing"] < 1 else []
    notes += [key for key in ("static", "direction") if about.get(key)]
    notes += [about["statistic"]] if "statistic" in about else []
    return f"  {name} [{about['units'] or 'no units'}]: {', '.join(notes)}"
