"""Options on how to understand files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

type Data = xr.Dataset | pd.DataFrame
type Source = str | PathLike[str] | xr.Dataset | xr.DataArray | pd.DataFrame | pd.Series


@dataclass(frozen=True, eq=False, kw_only=True)
class Reading:
    """What the files do not say themselves. Each option holds for every file that it fits.

    time, station, lon, lat, x, y, z: the column or variable with that role, if its name is unusual.
    run: the column or axis that tells several runs apart, if it is not called run.
    units: units by variable, for those that declare none. "sim:NAME" and "obs:NAME" set one side's.
    stations: a table of station names and positions.
    mask: the land mask, as NAME, FILE or FILE:NAME. "=VALUE" after it says which value is land.
        "none" ignores a mask that the simulation holds.
    missing: cells that mean "no value". "none" says that values such as -9999 are real.
    day_first: whether 03/04/2020 is 3 April.
    time_zone: the zone of tables' times that state none (default UTC); "obs:ZONE" for observations only.
    calendar: the calendar of a simulation table's dates.
    mean_over: each observation is a mean over this span from its time ("1D"), or up to it ("-1h").
    statistics: what a variable's values are, keyed as `units` is: point, mean, sum, maximum, minimum or
        accumulated. A span may follow, as in "sum,-1h".
    keep: for a column such as a quality flag, the values whose rows count; "all" ignores the flag.
    level: the vertical position of observations and points that state none.
    directions: variables that are directions, where the file does not say so.
    sheet: the sheet of a workbook (needed if several hold tables).
    separator, decimal, header_row: a text table's, where they are not found; rows count from 1.
    pixels: whether gridded observations keep their own pixels where those are finer than the simulation's cells.
        A fit for other sites (`to`) sets it.
    """

    time: str | None = None
    station: str | None = None
    lon: str | None = None
    lat: str | None = None
    x: str | None = None
    y: str | None = None
    z: str | None = None
    run: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    stations: Source | None = None
    mask: str | PathLike[str] | xr.DataArray | None = None
    missing: Sequence[str | float] = ()
    day_first: bool | None = None
    time_zone: str | None = None
    calendar: str | None = None
    mean_over: str | None = None
    level: float | None = None
    directions: Sequence[str] = ()
    sheet: str | None = None
    statistics: Mapping[str, str] = field(default_factory=dict)
    keep: Mapping[str, Sequence[str | int]] = field(default_factory=dict)
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    pixels: bool | None = None


DEFAULT = Reading()
