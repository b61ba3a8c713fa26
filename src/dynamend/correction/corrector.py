"""A fitted corrector: applying it, saving it and showing its skill."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

import dynamend.correction.methods  # noqa: F401  (a saved model names their classes)
from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.passes import CLIENT
from dynamend.correction.compatibility import Expected, conformed, with_options
from dynamend.correction.daily.ledger import Ledger
from dynamend.correction.daily.state import Cycle, Track, carried
from dynamend.correction.daily.updating import Update, update
from dynamend.correction.dressing import Dressing
from dynamend.correction.ensembles import apply_to_members, write_members
from dynamend.correction.estimation import Run
from dynamend.correction.limited import LimitedRun, limited
from dynamend.correction.limits import Limits
from dynamend.correction.model import Correction
from dynamend.correction.paper_correction import PaperCorrection, PaperRun
from dynamend.correction.screening import require_usual_values
from dynamend.correction.skill import Evidence
from dynamend.errors import InputError
from dynamend.io import model_file, output, problem
from dynamend.io.dates import moment_of
from dynamend.io.files import open_data
from dynamend.io.members import members_of
from dynamend.io.names import label_of, listed
from dynamend.io.problem import Sources
from dynamend.io.reading import DEFAULT, Data, Reading, Source
from dynamend.io.saving import save_data
from dynamend.numerics.threads import one_blas_thread
from dynamend.storable import storable


@storable
class Corrector:
    """Made by `fit_corrector` or `load`. `corrections` and `evidence` are keyed by corrected variable."""

    corrections: dict[str, Correction | PaperCorrection]
    evidence: dict[str, Evidence]
    expected: dict[str, Expected]
    pairs: dict[str, str]
    method: str
    seed: int
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    tracks: dict[str, Track] = field(default_factory=dict)
    cycle: Cycle | None = field(default=None, metadata={"stored": False})
    options: dict[str, Any] = field(default_factory=dict)
    limits: Limits | None = None
    dressings: dict[str, Dressing] = field(default_factory=dict)

    @property
    def skill(self) -> pd.DataFrame:
        """Scores on data that chose nothing, beside the raw simulation's: a row for each variable and test."""
        return pd.DataFrame(self._scores())

    @one_blas_thread
    def apply(
        self,
        simulation: Source,
        *,
        forcing: Sources = (),
        observations: Source | None = None,
        at: Source | None = None,
        smooth: bool = False,
        reading: Reading = DEFAULT,
    ) -> Data:
        """The simulation in its own layout, corrected and with `_std`, `_lower` and `_upper` added.

        With `at`, that table with those columns added. `observations` up to each time are used too, and
        with `smooth` also later ones.
        """
        reading = with_options(reading, self.options)
        data = open_data(simulation, reading)
        if members := members_of(data, reading):
            return apply_to_members(
                self, members, at, reading, forcing=forcing, observations=observations, smooth=smooth
            )
        runs = self.runs(data, forcing=forcing, observations=observations, smooth=smooth, reading=reading)
        if at is None and output.is_lazy(data, list(runs), reading) and (columns := _lazy(runs)):
            return output.lazily_corrected(data, columns, reading)
        if at is None:
            return output.corrected_like(data, {name: run.blocks() for name, run in runs.items()}, reading)
        table = problem.open_points(at, reading)
        found: dict[str, Floats] = {}
        for run in runs.values():
            found |= run.at(problem.to_points(table, run.field, reading))
        if all(np.isnan(values).all() for values in found.values()):
            raise InputError(
                f"{label_of(table)}: no point lies inside the simulation. Check their times and places."
            )
        return output.with_columns(table, found)

    @one_blas_thread
    def write(
        self,
        path: str | PathLike[str],
        simulation: Source,
        *,
        at: Source | None = None,
        reading: Reading = DEFAULT,
        **options: Any,
    ) -> None:
        """As `apply`, but into a file, without holding a gridded result in memory."""
        reading = with_options(reading, self.options)
        if at is not None:
            return save_data(self.apply(simulation, at=at, reading=reading, **options), path, reading)
        data = open_data(simulation, reading)
        if members := members_of(data, reading):
            return write_members(self, members, path, reading, **options)
        runs = self.runs(data, reading=reading, **options)
        spread = output.chunked(data, path) if CLIENT.get() else None
        if spread is not None and output.is_lazy(spread, list(runs), reading) and (columns := _lazy(runs)):
            return save_data(output.lazily_corrected(spread, columns, reading), path, reading)
        return output.write_corrected(data, {name: run.blocks() for name, run in runs.items()}, path, reading)

    def runs(
        self,
        simulation: Source,
        *,
        forcing: Sources = (),
        observations: Source | None = None,
        smooth: bool = False,
        reading: Reading = DEFAULT,
    ) -> dict[str, Run | PaperRun]:
        """Each variable's correction, ready to give estimates for chosen frames or points."""
        reading = with_options(reading, self.options)
        same, chosen = self.conformed(simulation, forcing, reading)

        def seen(fields: Mapping[str, Field]) -> dict[str, Any]:
            return (
                {}
                if observations is None
                else problem.to_observations(observations, self.pairs, fields, reading)
            )

        if self.cycle:
            return limited(self.cycle.runs(self.corrections, same, chosen, seen, smooth), self.limits)
        given = seen(same)
        runs = {
            name: model.run(same, chosen[name], given.get(name), smooth)
            for name, model in self.corrections.items()
        }
        return limited(runs, self.limits)

    def conformed(
        self, simulation: Source, forcing: Sources, reading: Reading
    ) -> tuple[dict[str, Field], dict[str, Ints | None]]:
        """The fields on the sites of the fit, and which of those each has."""
        data = open_data(simulation, reading)
        names = [name for name, then in self.expected.items() if then.step is not None]
        fields = problem.gather_fields(data, forcing=forcing, names=names, static=(), reading=reading)
        if absent := [name for name in names if name not in fields]:
            raise InputError(
                f"{label_of(data)}: lacks {listed(absent)}, which the model was fitted on. With any forcing it has "
                f"{listed(problem.gather_fields(data, forcing=forcing, reading=reading))}. Give the same variables, "
                "and the same --forcing."
            )
        same, chosen = conformed(fields, self.expected, label_of(data))
        for name, model in self.corrections.items():
            if isinstance(model, Correction) and not (
                model.circular or (same[name].units and self.expected[name].units)
            ):
                require_usual_values(same[name], model.inputs.target.centre, model.inputs.target.scale)
        return same, chosen

    @contextmanager
    def resumed(self, state: str | PathLike[str]) -> Iterator[Corrector]:
        """A corrector whose calls carry on from each other, and from those that left the `state` file.

        The file is written when the block ends without an error.
        """
        with carried(state, self.corrections) as cycle:
            yield replace(self, cycle=cycle)

    def issued_at(self, time: object, reading: Reading = DEFAULT) -> Corrector:
        """A corrector for a forecast: it uses observations up to `time`, and foresees their errors from there."""
        moment = moment_of(
            time, "--issued", next(iter(self.expected.values())).calendar, with_options(reading, self.options)
        )
        return replace(self, cycle=replace(self.cycle or Cycle(), issued=partial(np.minimum, moment)))

    def update(
        self, simulation: Source, observations: Source, *, forcing: Sources = (), reading: Reading = DEFAULT
    ) -> Update:
        """Take in observations later than those it has. The result holds the new corrector."""
        return update(self, simulation, observations, forcing, with_options(reading, self.options))

    def save(self, path: str | PathLike[str]) -> None:
        model_file.write(path, "corrector", self)

    def summary(self) -> dict[str, Any]:
        variables = {
            name: {
                "units": self.expected[name].units,
                "observations": evidence.observations,
                "dropped": evidence.dropped,
                "outliers": len(evidence.outliers),
                "choice": evidence.reason,
                "candidates": [asdict(candidate) for candidate in evidence.candidates],
                "cautions": evidence.cautions,
            }
            for name, evidence in self.evidence.items()
        }
        predictors = [name for name in self.expected if name not in self.corrections]
        return {
            "method": self.method,
            "seed": self.seed,
            "predictors": predictors,
            "variables": variables,
            "skill": self._scores(),
        }

    def __str__(self) -> str:
        lines = []
        for name, evidence in self.evidence.items():
            outliers = f", of which {len(evidence.outliers)} were gross outliers" * bool(
                len(evidence.outliers)
            )
            lines += [f"{name}: {evidence.observations} observations{outliers}. {evidence.reason}"]
            measure, label = (
                ("wasserstein", "Wasserstein distance") if evidence.free_running else ("rmse", "RMSE")
            )
            lines += [
                f"  {test.test}{', with same-time observations' * test.analysis}: {label} "
                f"{test.scores[measure]:.3g} (raw {test.scores['raw_' + measure]:.3g}), "
                f"90% interval covers {test.scores['coverage']:.0%}"
                for test in evidence.tests
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Corrector of {listed(self.corrections)}>"

    def _scores(self) -> list[dict[str, Any]]:
        return [
            {"variable": name, "test": test.test, "same_time_observations": test.analysis, **test.scores}
            for name, evidence in self.evidence.items()
            for test in evidence.tests
        ]


def _lazy(runs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Empty for the paper's network and for limits, which run in this process."""
    if any(isinstance(run, LimitedRun) for run in runs.values()):
        return {}
    return {name: run.lazy() for name, run in runs.items() if isinstance(run, Run)}
