"""One field as several solvers find it, above their errors."""

from pathlib import Path

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.sites import Sites
from dynamend.report import maps
from dynamend.report.page import ESTIMATE, OTHER, RAW, picture
from dynamend.store.atomic import atomic


def write_picture(
    path: Path, sites: Sites, label: str, fields: dict[str, Floats], leads: Floats, errors: dict[str, Floats]
) -> None:
    """`fields` are the reference and two others at the last of the `leads`. `errors` begin with those two's."""
    reference, *others = fields.values()
    misses = [other - reference for other in others]
    values, differences = maps.scale(reference), maps.scale(*misses, kind="differences")
    with atomic(path) as scratch, picture(scratch, 2, 3, 3.0) as (upper, (growth, *lower)):
        for axes, (title, field) in zip(upper, fields.items(), strict=True):
            maps.draw_map(axes, sites, field, values).set_title(title)
        for axes, miss in zip(lower, misses, strict=True):
            maps.draw_map(axes, sites, miss, differences).set_title("its error")
        for (name, error), colour in zip(errors.items(), (RAW, ESTIMATE, OTHER), strict=True):
            growth.plot(leads, error, color=colour, label=name)
        growth.set(xlabel="lead", ylabel="RMSE (standard deviations)", xlim=(0, np.max(leads)), ylim=0)
        growth.legend()
        maps.colour_bar(upper, values, f"{label} at a lead of {leads[-1]:g}")
        maps.colour_bar([growth, *lower], differences)
