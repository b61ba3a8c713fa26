"""Checks and cautions that concern several of a problem's files at once."""

import numpy as np

from dynamend.core.field import Field
from dynamend.errors import InputError
from dynamend.io.interpret.layout import Layout
from dynamend.io.names import ROLES, find, listed, plain
from dynamend.io.read.fields import Fields
from dynamend.io.reading import Reading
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
    used |= {
        plain(axis.name)
        for layout in layouts
        for name in layout.variables[:1]
        for axis in layout.axes(name).values()
    }
    for name in reading.keep:
        if not any(find(name, layout.names) for layout in layouts):
            raise InputError(f"--keep {name}: no file has that column or variable. Check its spelling.")
    for option, names in (
        ("--units", reading.units),
        ("--direction", reading.directions),
        ("--statistic", reading.statistics),
    ):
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
        f"{label}: {name} has no values: all are missing, flagged, outside its valid range or masked. Check the "
        "file, or which value of its mask is land (--mask NAME=VALUE)."
    )


def mention_assumptions(own: Fields, seen: Layout) -> None:
    """Say what was assumed."""
    for name, share in own.land_shares.items():
        log.info("%s: %s marks %.0f%% of the sites as land.", own.layout.label, name, 100 * share)
    if "x" in own.layout.roles and "lon" in seen.roles and "y" in own.layout.roles:
        log.warning("The simulation's x and y look like degrees. Pass --lon x --lat y if they are.")
