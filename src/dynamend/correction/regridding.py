"""Correcting onto other sites, whose static fields are predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.interpolation import Interpolation, interpolation, located
from dynamend.core.sites import Sites
from dynamend.correction.features.inputs import Inputs
from dynamend.correction.features.summary import FieldSummary
from dynamend.io.names import find

if TYPE_CHECKING:
    from dynamend.io.read.destination import Destination

OF_TARGET = " of the target"  # after the name of a predictor that a gridded simulation has too, more coarsely


class Wanted(NamedTuple):
    """A static predictor's `name` in the target's file, and its `units` at the fit."""

    name: str
    units: str | None


@dataclass(frozen=True)
class Regridding:
    """The `places` to write on, the `operator` that takes the simulation there, and their values of those `wanted`.

    A place that lacks one of those values is left empty.
    """

    places: Sites
    operator: Interpolation
    wanted: Mapping[str, Wanted]
    statics: Mapping[str, Floats]

    @classmethod
    def of(cls, field: Field, to: Destination, wanted: Mapping[str, Wanted]) -> Regridding:
        places, statics = to.places(field), {key: to.static(*each) for key, each in wanted.items()}
        weights = interpolation(field.sites, places).weights
        for values in statics.values():
            weights = weights.multiply(np.isfinite(values)[:, None]).tocsr()
        weights.eliminate_zeros()
        placed = replace(located(places, field.sites), shape=places.shape, connectivity=places.connectivity)
        return cls(placed, Interpolation(weights), wanted, statics)

    def inputs(self, fitted: Inputs) -> Inputs:
        """With the static predictors of these places."""

        def own(source: FieldSummary) -> FieldSummary:
            if source.name not in self.statics or not source.static:
                return source
            values = self.statics[source.name]
            wet = np.isfinite(values)
            mean, modes = np.where(wet, values, source.centre), np.empty((len(wet), 0))
            return replace(source, sites=self.places, wet=wet, mean=mean, modes=modes)

        return replace(fitted, sources=[own(source) for source in fitted.sources])


def predictor_names(statics: list[str], taken: list[str], gridded: bool) -> dict[str, str]:
    """The predictors that a target adds to a fit, with their names in its file.

    What a grid has too, such as terrain, is kept apart, since the difference is what explains the error. At
    stations or on a mesh it is the same quantity at other places.
    """
    return {
        name + OF_TARGET * bool(find(name, taken)): name
        for name in statics
        if gridded or not find(name, taken)
    }
