"""A simulation that holds several runs: each with its own observations, forcing and points."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.interpret.archives import archive_of
from dynamend.io.names import label_of, listed
from dynamend.io.read.cases import Split, names_runs
from dynamend.io.read.layouts import Input, Opened, opened
from dynamend.io.read.problem import Sources, all_opened
from dynamend.io.reading import Data, Reading


@dataclass(frozen=True)
class Run:
    label: str
    simulation: Opened
    observations: Opened | None
    forcing: list[Opened]


@dataclass(frozen=True)
class Runs:
    """With `one_file`, the simulation holds its own observations."""

    split: Split
    each: list[Run]
    one_file: bool

    @classmethod
    def of(
        cls,
        simulation: Opened,
        observations: Opened | None,
        forcing: Sequence[Opened],
        wanted: Collection[str] = (),
    ) -> Runs:
        """Forcing that names no runs serves all. `wanted` are the fields that a model reads."""
        split, one_file = Split.of(simulation, wanted), observations is simulation
        seen = None if one_file else _beside(observations, split, required=True)
        outside, each = [_beside(source, split) for source in forcing], []
        for label, piece in split.pieces.items():
            own = (
                piece.source if one_file else seen.without(label, split.parameters) if seen else observations
            )
            driving = [_forcing_of(*pair, label) for pair in zip(forcing, outside, strict=True)]
            each.append(Run(label, piece.source, own, driving))
        if seen:
            seen.require_among(split)
        return cls(split, each, one_file)

    @classmethod
    def to_fit(
        cls, simulation: Opened, observations: Opened | None, forcing: Sequence[Opened]
    ) -> Runs | None:
        """None for an ordinary simulation."""
        reading = simulation.reading
        if not names_runs(simulation):
            if reading.run:
                raise InputError(
                    f"--run {reading.run}: {label_of(simulation.data, 'the simulation')} has no such column or "
                    "axis. Check its spelling."
                )
            return None
        labelled = observations is not None and names_runs(observations) and not _is_archive(simulation)
        if not (labelled or holds_several(simulation)):
            return None
        return cls.of(simulation, observations or simulation, forcing)

    @classmethod
    def to_correct(
        cls,
        simulation: Opened,
        observations: Opened | None,
        forcing: Sequence[Opened],
        wanted: Collection[str],
    ) -> Runs | None:
        """None for an ordinary simulation. Only a model of several runs has `wanted` fields."""
        scalars = not isinstance(data := simulation.data, pd.DataFrame) and any(
            name in data.variables and not data[name].ndim for name in wanted
        )
        if scalars or (wanted and names_runs(simulation)) or holds_several(simulation):
            return cls.of(simulation, observations, forcing, wanted)
        return None

    @property
    def observed(self) -> list[Run]:
        return [run for run in self.each if run.observations]

    @property
    def reference(self) -> Run:
        """The run that sets names and units: the one with most observations."""
        run = max(self.observed or self.each, key=lambda run: _count(run.observations or run.simulation))
        return replace(run, observations=None) if self.one_file else run

    def points(self, points: Opened) -> Split:
        found = _beside(points, self.split, required=True) or Split.of(points)
        if found.name and self.split.name:
            found.require_among(self.split)
        return found

    def corrected(self, correct: Callable[[Run, Opened | None], Data], points: Opened | None) -> Data:
        """The simulation, or the table of `points`, from what `correct` makes of each run."""
        if points is None:
            return self.split.joined([correct(run, None) for run in self.each])
        asked, runs = self.points(points), {run.label: run for run in self.each}
        return asked.joined(
            [correct(runs.get(label, self.each[0]), piece.source) for label, piece in asked.pieces.items()]
        )


def opened_together(
    simulation: Input, observations: Input | None, forcing: Sources, reading: Reading
) -> tuple[Opened, Opened | None, list[Opened]]:
    """A source that is given for both sides is opened once."""
    own = opened(simulation, reading)
    seen = (
        own if observations is simulation else None if observations is None else opened(observations, reading)
    )
    return own, seen, all_opened(forcing, reading)


def holds_several(simulation: Opened) -> bool:
    """Unless --run names them, runs that follow each other are one series, and forecasts that overlap an archive."""
    if not names_runs(simulation) or _is_archive(simulation):
        return False
    split = Split.of(simulation)
    return len(split.pieces) > 1 and (bool(simulation.reading.run) or split.share_times(simulation.reading))


def _is_archive(simulation: Opened) -> bool:
    return archive_of(simulation.data, simulation.reading) is not None


def _beside(source: Opened | None, simulation: Split, required: bool = False) -> Split | None:
    """A file by run, if both it and the simulation name theirs."""
    if source is None or not simulation.name:
        return None
    if names_runs(source):
        return Split.of(source)
    if required and len(simulation.pieces) > 1:
        raise InputError(
            f"{label_of(source.data)}: does not say which run each row belongs to. Add a column {simulation.name} "
            f"with one of: {listed(simulation.pieces)}."
        )
    return None


def _forcing_of(source: Opened, split: Split | None, label: str) -> Opened:
    if (found := split.without(label, ()) if split else source) is None:
        raise InputError(
            f"{label_of(source.data, 'the forcing')}: lacks the run {label}. Give forcing for each run."
        )
    return found


def _count(source: Opened) -> int:
    counts = source.data.count()
    return int(np.sum([counts[name] for name in counts.keys()]))  # noqa: SIM118 (a Series iterates over its values)
