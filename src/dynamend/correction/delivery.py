"""What is asked of one call: where the output goes, and what it says of the odds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dynamend.core.field import Field
from dynamend.core.odds import NO_ODDS, Odds
from dynamend.correction.application import Application
from dynamend.correction.band import BandModel
from dynamend.correction.compatibility import Expected
from dynamend.correction.estimates import Estimates
from dynamend.correction.quantile_mapping import QuantileMapping
from dynamend.correction.regridding import OF_TARGET, Regridding, Wanted, predictor_names
from dynamend.correction.runs import Run
from dynamend.errors import InputError
from dynamend.io.names import find, listed
from dynamend.io.read import problem
from dynamend.io.read.layouts import Input, Opened, layout_of
from dynamend.io.reading import Data, Reading
from dynamend.io.write import output, samples
from dynamend.io.write.meshed import check_writable
from dynamend.io.write.saving import GRIDDED, format_of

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

    def require_of_model(
        self, simulation: Opened, model: BandModel, copulas: Collection[str], archive: bool
    ) -> None:
        names, odds = list(model.corrections), self.odds
        divergence = any(len(law.names) > 1 for law in model.limits.conserved)
        self.require(simulation, {name: model.expected[name] for name in names}, archive, divergence)
        mapped = [name for name in names if isinstance(model.corrections[name], QuantileMapping)]
        if mapped := [name for name in mapped if odds.samples or odds.thresholds(name)]:
            raise InputError(
                f"{listed(mapped)}: quantile mapping puts the distribution right, and knows no single day's odds. "
                "Drop --above and --samples, and count the corrected values themselves."
            )
        if odds.samples and (lacking := [name for name in names if name not in copulas]):
            raise InputError(
                f"--samples: the model does not know how the errors of {listed(lacking)} go together. It was saved by "
                "an earlier release, or fitted on too few readings: fit again."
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
        wanted = {
            key: Wanted(of_target.get(key, key), then.units)
            for key, then in expected.items()
            if key in of_target
            or (
                then.step is None
                and not then.sites.shape
                and find(key, to.statics)
                and key + OF_TARGET not in of_target
            )
        }
        for application in applications.values():
            to.require_overlap(application.field)
        return _on(applications, to, wanted)

    def write(self, simulation: Opened, estimates: Estimates, path: Any, reading: Reading) -> None:
        names, draws = list(estimates.applications), self.odds.samples
        template = self.template(simulation, names, reading)
        if len(tiles := self._tiles(estimates)) == 1 or format_of(path) not in GRIDDED:
            return output.write_corrected(template, estimates.blocks(), path, template.reading, draws)
        assert self.to
        regions = (
            output.Region(
                tile.template(simulation, names, reading),
                tile._own(estimates).blocks(),
                {self.to.dims[0]: part},
            )
            for part, tile in tiles
        )
        return output.write_regions(template, regions, path, draws)

    def _tiles(self, estimates: Estimates) -> list[tuple[slice, Delivery]]:
        """Conserving and finding walls need all sites at once."""
        if not self.to or estimates.limits.conserved or estimates.limits.walls:
            return [(slice(None), self)]
        return [(part, replace(self, to=tile)) for part, tile in self.to.tiles()]

    def _own(self, whole: Estimates) -> Estimates:
        """For a tile."""
        regridding = next(iter(whole.applications.values())).regridding
        assert self.to
        assert regridding
        return replace(whole, applications=_on(whole.applications, self.to, regridding.wanted))

    def template(self, simulation: Opened, names: list[str], reading: Reading) -> Opened:
        """What the output is laid out as."""
        if not self.to:
            return simulation
        return self.to.template(layout_of(simulation, reading, "the simulation", names), names)

    def filled(self, simulation: Opened, estimates: Estimates, reading: Reading) -> Data:
        """As Dask arrays if the simulation is."""
        names = list(estimates.applications)
        if self.to and not self.to.from_table and len(tiles := self._tiles(estimates)) > 1:
            parts = [tile.filled(simulation, tile._own(estimates), reading) for _, tile in tiles]
            return output.side_by_side(parts, self.to.dims[0])
        template = self.template(simulation, names, reading)
        reading = template.reading if self.to else reading
        if output.is_lazy(simulation, names, reading):
            return output.lazily_corrected(template, estimates.lazy(), reading)
        result = output.corrected_like(template, estimates.blocks(), reading)
        return output.as_table(result, names) if self.to and self.to.from_table else result


PLAIN = Delivery()


def target_predictors(
    destination: Destination, run: Run, pairs: Mapping[str, str], reading: Reading
) -> tuple[dict[str, str], list[Opened]]:
    """The names of the predictors that the sites to write on add, with their own, and those as forcing.

    The corrected variables and their observations, in `pairs`, are none. A list of stations has no values at the
    sensors, so those are the observations' own where they state them.
    """
    own = layout_of(run.simulation, reading, "the simulation")
    others = [
        n for each in run.forcing for n in layout_of(Opened(each.data, reading), reading, "the forcing").names
    ]
    barred = [*pairs, *pairs.values(), *(name for name in own.variables if not own.is_static(name))]
    gridded = bool(own.variables and own.field(own.variables[0], False).sites.shape)
    statics = [name for name in destination.statics if not find(name, barred)]
    names = predictor_names(statics, [*own.names, *others], gridded)
    listing = destination.from_table and run.observations and names
    sensors = _destination(run.observations, reading) if listing else None
    stated = {name: each for name, each in names.items() if sensors and each in sensors.statics}
    rest = {name: each for name, each in names.items() if name not in stated}
    return names, [
        home.as_forcing(some) for home, some in ((sensors, stated), (destination, rest)) if home and some
    ]


def _on(
    applications: Mapping[str, Application], to: Destination, wanted: Mapping[str, Wanted]
) -> dict[str, Application]:
    return {
        name: replace(each, regridding=Regridding.of(each.field, to, wanted))
        for name, each in applications.items()
    }


def _destination(to: Input | None, reading: Reading) -> Destination | None:
    if to is None:
        return None
    from dynamend.io.read.destination import Destination

    return Destination.of(to, reading)
