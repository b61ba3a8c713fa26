"""The altitude that stations and points state beside their position."""

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.interpolation import same_place
from dynamend.core.observations import Points
from dynamend.io.interpret.layout import Layout
from dynamend.io.interpret.table_layout import TableLayout
from dynamend.io.interpret.units import are_alike, scale_between
from dynamend.io.names import plain

_NAMES = "altitude alt elevation elev height stationheight stationaltitude surfacealtitude orog orography dem"


def names_altitude(name: str) -> bool:
    return plain(name) in _NAMES.split()


def altitude_of(layout: Layout, points: Points, measured: str) -> Floats | None:
    """Metres for each place of `points`, from a variable of such a name that is constant at each."""
    for name in layout.variables:
        if name == measured or not names_altitude(name):
            continue
        if isinstance(layout, TableLayout):
            by_place = pd.Series(layout.values(name)).groupby(points.place)
            if by_place.nunique().max() != 1:
                continue
            values = by_place.first().to_numpy()
        elif layout.is_static(name):
            field = layout.field(name, static=True)
            if field.sites.axes != points.places.axes:
                continue
            values = np.append(field.read(0, 1)[0], np.nan)[same_place(field.sites, points.places)]
        else:
            continue
        return in_metres(values, layout.units(name))
    return None


def in_metres(values: Floats, stated: str | None) -> Floats:
    return scale_between(stated, "m", "altitude")(values) if stated and are_alike(stated, "m") else values
