"""Correcting onto other sites, whose static fields are predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dynamend.core.field import Field
from dynamend.core.interpolation import Interpolation, interpolation, located
from dynamend.core.sites import Sites
from dynamend.correction.features.inputs import Inputs
from dynamend.correction.features.summary import FieldSummary
from dynamend.errors import InputError
from dynamend.io.interpret.units import scale_between
from dynamend.io.names import find, listed

OF_TARGET = " of the target"  # after the name of a predictor that a gridded simulation has too, more coarsely


@dataclass(frozen=True)
class Regridding:
    """The `places` to write on, the `operator` that takes the simulation there, and their own `statics`."""

    places: Sites
    operator: Interpolation
    statics: Mapping[str, Field]

    @classmethod
    def of(cls, field: Field, places: Sites, statics: Mapping[str, Field]) -> Regridding:
        return cls(
            replace(located(places, field.sites), shape=places.shape, connectivity=places.connectivity),
            interpolation(field.sites, places),
            statics,
        )

    def inputs(self, fitted: Inputs) -> Inputs:
        """With the static predictors of these places. A gap takes the nearest value, as land does."""

        def own(source: FieldSummary) -> FieldSummary:
            if source.name not in self.statics or not source.static:
                return source
            values = self.statics[source.name].read(0, 1)[0]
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


def in_units(static: Field | None, name: str, units: str | None, label: str, offered: list[str]) -> Field:
    if static is None or np.isnan(static.read(0, 1)).all():
        raise InputError(
            f"{label}: lacks {name}, which the model was fitted on. Its static fields are: "
            f"{listed(offered) or 'none'}. Add it, or fit again with this target."
        )
    return (
        static.converted(scale_between(static.units, units, f"{label}: {name}"), units)
        if static.units and units
        else static
    )
