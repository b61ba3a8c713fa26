"""What is asked of one call: where the output goes, and what it says of the odds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dynamend.core.field import Field
from dynamend.core.odds import NO_ODDS, Odds
from dynamend.correction.application import Application
from dynamend.correction.compatibility import Expected
from dynamend.correction.estimates import Estimates
from dynamend.correction.regridding import OF_TARGET, Regridding, in_units, predictor_names
from dynamend.errors import InputError
from dynamend.io.read import problem
from dynamend.io.read.layouts import Input, Opened, layout_of
from dynamend.io.reading import Data, Reading
from dynamend.io.write import output, samples
from dynamend.io.write.meshed import check_writable

if TYPE_CHECKING:
    from dynamend.io.read.destination import Destination


@dataclass(frozen=True)
class Delivery:
    """At `points`, on the sites of `to`, or else on the simulation's own."""

    points: Opened | None = None
    to: Destination | None = None
    odds: Odds = NO_ODDS

    @classmethod
    def of(cls, at: Input | None, to: Input | None, odds: Odds, reading: Reading) -> Delivery:
        if at is not None and to is not None:
            raise InputError("--at and --to both say where to write. Give one of them.")
        return cls(None if at is None else problem.open_points(at, reading), _destination(to, reading), odds)

    @property
    def sources(self) -> list[Any]:
        return [self.points, self.to and self.to.data]

    @property
    def keeps_members(self) -> bool:
        """Draws take the place of an ensemble's members, and other sites get its mean."""
        return not (self.odds.samples or self.to)

    def require(
        self, simulation: Opened, variables: Mapping[str, Field | Expected], archive: bool, divergence: bool
    ) -> None:
        self.odds.require(variables, [name for name, each in variables.items() if each.circular])
        if self.odds.samples:
            samples.require_no_axis((self.points or self.to or simulation.mean).data)
        if self.to and archive:
            raise InputError(
                "--to: an archive has no one series of times. Give --at a table of issues and places."
            )
        if self.to and divergence:
            raise InputError("--to: a divergence is conserved on the simulation's own grid only. Use --at.")

    def require_writable(self, path: Any, simulation: Opened, names: list[str], reading: Reading) -> None:
        check_writable(
            path, lambda: self.points or self.template(simulation, names, reading), names, self.odds.samples
        )

    def require_for_free_members(self) -> None:
        if not self.keeps_members:
            raise InputError(
                "The members run free, so each is corrected by itself. For --samples or --to, select one member."
            )

    def regridded(
        self,
        applications: dict[str, Application],
        expected: Mapping[str, Expected],
        of_target: Mapping[str, str],
    ) -> dict[str, Application]:
        """Sites that are no grid state their own values of the simulation's static predictors, if they can."""
        if not (to := self.to):
            return applications
        found = {}
        for name, application in applications.items():
            field, statics = application.field, {}
            for key, then in expected.items():
                own = of_target.get(key, key)
                static = to.static(own, field) if then.step is None else None
                if key in of_target or (static and not then.sites.shape and key + OF_TARGET not in of_target):
                    statics[key] = in_units(static, own, then.units, to.label, to.statics)
            to.require_overlap(field)
            found[name] = replace(application, regridding=Regridding.of(field, to.places(field), statics))
        return found

    def template(self, simulation: Opened, names: list[str], reading: Reading) -> Opened:
        """What the output is laid out as."""
        if not self.to:
            return simulation
        return self.to.template(layout_of(simulation, reading, "the simulation", names), names)

    def filled(self, simulation: Opened, estimates: Estimates, reading: Reading) -> Data:
        """As Dask arrays if the simulation is."""
        names = list(estimates.applications)
        template = self.template(simulation, names, reading)
        reading = template.reading if self.to else reading
        if output.is_lazy(simulation, names, reading):
            return output.lazily_corrected(template, estimates.lazy(), reading)
        result = output.corrected_like(template, estimates.blocks(), reading)
        return output.as_table(result, names) if self.to and self.to.from_table else result


PLAIN = Delivery()


def target_predictors(
    to: Opened | None, simulation: Opened, forcing: Sequence[Opened], reading: Reading
) -> tuple[dict[str, str], list[Opened]]:
    """The names of the predictors that the sites to write on add, with their own, and those as forcing."""
    if not (destination := _destination(to, reading)):
        return {}, []
    own = layout_of(simulation, reading, "the simulation")
    others = [
        name
        for each in forcing
        for name in layout_of(Opened(each.data, reading), reading, "the forcing").names
    ]
    gridded = bool(own.variables and own.field(own.variables[0], False).sites.shape)
    statics = [name for name in destination.statics if name not in own.variables or own.is_static(name)]
    names = predictor_names(statics, [*own.names, *others], gridded)
    return names, [destination.as_forcing(names)] if names else []


def _destination(to: Input | None, reading: Reading) -> Destination | None:
    if to is None:
        return None
    from dynamend.io.read.destination import Destination

    return Destination.of(to, reading)
