"""What was fitted for one run, or for one band of an archive's leads, and how a new run is read for it."""

from collections.abc import Mapping
from dataclasses import field, replace

from dynamend.core.case import Case
from dynamend.core.field import Field
from dynamend.core.observations import Observations
from dynamend.correction.application import Application, Correction
from dynamend.correction.blend import Blend
from dynamend.correction.checks import require_usual_values
from dynamend.correction.compatibility import Expected, conformed
from dynamend.correction.daily.checkpoint import Track
from dynamend.correction.daily.statistics import SufficientStatistics
from dynamend.correction.evidence import Evidence
from dynamend.correction.limits import Limits
from dynamend.errors import InputError
from dynamend.io.names import label_of, listed
from dynamend.io.read import problem
from dynamend.io.read.layouts import Opened
from dynamend.io.reading import Reading
from dynamend.store.schema import storable


@storable("band model")
class BandModel:
    """Keyed by variable. `track` has the last frames, so that an update has a past."""

    number: int
    corrections: dict[str, Correction]
    evidence: dict[str, Evidence]
    expected: dict[str, Expected]
    pairs: dict[str, str]
    limits: Limits = field(default_factory=Limits)
    statistics: dict[str, SufficientStatistics] = field(default_factory=dict)
    track: Track | None = None

    def case(self, simulation: Opened, forcing: list[Opened], reading: Reading) -> Case:
        """The fields on the sites of the fit, with no observations yet. A static one may be absent."""
        static = [name for name, then in self.expected.items() if then.step is None]
        fields = problem.gather_fields(
            simulation, forcing=forcing, names=[*self.expected], static=static, reading=reading
        )
        label = label_of(simulation.data)
        if absent := [name for name in self.expected if name not in (*fields, *static)]:
            raise InputError(
                f"{label}: lacks {listed(absent)}, which the model was fitted on. With any forcing it has "
                f"{listed(problem.gather_fields(simulation, forcing=forcing, reading=reading))}. Give the same "
                "variables, and the same --forcing."
            )
        same, present = conformed(fields, self.expected, label)
        for name in self.corrections:
            then = self.expected[name]
            if then.usual and not (then.circular or (same[name].units and then.units)):
                require_usual_values(same[name], *then.usual)
        return Case(same, {}, pairs=self.pairs, present=present)

    def observations(
        self, source: Opened | None, fields: Mapping[str, Field], reading: Reading
    ) -> dict[str, Observations]:
        return {} if source is None else problem.to_observations(source, self.pairs, fields, reading)

    def applications(self, case: Case, smooth: bool = False) -> dict[str, Application]:
        found = {}
        for name, correction in self.corrections.items():
            if isinstance(correction, Blend):
                correction = correction.with_inputs(correction.inputs.with_statics(case.fields))
            seen, present = case.observations.get(name), case.present.get(name)
            found[name] = Application(name, correction, case.fields, seen, present, smooth, case.issued)
        return found

    def without_updates(self) -> BandModel:
        corrections = {
            name: self.statistics[name].applied(each, share=0) if isinstance(each, Blend) else each
            for name, each in self.corrections.items()
        }
        return replace(self, corrections=corrections)
