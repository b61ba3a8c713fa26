"""An estimate or a baseline as it is read: its values, the columns that describe them, and its members."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.field import Scale
from dynamend.core.intervals import companions, is_probability, threshold_of
from dynamend.errors import InputError
from dynamend.evaluation.opening import open_result, without_namesakes
from dynamend.io.interpret.archives import Band
from dynamend.io.interpret.members import members_of
from dynamend.io.names import find, label_of, split_units, without_index
from dynamend.io.read.cases import Split, names_runs
from dynamend.io.read.layouts import Opened
from dynamend.io.reading import Data, Reading, Source
from dynamend.io.write.samples import AXIS as SAMPLE

type Convert = Scale | Callable[[Any], Any]
# Those of the named variables that a source has, at the truth's rows and in the source's own units.
type Read = Callable[[Data, list[str]], dict[str, Floats]]


@dataclass(frozen=True, eq=False)
class Side:
    """The `data` of an ensemble or of samples are their mean, and each of the `members` is laid out alike."""

    data: Any
    members: Sequence[Any] = ()

    def bare(self, asked: Collection[str]) -> Data:
        """Without the columns that describe another, unless they are `asked` for."""
        headings = _headings(self.data)
        described = {other for name in headings for other in companions(name, headings)}
        # Without an interval, NAME_std is a measured spread, as of the wind.
        spreads = {f"{name}_std" for name in headings if f"{name}_lower" not in headings}
        return _without(self.data, [headings[n] for n in described - spreads if not find(n, asked)])

    def columns(
        self, role: str, name: str, read: Read, convert: Convert, distribution: bool = True
    ) -> dict[str, Floats]:
        """What describes the variable, as columns of a `Comparison`. `convert` gives the estimate's units.

        Without the `distribution`, quantiles and probabilities are left out.
        """
        wanted = ["_lower", "_upper", *self.distribution_of(name)] if distribution else ["_lower", "_upper"]
        found = {}
        for key, values in read(self.data, [name + suffix for suffix in wanted]).items():
            if not is_probability(key):
                found[role + key.removeprefix(name)] = convert(values)
            elif not np.ptp(threshold := convert(threshold_of(key))):
                found[f"{role}_above_{np.max(threshold):.12g}"] = values
        if self.members:
            each = [convert(read(member, [name])[name]) for member in self.members]
            found[f"{role} members"] = np.stack(each, axis=-1)
        return found

    def by_run(self, truth: Split, reading: Reading) -> dict[str, Side]:
        """For each run of the `truth`. A side that names no runs serves them all."""
        if not names_runs(Opened(self.data, reading)):
            return dict.fromkeys(truth.pieces, self)
        splits = [Split.of(Opened(data, reading)) for data in (self.data, *self.members)]
        truth.require_among(splits[0])
        runs = {label: [split.pieces[label].source.data for split in splits] for label in truth.pieces}
        return {label: Side(data, members) for label, (data, *members) in runs.items()}

    def distribution_of(self, name: str) -> list[str]:
        """The suffixes of the variable's quantiles and probabilities."""
        suffixes = (key.removeprefix(name) for key in companions(name, _headings(self.data)))
        return [suffix for suffix in suffixes if suffix.startswith(("_q", "_above_"))]


@dataclass(frozen=True, eq=False)
class ArchiveSide:
    """A side that is cut into bands of leads once."""

    sources: list[Opened]

    @classmethod
    def of(cls, side: Side, reading: Reading) -> ArchiveSide:
        return cls([Opened(data, reading) for data in (side.data, *side.members)])

    def beside(self, banding: tuple[float, float], band: Band) -> Side:
        data, *members = (source.beside(banding, band).data for source in self.sources)
        return Side(data, members)


def opened_sides(
    estimate: Source, truth: Source, baseline: Source | None, reading: Reading
) -> tuple[dict[str, Side], Data]:
    """The sides by role, and the truth. If that has members, each meets its own, and there is no ensemble."""
    truth = open_result(truth, reading)
    if drawn := _drawn(truth):
        truth = _of_samples(truth, drawn).data
    sources = {"estimate": estimate} | ({} if baseline is None else {"baseline": baseline})
    given = {role: without_namesakes(open_result(source, reading)) for role, source in sources.items()}
    paired = members_of(truth, reading) is not None
    return {role: Side(data) if paired else _side_of(data, reading) for role, data in given.items()}, truth


def _side_of(data: Data, reading: Reading) -> Side:
    if drawn := _drawn(data):
        return _of_samples(data, drawn)
    members = members_of(data, reading)
    return Side(members.mean, members.each()) if members else Side(data)


def _drawn(data: Any) -> dict[Any, Any]:
    """The heading of each variable that holds draws, and that of its mean."""
    axes = (*data.columns, *data.index.names) if isinstance(data, pd.DataFrame) else data.dims
    headings = _headings(data) if SAMPLE in axes else {}
    return {headings[name]: headings[f"{name}_mean"] for name in headings if f"{name}_mean" in headings}


def _of_samples(data: Any, drawn: dict[Any, Any]) -> Side:
    if isinstance(data, pd.DataFrame):
        draws = _tables_of_draws(without_index(data), drawn)
    else:
        draws = [data.isel({SAMPLE: number}, drop=True) for number in range(data.sizes[SAMPLE])]
    mean = draws[0].copy()
    for heading, own_mean in drawn.items():
        mean[heading] = draws[0][own_mean]
        if not isinstance(mean, pd.DataFrame):
            mean[heading].attrs = draws[0][heading].attrs
    return Side(_without(mean, list(drawn.values())), draws)


def _tables_of_draws(table: pd.DataFrame, drawn: Collection[Any]) -> list[pd.DataFrame]:
    """One table for each draw, with its rows in the same order."""
    shared = [heading for heading in table.columns if heading != SAMPLE and heading not in drawn]
    row = table.groupby(shared, dropna=False, sort=False).ngroup().to_numpy()
    draws = [rows[np.argsort(row[rows], kind="stable")] for rows in table.groupby(SAMPLE).indices.values()]
    if not draws or not all(np.array_equal(row[rows], row[draws[0]]) for rows in draws):
        raise InputError(
            f"{label_of(table)}: its samples do not all have the same rows. Give the whole output of --samples."
        )
    return [table.iloc[rows].drop(columns=SAMPLE).reset_index(drop=True) for rows in draws]


def _headings(data: Any) -> dict[str, Any]:
    """By their names without units."""
    return {split_units(heading)[0]: heading for heading in data}


def _without(data: Any, headings: list[Any]) -> Data:
    return data.drop(columns=headings) if isinstance(data, pd.DataFrame) else data.drop_vars(headings)
