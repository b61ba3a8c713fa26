"""A fitted corrector: applying it, updating it, saving it and showing its skill."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.core.odds import Odds, Thresholds
from dynamend.core.passes import CLIENT
from dynamend.correction.application import Correction
from dynamend.correction.band import BandModel
from dynamend.correction.compatibility import Expected, require_uncorrected, with_options
from dynamend.correction.daily.state import State, carried
from dynamend.correction.delivery import PLAIN, Delivery
from dynamend.correction.ensembles import at_members, dresses, in_order, of_members, with_members
from dynamend.correction.estimates import Estimates
from dynamend.correction.evidence import Evidence, described
from dynamend.correction.parts import Part, at_points, parts_of, require_no_smoothing
from dynamend.correction.quantity import Quantity, with_quantities
from dynamend.correction.runs import Run, Runs, streamed
from dynamend.correction.streaming import write_streamed
from dynamend.correction.updating import Intake, updated
from dynamend.errors import InputError
from dynamend.evaluation.leads import LeadScores
from dynamend.io.interpret.dates import moment_of
from dynamend.io.interpret.members import Dress
from dynamend.io.names import listed
from dynamend.io.read import problem
from dynamend.io.read.layouts import Input, Opened, opened
from dynamend.io.read.problem import Sources
from dynamend.io.reading import DEFAULT, Data, Reading
from dynamend.io.write import output
from dynamend.io.write.samples import gathered
from dynamend.io.write.saving import check_outputs, noting_inputs, save_data, side_files
from dynamend.numerics.threads import one_blas_thread
from dynamend.predictive.copula import Copula
from dynamend.predictive.dressing import Dressing
from dynamend.progress import log
from dynamend.store import archive
from dynamend.store.schema import UNSTORED, storable


@storable("corrector")
class Corrector:
    """Made by `fit_corrector` or `load`. `corrections` and `evidence` are keyed by corrected variable.

    A forecast archive has `bands` of leads, which begin at the first of `banding` and are as wide as the second.
    A band that was not fitted borrows the nearest. The `fingerprint` names the fit, and outlasts updates.
    A climate ensemble is corrected `by_member`, since each has a distribution and a change signal of its own.
    `of_target` names the predictors that came from the sites to write on, and what they were called there.
    The `derived` variables are another quantity than the simulation has.
    """

    bands: list[BandModel]
    method: str
    seed: int
    fingerprint: str
    options: dict[str, Any] = field(default_factory=dict)
    dressings: dict[str, Dressing] = field(default_factory=dict)
    banding: tuple[float, float] | None = None
    lead_scores: dict[str, list[Any]] = field(default_factory=dict)
    by_member: bool = False
    copulas: dict[str, Copula] = field(default_factory=dict)
    of_target: dict[str, str] = field(default_factory=dict)
    derived: list[Quantity] = field(default_factory=list)
    state: State | None = field(default=None, metadata=UNSTORED)
    issued: Callable[[Floats], Floats] | None = field(default=None, metadata=UNSTORED)
    inputs: list[str] = field(default_factory=list, metadata=UNSTORED)

    @property
    def corrections(self) -> dict[str, Correction]:
        return self.bands[0].corrections

    @property
    def evidence(self) -> dict[str, Evidence]:
        return self.bands[0].evidence

    @property
    def expected(self) -> dict[str, Expected]:
        return self.bands[0].expected

    @property
    def calendar(self) -> str | None:
        return next(iter(self.expected.values())).calendar

    @property
    def skill(self) -> pd.DataFrame:
        """Scores on data that chose nothing, beside the raw simulation's: a row for each variable and test."""
        return pd.DataFrame(self._scores())

    @property
    def skill_by_lead(self) -> LeadScores:
        """Of an archive, at held-out later times."""
        note = "At later times, without recent observations."
        return LeadScores(pd.DataFrame(self.lead_scores), self.calendar is not None, note)

    @one_blas_thread
    def apply(
        self,
        simulation: Input,
        *,
        forcing: Sources = (),
        observations: Input | None = None,
        at: Input | None = None,
        to: Input | None = None,
        smooth: bool = False,
        quantiles: float | Iterable[float] = (),
        above: Thresholds = (),
        samples: int = 0,
        reading: Reading = DEFAULT,
    ) -> Data:
        """The simulation in its own layout, corrected and with `_std`, `_lower` and `_upper` added.

        With `at`, that table with those columns added; with `to`, on that file's sites. `observations` up to each
        time are used too, and with `smooth` also later ones. A forecast of an archive uses those up to its issue
        time. `quantiles`, in percent, add NAME_q05 and so on. `above`, values or a mapping from variables to
        values, adds the probabilities NAME_above_10 and so on. With `samples`, NAME holds so many coherent draws
        along `sample`, and NAME_mean the estimate.
        """
        reading = with_options(reading, self.options)
        delivery = Delivery.of(at, to, Odds.of(quantiles, above, samples), reading)
        whole = Run.of(simulation, observations, forcing, reading)

        def applied(run: Run, points: Opened | None) -> Data:
            own, asked = replace(self, seed=self.seed + run.seed), replace(delivery, points=points)
            source = self._opened(run.simulation, reading)
            return own._applied(source, run.forcing, run.observations, asked, smooth, reading)

        runs = self._runs(whole, delivery)
        result = runs.corrected(applied, delivery.points) if runs else applied(whole, delivery.points)
        inputs = self._inputs(simulation, forcing, observations, delivery, reading)
        return noting_inputs(gathered(result, delivery.odds.samples), inputs)

    def _runs(self, whole: Run, delivery: Delivery) -> Runs | None:
        wanted = self.expected if self.bands[0].transfers else ()
        return Runs.to_correct(whole, wanted, carried=bool(self.state), regridded=bool(delivery.to))

    def _inputs(
        self, simulation: Input, forcing: Sources, observations: Any, delivery: Delivery, reading: Reading
    ) -> list[Any]:
        return [
            *self.inputs,
            simulation,
            *problem.as_list(forcing),
            observations,
            *delivery.sources,
            *side_files(reading),
        ]

    def _applied(
        self,
        simulation: Opened,
        forcing: Sources,
        observations: Input | None,
        delivery: Delivery,
        smooth: bool,
        reading: Reading,
    ) -> Data:
        names, points = list(self.corrections), delivery.points
        if (members := simulation.members) and self.by_member:
            delivery.require_for_free_members()
            results = [
                replace(self, state=self.state and self.state.of_member(number))._applied(
                    Opened(member, reading), forcing, observations, delivery, smooth, reading
                )
                for number, member in enumerate(members.each())
            ]
            return members.joined(results, names) if points is None else of_members(members, results, names)
        found = self.estimates(
            simulation,
            forcing=forcing,
            observations=observations,
            smooth=smooth,
            reading=reading,
            delivery=delivery,
        )
        members = simulation.members if delivery.keeps_members else None
        if points is not None:
            table = at_points(points, self.banding, found, reading)
            if members:
                table = at_members(simulation, self.banding, points, table, self._dress(found), reading)
                return in_order(table, self.bands[0].limits.ordered)
            return table
        if self.banding and simulation.archive:
            results = [output.corrected_like(part.simulation, each.blocks(), reading) for part, each in found]
            mean = simulation.archive.assembled([part.band for part, _ in found if part.band], results)
        else:
            mean = delivery.filled(simulation.mean, found[0][1], reading)
        if not members:
            return mean
        result = self._with_members(simulation, found, mean)
        return result if isinstance(result, pd.DataFrame) or output.is_chunked(result) else result.compute()

    @one_blas_thread
    def write(
        self,
        path: str | PathLike[str],
        simulation: Input,
        *,
        at: Input | None = None,
        to: Input | None = None,
        quantiles: float | Iterable[float] = (),
        above: Thresholds = (),
        samples: int = 0,
        reading: Reading = DEFAULT,
        **options: Any,
    ) -> None:
        """As `apply`, but into a file, without holding a gridded result in memory."""
        reading = with_options(reading, self.options)
        delivery = Delivery.of(at, to, Odds.of(quantiles, above, samples), reading)
        inputs = self._inputs(
            simulation, options.get("forcing"), options.get("observations"), delivery, reading
        )
        check_outputs(path, inputs=inputs)
        runs = self._runs(Run("", simulation := opened(simulation, reading), None, []), delivery)
        simulation = streamed(simulation) if runs else self._opened(simulation, reading)
        delivery.require_writable(path, simulation, list(self.corrections), reading)
        members = simulation.members if not runs and (delivery.keeps_members or self.by_member) else None
        table = isinstance(simulation.data, pd.DataFrame)
        whole = runs or (self.banding and (table or samples)) or (members and (table or self.by_member))
        if at is None and CLIENT.get():
            simulation = Opened(output.chunked(simulation.data, path), reading)
        # Members that cannot be dressed as they are written are computed whole, unless they are Dask arrays.
        if at is not None or CLIENT.get() or whole:
            options |= {"quantiles": quantiles, "above": above, "samples": samples, "reading": reading}
            return save_data(self.apply(simulation, at=delivery.points, to=to, **options), path, reading)
        found = self.estimates(simulation, reading=reading, delivery=delivery, **options)
        if members or self.banding:
            dressed_members = partial(self._with_members, simulation, found)
            return write_streamed(simulation, found, dressed_members, path, reading)
        return delivery.write(simulation.mean, found[0][1], path, reading)

    def estimates(
        self,
        simulation: Input,
        *,
        forcing: Sources = (),
        observations: Input | None = None,
        smooth: bool = False,
        reading: Reading = DEFAULT,
        delivery: Delivery = PLAIN,
    ) -> list[tuple[Part, Estimates]]:
        """For the run, or each band of an archive: what gives its estimates, at chosen frames or points.

        Of several runs, it takes the one with most observations.
        """
        reading = with_options(reading, self.options)
        require_no_smoothing(smooth, bool(self.banding or self.state or self.issued))
        run = Run.of(simulation, observations, forcing, reading)
        if (runs := self._runs(run, delivery)) and len(runs.each) > 1:
            run = runs.reference
        simulation, observations, outside = (
            self._opened(run.simulation, reading),
            run.observations,
            run.forcing,
        )
        delivery.require_of_model(simulation, self.bands[0], self.copulas, bool(self.banding))
        if self.state:
            self.state.claim(simulation.data)
        found: list[tuple[Part, Estimates]] = []
        for part in self._parts(simulation, observations, reading):
            model = self.bands[self.nearest(part.number)]
            case = model.case(part.simulation, outside, reading, carried=bool(self.state))
            case = replace(case, issued=part.issued or self.issued)
            seen = partial(part.seen, model, reading)
            if self.state:
                applications = self.state.advanced(
                    part.key, model.applications(case), seen, quiet=bool(found)
                )
            else:
                applications = model.applications(replace(case, observations=seen(case.fields)), smooth)
            applications = delivery.regridded(applications, model.expected, self.of_target)
            estimates = Estimates(
                applications, model.limits, False, True, delivery.odds, self.copulas, self.seed
            )
            found.append((part, estimates))
        return found

    @contextmanager
    def resumed(self, state: str | PathLike[str]) -> Iterator[Corrector]:
        """A corrector whose calls carry on from each other, and from those that left the `state` file.

        The file is locked meanwhile, and written when the block ends without an error.
        """
        with carried(state, self.fingerprint) as held:
            yield replace(self, state=held)

    def issued_at(self, time: object, reading: Reading = DEFAULT) -> Corrector:
        """A corrector for a forecast: it uses observations up to `time`, and foresees their errors from there."""
        if self.banding:
            raise InputError("This model reads the issue time from the forecast. Drop --issued.")
        moment = moment_of(time, "--issued", self.calendar, with_options(reading, self.options))
        return replace(self, issued=partial(np.minimum, moment))

    def update(
        self, simulation: Input, observations: Input, *, forcing: Sources = (), reading: Reading = DEFAULT
    ) -> Update:
        """Take in observations later than those it has. The result holds the new corrector."""
        reading, bands, intakes = with_options(reading, self.options), list(self.bands), dict[str, Intake]()
        outside = problem.all_opened(forcing, reading)
        for part in self._parts(self._opened(simulation, reading), observations, reading):
            if (model := bands[k := self.nearest(part.number)]).number == part.number:
                seen = partial(part.seen, model, reading)
                bands[k], found = updated(
                    model, model.case(part.simulation, outside, reading, carried=True), seen
                )
                intakes |= {name + self._leads(model): intake for name, intake in found.items()}
        return Update(replace(self, bands=bands), intakes)

    def nearest(self, number: int) -> int:
        """Which of `bands` serves the band of leads with that number."""
        return int(np.argmin([abs(model.number - number) for model in self.bands]))

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "corrector", self)

    def summary(self) -> dict[str, Any]:
        variables = {
            name: {
                "units": self.expected[name].units,
                "error": evidence.error,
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
        found = {"method": self.method, "seed": self.seed, "predictors": predictors, "variables": variables}
        return found | {"skill": self._scores()} | (self.skill_by_lead.summary() if self.banding else {})

    @property
    def reasons(self) -> list[str]:
        return [
            described(
                name + self._leads(model),
                evidence,
                model.corrections[name].bounds,
                with_tests=not self.banding,
            )
            for model in self.bands
            for name, evidence in model.evidence.items()
        ]

    def __str__(self) -> str:
        return "\n".join([*self.reasons, *([str(self.skill_by_lead)] if self.lead_scores else [])])

    def __repr__(self) -> str:
        return f"<Corrector of {listed(self.corrections)}>"

    def _opened(self, simulation: Input, reading: Reading) -> Opened:
        return with_quantities(opened(simulation, reading), self.derived)

    def _parts(self, simulation: Opened, observations: Input | None, reading: Reading) -> list[Part]:
        require_uncorrected(simulation.data, self.corrections)
        if self.by_member and simulation.members:
            simulation = Opened(simulation.members.member(0), reading)
        parts = parts_of(
            simulation, None if observations is None else opened(observations, reading), self.banding
        )
        if parts[-1].number > self.bands[-1].number:
            log.warning("The forecasts have longer leads than the fit had; those are corrected as its last.")
        return parts

    def _with_members(self, simulation: Opened, found: list[tuple[Part, Estimates]], mean: Data) -> Data:
        return with_members(simulation, self.banding, mean, self._dress(found), self.bands[0].limits.ordered)

    def _dress(self, found: list[tuple[Part, Estimates]]) -> dict[str, Dress]:
        return dresses(self.bands[0], self.dressings, found[0][1].applications)

    def _leads(self, model: BandModel) -> str:
        if not self.banding:
            return ""
        lead = self.banding[0] + model.number * self.banding[1]
        return f" from lead {lead / 3600:g}h" if self.calendar else f" from lead {lead:g}"

    def _scores(self) -> list[dict[str, Any]]:
        return [
            {"variable": name, "test": test.test, "same_time_observations": test.analysis, **test.scores}
            for name, evidence in self.evidence.items()
            for test in evidence.tests
        ]


@dataclass(frozen=True)
class Update:
    """The new `corrector`, and what came of each variable's observations."""

    corrector: Corrector
    variables: dict[str, Intake]

    def summary(self) -> dict[str, Any]:
        return {"variables": {name: asdict(intake) for name, intake in self.variables.items()}}

    def __str__(self) -> str:
        return "\n".join(f"{name}: {intake}" for name, intake in self.variables.items())
