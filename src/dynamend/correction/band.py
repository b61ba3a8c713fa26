"""What was fitted for one run, or for one band of an archive's leads, and how a new run is read for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dynamend.core.case import Case
from dynamend.core.field import Field
from dynamend.core.interpolation import located, same_place
from dynamend.core.observations import Observations
from dynamend.correction.application import Application, Correction
from dynamend.correction.blend import Blend
from dynamend.correction.checks import require_usual_values
from dynamend.correction.compatibility import Expected, OtherSitesError, as_fitted, conformed
from dynamend.correction.daily.checkpoint import Track
from dynamend.correction.daily.statistics import SufficientStatistics
from dynamend.correction.evidence import Evidence
from dynamend.correction.limits import Limits
from dynamend.correction.transfer.application import TransferApplication
from dynamend.correction.transfer.digest import Digest
from dynamend.correction.transfer.model import Transfer
from dynamend.errors import InputError
from dynamend.io.names import label_of, listed
from dynamend.io.read import problem
from dynamend.io.read.layouts import Opened
from dynamend.io.reading import Reading
from dynamend.progress import log
from dynamend.store.schema import storable


@dataclass(frozen=True)
class NewCase(Case):
    """A run on its own sites. `known` is the part of it that lies at stations of the fit."""

    label: str = ""
    known: Case | None = None


@storable("band model")
class BandModel:
    """Keyed by variable. `track` has the last frames, so that an update has a past.

    `digests` serve sites that the fit did not have.
    """

    number: int
    corrections: dict[str, Correction]
    evidence: dict[str, Evidence]
    expected: dict[str, Expected]
    pairs: dict[str, str]
    limits: Limits = field(default_factory=Limits)
    statistics: dict[str, SufficientStatistics] = field(default_factory=dict)
    track: Track | None = None
    digests: dict[str, Digest] = field(default_factory=dict)

    @property
    def transfers(self) -> bool:
        """Whether it was fitted on several runs, and so has no sites of its own."""
        return any(isinstance(each, Transfer) for each in self.corrections.values())

    def with_digests(self, case: Case, seed: int) -> BandModel:
        """Ready for other sites, if all variables can be. `case` is that of the fit."""
        digests = {}
        for name, correction in self.corrections.items():
            if not (isinstance(correction, Blend) and (digest := Digest.of(correction, case, seed))):
                return self
            digests[name] = digest
        return replace(self, digests=digests)

    def case(
        self, simulation: Opened, forcing: list[Opened], reading: Reading, carried: bool = False
    ) -> Case:
        """The fields, with no observations yet: on the sites of the fit if they are those, else on their own.

        What is `carried` from call to call, in a state or an update, needs the sites of the fit.
        """
        if self.transfers and carried:
            raise InputError("--state and update need a model of a single run. Apply this one to whole runs.")
        if self.transfers:
            return self.on_own_sites(simulation, forcing, reading)
        static = [name for name, then in self.expected.items() if then.step is None]
        fields = problem.gather_fields(
            simulation, forcing=forcing, names=[*self.expected], static=static, reading=reading
        )
        fields, label = self._checked(fields, simulation, forcing, reading, static), label_of(simulation.data)
        extends = bool(self.digests) and not (carried or self.limits.conserved)
        try:
            same, present = conformed(fields, self.expected, label, partly=extends)
        except OtherSitesError:
            if not extends:
                raise
            return self.on_own_sites(simulation, forcing, reading)
        known = Case(same, {}, pairs=self.pairs, present=present)
        if all(present[name] is None or np.min(present[name]) >= 0 for name in self.corrections):
            return known
        return replace(self.on_own_sites(simulation, forcing, reading), known=known)

    def on_own_sites(self, simulation: Opened, forcing: list[Opened], reading: Reading) -> NewCase:
        gather = partial(problem.gather_fields, simulation, forcing=forcing, reading=reading)
        fields = gather(names=[*self.expected])
        if steady := [name for name in self.pairs if name in fields and fields[name].times is None]:
            fields |= gather(names=steady, static=())
        fields = self._checked(fields, simulation, forcing, reading)
        return NewCase(fields, {}, pairs=self.pairs, label=label_of(simulation.data, "the simulation"))

    def _checked(
        self,
        fields: dict[str, Field],
        simulation: Opened,
        forcing: list[Opened],
        reading: Reading,
        optional: Collection[str] = (),
    ) -> dict[str, Field]:
        label = label_of(simulation.data)
        if absent := [name for name in self.expected if name not in (*fields, *optional)]:
            raise InputError(
                f"{label}: lacks {listed(absent)}, which the model was fitted on. With any forcing it has "
                f"{listed(problem.gather_fields(simulation, forcing=forcing, reading=reading))}. Give the same "
                "variables, and the same --forcing."
            )
        fields = as_fitted(fields, self.expected, label)
        for name in self.corrections:
            then = self.expected[name]
            if then.usual and not (then.circular or (fields[name].units and then.units)):
                require_usual_values(fields[name], *then.usual)
        return fields

    def observations(
        self, source: Opened | None, fields: Mapping[str, Field], reading: Reading
    ) -> dict[str, Observations]:
        return {} if source is None else problem.to_observations(source, self.pairs, fields, reading)

    def applications(self, case: Case, smooth: bool = False) -> dict[str, Application]:
        if isinstance(case, NewCase):
            return self._transferred(case, smooth)
        found = {}
        for name, correction in self.corrections.items():
            if isinstance(correction, Blend):
                correction = correction.with_inputs(correction.inputs.with_statics(case.fields))
            seen, present = case.observations.get(name), case.present.get(name)
            found[name] = Application(name, correction, case.fields, seen, present, smooth, case.issued)
        return found

    def _transferred(self, case: NewCase, smooth: bool) -> dict[str, Application]:
        found, known = {}, {}
        if case.known:
            at_known = {
                name: _at_stations(case.known.fields[name], each) for name, each in case.observations.items()
            }
            known = self.applications(replace(case.known, observations=at_known, issued=case.issued), smooth)
        for name, correction in self.corrections.items():
            model = correction if isinstance(correction, Transfer) else self.digests[name].transfer
            seen = case.observations.get(name)
            found[name] = TransferApplication(
                name, model, case.fields, seen, smooth=smooth, issued=case.issued, known=known.get(name)
            )
            if self.digests:
                log.warning(
                    "%s: %s has sites that the fit did not. They get only what transfers, so its skill may not hold.",
                    case.label,
                    name,
                )
            found[name].announce(case.label)
        return {**found}

    def without_updates(self) -> BandModel:
        corrections = {
            name: self.statistics[name].applied(each, share=0) if isinstance(each, Blend) else each
            for name, each in self.corrections.items()
        }
        return replace(self, corrections=corrections)


def _at_stations(field: Field, given: Observations) -> Observations:
    return given.take(
        (same_place(field.sites, located(given.points.places, field.sites)) >= 0)[given.points.place]
    )
