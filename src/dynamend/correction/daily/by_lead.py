"""Correcting a forecast archive, with a corrector for each band of leads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dynamend.correction import skill
from dynamend.correction.compatibility import with_options
from dynamend.correction.corrector import Corrector
from dynamend.correction.daily.state import Cycle
from dynamend.correction.daily.updating import Intake, Update
from dynamend.errors import InputError
from dynamend.evaluation.leads import LeadScores, beside, misses
from dynamend.io.archives import Archive, Band, archive_of
from dynamend.io.calendars import DAY
from dynamend.io.files import open_data
from dynamend.io.names import label_of
from dynamend.io.reading import DEFAULT, Data, Reading, Source
from dynamend.io.saving import save_data
from dynamend.progress import log
from dynamend.storable import storable

_MOST_FITS = 8


@storable
class ArchiveCorrector(Corrector):
    """`bands` were fitted on the bands with those `numbers`; any other borrows the nearest.

    Band 0 begins at the first of `banding`, and each is as wide as the second. The other fields are band 0's.
    """

    bands: list[Corrector] = field(default_factory=list)
    numbers: tuple[int, ...] = ()
    banding: tuple[float, float] = (0.0, 1.0)
    held_out: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def skill_by_lead(self) -> LeadScores:
        """At held-out later times, without recent observations."""
        dated = next(iter(self.expected.values())).calendar is not None
        return LeadScores(pd.DataFrame(self.held_out), dated, "At later times, without recent observations.")

    def apply(self, simulation: Source, *, reading: Reading = DEFAULT, **options: Any) -> Data:
        """Each forecast uses only the `observations` up to its issue time."""
        reading = with_options(reading, self.options)
        if options.get("at") is not None:
            raise InputError(
                "--at cannot say which forecast of an archive it means. Correct the whole archive."
            )
        archive, bands = self._opened(simulation, reading)
        seen = beside(self.banding, bands, options.pop("observations", None), reading)
        results: list[Data] = []
        for band, given in zip(bands, seen, strict=True):
            cycle = replace(
                self.cycle or Cycle(), key=str(band.number), issued=band.issued, quiet=bool(results)
            )
            corrector = replace(self.bands[self.nearest(band)], cycle=cycle)
            results.append(corrector.apply(band.data, observations=given, reading=reading, **options))
        return archive.assembled(bands, results)

    def write(
        self, path: str | PathLike[str], simulation: Source, *, reading: Reading = DEFAULT, **options: Any
    ) -> None:
        save_data(self.apply(simulation, reading=reading, **options), path, reading)

    def update(
        self, simulation: Source, observations: Source, *, reading: Reading = DEFAULT, **options: Any
    ) -> Update:
        reading = with_options(reading, self.options)
        bands, fitted = self._opened(simulation, reading)[1], list(self.bands)
        intakes: dict[str, Intake] = {}
        for band, given in zip(bands, beside(self.banding, bands, observations, reading), strict=True):
            if band.number in self.numbers:
                found = fitted[k := self.nearest(band)].update(band.data, given, reading=reading, **options)
                fitted[k] = found.corrector
                intakes |= {
                    f"{name} {self._leads(band.number)}": got for name, got in found.variables.items()
                }
        return Update(replace(self, bands=fitted), intakes)

    def issued_at(self, time: object, reading: Reading = DEFAULT) -> Corrector:
        raise InputError("This model reads the issue time from the forecast. Drop --issued.")

    def nearest(self, band: Band) -> int:
        return int(np.abs(np.array(self.numbers) - band.number).argmin())

    def summary(self) -> dict[str, Any]:
        return super().summary() | self.skill_by_lead.summary()

    @property
    def reasons(self) -> list[str]:
        return [
            f"{name} {self._leads(number)}: {evidence.observations} observations. {evidence.reason}"
            for number, band in zip(self.numbers, self.bands, strict=True)
            for name, evidence in band.evidence.items()
        ]

    def __str__(self) -> str:
        return "\n".join([*self.reasons, *([str(self.skill_by_lead)] if self.held_out else [])])

    def _leads(self, number: int) -> str:
        lead = self.banding[0] + number * self.banding[1]
        return f"from lead {lead / 3600:g}h" if self.skill_by_lead.dated else f"from lead {lead:g}"

    def _opened(self, simulation: Source, reading: Reading) -> tuple[Archive, list[Band]]:
        data = open_data(simulation, reading)
        if not (archive := archive_of(data, reading, single=True)):
            raise InputError(
                f"{label_of(data)}: has no issue time, but the model was fitted by lead. Add forecast_reference_time."
            )
        bands = archive.bands(*self.banding)
        if bands[-1].number > self.numbers[-1]:
            log.warning(
                "%s has longer leads than the fit had; they are corrected as its last.", archive.label
            )
        return archive, bands


def fit_by_lead(
    archive: Archive,
    observations: Source | None,
    reading: Reading,
    periods: Sequence[float],
    fit: Callable[..., Corrector],
) -> ArchiveCorrector:
    """`fit` takes a band's simulation, its observations and `periods`."""
    bands, interval = archive.bands(*archive.banding), archive.banding[1]
    pairs = list(zip(bands, beside(archive.banding, bands, observations, reading), strict=True))
    chosen = [pairs[k] for k in np.unique(np.linspace(0, len(bands) - 1, _MOST_FITS).round().astype(int))]
    fits: list[Corrector] = []
    rows: list[pd.DataFrame] = []
    for count, (band, seen) in enumerate(chosen, start=1):
        log.info("Band of leads %d of %d", count, len(chosen))
        # Inside a band the lead is the phase of the cycle. That of the day is a predictor anyway.
        within = len(np.unique(band.issues)) < len(band.times) and not (archive.calendar and interval == DAY)
        fits.append(fit(band.data, seen, periods=[*periods, *[interval] * within]))
        rows += _held_out(band, fits[-1])
    table = LeadScores.of(rows, archive.calendar is not None).table.to_dict("list") if rows else {}
    numbers = tuple(band.number for band, _ in chosen)
    return ArchiveCorrector(
        **vars(replace(fits[0], ledgers={}, tracks={})),
        bands=fits,
        numbers=numbers,
        banding=archive.banding,
        held_out=table,
    )


def _held_out(band: Band, corrector: Corrector) -> Iterator[pd.DataFrame]:
    for name, evidence in corrector.evidence.items():
        for test in evidence.tests:
            if test.test == skill.LATER:
                columns = {
                    "raw": test.raw,
                    "corrected": test.estimate,
                    "lower": test.lower,
                    "upper": test.upper,
                }
                yield misses(name, band.leads(test.points.times), test.observed, columns)
