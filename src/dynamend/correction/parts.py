"""A simulation as ordinary runs: itself, or one for each band of an archive's leads. An ensemble is its mean."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.observations import Observations
from dynamend.correction.band import BandModel
from dynamend.correction.estimates import Estimates
from dynamend.errors import InputError
from dynamend.io.interpret.archives import Band, archive_of
from dynamend.io.interpret.units import bracketed_units
from dynamend.io.names import find, label_of
from dynamend.io.read import problem
from dynamend.io.read.layouts import Opened, layout_of
from dynamend.io.reading import Reading
from dynamend.io.write import output

type Banding = tuple[float, float] | None


@dataclass(frozen=True)
class Part:
    simulation: Opened
    observations: Opened | None
    band: Band | None = None

    @property
    def number(self) -> int:
        return self.band.number if self.band else 0

    @property
    def key(self) -> str:
        return str(self.band.number) if self.band else ""

    @property
    def issued(self) -> Callable[[Floats], Floats] | None:
        return self.band.issued if self.band else None

    def within(self, given: dict[str, Observations], fields: Mapping[str, Field]) -> dict[str, Observations]:
        """Without the instants that a band does not reach, unless that is all of them."""
        found = dict(given)
        for name, each in given.items():
            if self.band and not (each.spans or fields[name].spans):
                kept = self.band.reaches(each.points.times)
                if kept.any() and not kept.all():
                    found[name] = each.take(kept)
        return found

    def seen(
        self, model: BandModel, reading: Reading, fields: Mapping[str, Field]
    ) -> dict[str, Observations]:
        return self.within(model.observations(self.observations, fields, reading), fields)


def banding_of(simulation: Opened) -> Banding:
    """None unless it is an archive of several forecasts."""
    archive = archive_of(simulation.mean.data, simulation.reading)
    return archive.banding if archive else None


def parts_of(simulation: Opened, observations: Opened | None, banding: Banding) -> list[Part]:
    if not banding:
        return [Part(simulation.mean, observations)]
    if not simulation.archive:
        raise InputError(
            f"{label_of(simulation.data)}: has no issue time, but the model was fitted by lead. Add "
            "forecast_reference_time."
        )
    return [
        Part(run, observations and observations.beside(banding, band), band)
        for band, run in simulation.bands(banding)
    ]


def require_no_smoothing(smooth: bool, forecast: bool) -> None:
    if smooth and forecast:
        raise InputError("--smooth needs later observations, which a forecast does not have. Drop it.")


def points_by_part(
    points: Opened, banding: Banding, parts: Sequence[Part]
) -> Iterator[tuple[int, Ints | slice, Opened]]:
    """For each part that has points: its place among `parts`, those rows of the table, and them as a table."""
    if not banding:
        yield 0, slice(None), points
        return
    if not points.archive:
        raise InputError(
            f"{label_of(points.data, 'the points')}: does not say which forecast of the archive each row means. Add "
            "a column issue_time or lead_hours."
        )
    numbers = [part.number for part in parts]
    for band, table in points.bands(banding):
        if band.number in numbers:
            yield numbers.index(band.number), band.cells, table


def at_points(
    points: Opened, banding: Banding, found: Sequence[tuple[Part, Estimates]], reading: Reading
) -> pd.DataFrame:
    """The table of points with each variable's columns."""
    table = points.data
    assert isinstance(table, pd.DataFrame)
    columns: dict[str, Floats] = {}
    for number, rows, own in points_by_part(points, banding, [part for part, _ in found]):
        estimates = found[number][1]
        asked = {
            name: problem.to_points(own, each.field, reading) for name, each in estimates.applications.items()
        }
        for name, values in estimates.at(asked).items():
            columns.setdefault(name, np.full(len(table), np.nan))[rows] = values
    if all(np.isnan(values).all() for values in columns.values()):
        raise no_point_inside(points)
    part, estimates = found[0]
    units = _other_units(table, part.simulation, list(estimates.applications), reading)
    return output.with_columns(table, columns).assign(**units)


def _other_units(
    table: pd.DataFrame, simulation: Opened, names: list[str], reading: Reading
) -> dict[str, str]:
    """NAME_units, where the points have their own NAME (cm), whose units the estimate could be taken to share."""
    layout, found = layout_of(simulation, reading, "the simulation", names), {}
    for name in names:
        theirs = bracketed_units(find(name, map(str, table.columns)) or "")
        own = theirs and layout.units_of(find(name, layout.variables) or name, "sim")
        if own and own != theirs:
            found[f"{name}_units"] = own
    return found


def no_point_inside(points: Opened) -> InputError:
    return InputError(
        f"{label_of(points.data)}: no point lies inside the simulation. Check their times and places."
    )
