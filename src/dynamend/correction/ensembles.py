"""Correcting an ensemble: its mean as any simulation, and then its members around that."""

import tempfile
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.intervals import UNBOUNDED
from dynamend.core.matching import sample
from dynamend.correction.dressing import Dressing
from dynamend.errors import InputError
from dynamend.io import problem
from dynamend.io.files import open_data
from dynamend.io.members import ENDS, Dress, Members, member_name
from dynamend.io.names import label_of, listed, station_text
from dynamend.io.reading import Data, Reading, Source
from dynamend.io.saving import save_data
from dynamend.progress import log

if TYPE_CHECKING:
    from dynamend.correction.corrector import Corrector


def fit_dressings(corrector: Corrector, members: Members | None, reading: Reading) -> dict[str, Dressing]:
    """From the trial fit's errors at later times and withheld sensors."""
    if members is None:
        return {}
    names, dressings = list(corrector.corrections), {}
    each = [problem.gather_fields(one, names=names, static=(), reading=reading) for one in members.each()]
    for name in names:
        model: Any = corrector.corrections[name]
        parts = []
        for test in corrector.evidence[name].tests:
            width = test.upper - test.lower
            if hasattr(model, "uncertainty") and "later" in test.test:
                width = width * model.uncertainty.drift  # as the final fit's intervals are widened
            raw = np.stack([sample(fields[name], test.points) for fields in each], axis=-1)
            parts.append((raw, test.observed - test.estimate, width))
        if parts:
            raw, error, width = map(np.concatenate, zip(*parts, strict=True))
            dressings[name] = Dressing.fit(raw, error, width, corrector.expected[name].circular)
    return dressings


def apply_to_members(
    corrector: Corrector, members: Members, at: Source | None, reading: Reading, **options: Any
) -> Data:
    mean: Any = corrector.apply(members.mean, at=at, reading=reading, **options)
    if at is not None:
        return _at_points(corrector, members, mean, reading)
    result = members.corrected(mean, _dress(corrector))
    return result if isinstance(result, pd.DataFrame) else result.compute()


def write_members(
    corrector: Corrector, members: Members, path: str | PathLike[str], reading: Reading, **options: Any
) -> None:
    """A gridded mean goes through a file of its own, so that neither it nor the members are ever whole in memory."""
    if isinstance(members.mean, pd.DataFrame):
        return save_data(apply_to_members(corrector, members, None, reading, **options), path, reading)
    with tempfile.TemporaryDirectory(prefix=".dynamend-", dir=Path(path).parent) as folder:
        corrector.write(scratch := Path(folder) / "mean.nc", members.mean, reading=reading, **options)
        mean: Any = open_data(scratch, reading)
        with mean:
            return save_data(members.corrected(mean, _dress(corrector)), path, reading)


def _dress(corrector: Corrector) -> dict[str, Dress]:
    if corrector.limits and corrector.limits.conserved:
        log.warning("--conserve holds for the ensemble's mean, not for each member.")
    return {name: partial(_dressed, corrector, name) for name in corrector.corrections}


def _dressed(
    corrector: Corrector, name: str, members: Floats, mean: Floats, lower: Floats, upper: Floats
) -> Floats:
    dressing = corrector.dressings.get(name) or Dressing.plain()
    low, high = corrector.limits.bounds.get(name, UNBOUNDED) if corrector.limits else UNBOUNDED
    low = max(low, 0) if getattr(corrector.corrections[name], "amount", False) else low
    return dressing(members, mean, upper - lower, corrector.expected[name].circular).clip(low, high)


def _at_points(corrector: Corrector, members: Members, table: pd.DataFrame, reading: Reading) -> Data:
    """Each row gets the member that it names."""
    if (column := member_name(table.columns)) is None:
        log.warning("The points have no %s column, so they get the corrected ensemble mean.", members.axis)
        return table
    labels = pd.Index([station_text(label) for label in members.labels.tolist()])
    number = labels.get_indexer(pd.Index([station_text(label) for label in table[column].tolist()]))
    if (number < 0).any():
        raise InputError(
            f"{label_of(table, 'the points')}: the simulation has no member {table[column].iloc[number.argmin()]}. "
            f"Use one of: {listed(labels)}."
        )
    names = list(corrector.corrections)
    each = [problem.gather_fields(one, names=names, static=(), reading=reading) for one in members.each()]
    for name, dress in _dress(corrector).items():
        points = problem.to_points(table, each[0][name], reading)
        raw = np.stack([sample(fields[name], points) for fields in each], axis=-1)
        table[name] = dress(raw, *(table[name + end].to_numpy() for end in ENDS))[
            np.arange(len(table)), number
        ]
    return table
