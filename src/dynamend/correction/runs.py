"""A simulation that holds several runs: each with its own observations, forcing and points."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import pandas as pd

from dynamend.errors import InputError
from dynamend.io.interpret.archives import archive_of
from dynamend.io.names import label_of, listed
from dynamend.io.read.cases import Split, names_runs
from dynamend.io.read.layouts import Input, Opened, opened
from dynamend.io.read.problem import Sources, all_opened
from dynamend.io.reading import Data, Reading

_HELD_BYTES = 2**27


@dataclass(frozen=True)
class Run:
    """A simulation and what goes with it. The whole of the files has no `label`."""

    label: str
    simulation: Opened
    observations: Opened | None
    forcing: list[Opened]

    @classmethod
    def of(cls, simulation: Input, observations: Input | None, forcing: Sources, reading: Reading) -> Run:
        """A source that is given for both sides is opened once."""
        own = opened(simulation, reading)
        seen = (
            None
            if observations is None
            else own
            if observations is simulation
            else opened(observations, reading)
        )
        return cls("", own, seen, all_opened(forcing, reading))

    @property
    def seed(self) -> int:
        """So that each run's draws are its own."""
        return zlib.crc32(self.label.encode())


@dataclass(frozen=True)
class Runs:
    """With `one_file`, the simulation holds its own observations. Only a single run can be `regridded`."""

    split: Split
    each: list[Run]
    regridded: bool
    one_file: bool = False

    @classmethod
    def to_fit(cls, whole: Run, regridded: bool) -> Runs | None:
        """None for an ordinary simulation."""
        simulation, observations = whole.simulation, whole.observations
        if (asked := simulation.reading.run) and not names_runs(simulation):
            raise InputError(
                f"--run {asked}: {label_of(simulation.data, 'the simulation')} has no such column or axis. "
                "Check its spelling."
            )
        labelled = observations is not None and names_runs(observations)
        found = cls._of(replace(whole, observations=observations or simulation), (), labelled, regridded)
        return found and replace(found, one_file=observations is None)

    @classmethod
    def to_correct(cls, whole: Run, wanted: Collection[str], carried: bool, regridded: bool) -> Runs | None:
        """None for an ordinary simulation. Only a model of several runs names the fields that are `wanted`."""
        found = cls._of(whole, wanted, bool(wanted), regridded)
        if found and carried and len(found.each) > 1:
            raise InputError("--state follows a single run. Give each run its own file and state.")
        return found

    @classmethod
    def _of(cls, whole: Run, wanted: Collection[str], surely: bool, regridded: bool) -> Runs | None:
        """Unless they are `surely` apart, runs that follow each other are one series. Forecasts are an archive."""
        simulation, data, reading = whole.simulation, whole.simulation.data, whole.simulation.reading
        scalars = not isinstance(data, pd.DataFrame) and any(
            n in data.variables and not data[n].ndim for n in wanted
        )
        if not (scalars or names_runs(simulation)) or (not reading.run and archive_of(data, reading)):
            return None
        split = Split.of(simulation, wanted)
        several = len(split.pieces) > 1 and bool(surely or reading.run or split.share_times(reading))
        if several and regridded:
            raise InputError("--to takes a single run. Save the model, and apply it to one run at a time.")
        if not (several or scalars or (surely and len(split.pieces) == 1)):
            return None
        one_file = whole.observations is simulation
        seen = None if one_file else _beside(whole.observations, split, required=True)
        outside, each = [_beside(source, split) for source in whole.forcing], []
        for label, piece in split.pieces.items():
            own = seen.without(label, split.parameters) if seen else whole.observations
            forcing = [_forcing_of(*pair, label) for pair in zip(whole.forcing, outside, strict=True)]
            each.append(Run(label, piece.source, piece.source if one_file else own, forcing))
        return cls(split, each, regridded)

    @property
    def observed(self) -> list[Run]:
        return [run for run in self.each if run.observations]

    @property
    def reference(self) -> Run:
        """The run that sets names and units: the one with most observations."""
        run = max(self.observed or self.each, key=lambda run: _count(run.observations or run.simulation))
        return replace(run, observations=None) if self.one_file else run

    def points(self, points: Opened) -> Split | None:
        return _beside(points, self.split, required=True)

    def corrected(self, correct: Callable[[Run, Opened | None], Data], points: Opened | None) -> Data:
        """The simulation, or the table of `points`, from what `correct` makes of each run."""
        if self.regridded:
            return correct(self.each[0], None)
        if points is None:
            return self.split.joined([correct(run, None) for run in self.each])
        if not (asked := self.points(points)):
            return correct(self.each[0], points)
        runs = {run.label: run for run in self.each}
        return asked.joined([correct(runs[label], piece.source) for label, piece in asked.pieces.items()])


def streamed(simulation: Opened) -> Opened:
    """A large dataset as Dask arrays, so that its runs are corrected as they are written."""
    data = simulation.data
    if isinstance(data, pd.DataFrame) or data.nbytes < _HELD_BYTES:
        return simulation
    large = {name: v.chunk("auto") for name, v in data.data_vars.items() if v.ndim > 1 and not v.chunks}
    return Opened(data.assign(large), simulation.reading)


def _beside(source: Opened | None, simulation: Split, required: bool = False) -> Split | None:
    """A file by run, if both it and the simulation name theirs. If that is `required`, it may have no others."""
    if source is None or not simulation.name:
        return None
    if names_runs(source):
        found = Split.of(source)
        if required:
            found.require_among(simulation)
        return found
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
    data = source.data
    return int(data.count().sum()) if isinstance(data, pd.DataFrame) else sum(v.size for v in data.values())
