"""Checks and cautions that concern several of a problem's files at once."""

import numpy as np

from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.observations import Observations
from dynamend.errors import InputError
from dynamend.io import calendars
from dynamend.io.interpret.layout import Layout
from dynamend.io.names import ROLES, listed, plain
from dynamend.io.read.fields import Fields
from dynamend.io.reading import Reading
from dynamend.io.units import convert
from dynamend.progress import log


def check_options(reading: Reading, layouts: list[Layout]) -> None:
    """An option that fits no file is a slip of the pen."""
    used = {plain(name) for layout in layouts for role in layout.roles.values() for name in role.split(" + ")}
    variables = [name for layout in layouts for name in layout.variables]
    for role in ROLES:
        name = getattr(reading, role)
        if name and plain(name) not in used and reading.stations is None:
            raise InputError(
                f"--{role} {name}: no file has that. They have {listed([*sorted(used), *variables])}."
            )
    for option, names in (("--units", reading.units), ("--direction", reading.directions)):
        for name in names:
            if plain(name.removeprefix("sim:").removeprefix("obs:")) not in (*map(plain, variables), *used):
                raise InputError(
                    f"{option} {name}: no file has that variable. They have {listed(variables)}."
                )


def require_values(field: Field, label: str, name: str) -> None:
    if field.times is None:
        raise InputError(f"{label}: {name} does not change in time. Choose another variable with --var.")
    start, most = 0, max(1, 4_000_000 // len(field.sites))
    while start < len(field.times):
        stop = min(start + min(start + 1, most), len(field.times))
        if not np.isnan(field.read(start, stop)).all():
            return
        start = stop
    raise InputError(
        f"{label}: {name} has no values: all are missing or masked. Check the file, or which value of its "
        "mask is land (--mask NAME=VALUE)."
    )


def mention_assumptions(
    own: Fields, seen: Layout, fields: dict[str, Field], measured: dict[str, Observations]
) -> None:
    """Say what was assumed."""
    for name, share in own.land_shares.items():
        log.info("%s: %s marks %.0f%% of the sites as land.", own.layout.label, name, 100 * share)
    if "x" in own.layout.roles and "lon" in seen.roles and "y" in own.layout.roles:
        log.warning("The simulation's x and y look like degrees. Pass --lon x --lat y if they are.")
    for name, found in measured.items():
        field = fields[name]
        finer = field.calendar and field.times is not None and usual_step(field.times) <= calendars.DAY / 2
        if (
            finer
            and not found.window
            and len(found.values) > 1
            and not np.nansum(found.points.times % calendars.DAY)
        ):
            log.warning(
                "%s: %s is taken as at midnight. If it is a daily mean, pass --mean-over 1D.",
                seen.label,
                name,
            )


def check_axis_units(own: Layout, other: Layout, dated: bool) -> None:
    """Times and positions that are plain numbers are not converted, so their stated units must agree."""
    for role in ("x", "y", "z") if dated else ("time", "x", "y", "z"):
        ours, theirs = (side.units(side.roles[role]) if role in side.roles else None for side in (own, other))
        try:
            factor = convert(np.ones(1), theirs, ours, role)[0] if ours and theirs else 1
        except InputError:
            continue
        if abs(factor - 1) > 1e-9:
            raise InputError(
                f"{other.label}: its {role} is in {theirs}, but the simulation's is in {ours}. Give both in "
                "one unit."
            )
