"""Observations of another quantity, such as power from wind: the curve that makes a simulation of it."""

from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.interpolation import same_place
from dynamend.core.sites import Sites
from dynamend.correction.evidence import LATER, Evidence
from dynamend.errors import InputError
from dynamend.io.read.derived import with_derived
from dynamend.io.read.layouts import Opened
from dynamend.numerics.curves import Curve
from dynamend.progress import log
from dynamend.store.schema import storable


@storable("derived quantity")
class Quantity:
    """The variable `name` as a curve of the simulated `source`. It is a `Derivation`.

    One curve serves everywhere, or each of the `gauged` sites has the one that `numbers` says and the others none.
    """

    name: str
    heading: str
    attrs: dict[str, str]
    source: str
    source_units: str | None
    curves: list[Curve] = field(default_factory=list)
    gauged: Sites | None = None
    numbers: Ints | None = None

    def groups(self, sites: Sites) -> Ints:
        """Each site's curve, or -1."""
        if self.gauged is None or self.numbers is None:
            return np.zeros(len(sites), int)
        found = np.append(self.numbers, -1)[same_place(self.gauged, sites)]
        if (found < 0).all():
            raise InputError(
                f"{self.name}: each gauge has its own curve of {self.source}, and this simulation has none of those "
                "gauges. Give the sites of the fit."
            )
        if (found < 0).any():
            log.warning(
                "%s: each gauge has its own curve of %s, so the %d sites without a gauge are left empty.",
                self.name,
                self.source,
                (found < 0).sum(),
            )
        return found

    def __call__(self, values: Floats, groups: Ints) -> Floats:
        """Before any curve is fitted, the values as they are."""
        if self.gauged is None:
            return self.curves[0](values) if self.curves else values
        result, flat, numbers = np.full(values.size, np.nan), values.ravel(), groups.ravel()
        cells = np.flatnonzero(numbers >= 0)
        cells = cells[np.argsort(numbers[cells], kind="stable")]
        ends = np.searchsorted(numbers[cells], np.arange(1, len(self.curves)))
        for curve, own in zip(self.curves, np.split(cells, ends), strict=True):
            result[own] = curve(flat[own])
        return result.reshape(values.shape)

    def noted(self, evidence: Evidence) -> Evidence:
        """A withheld gauge that has its own curve was not unseen, so its scores are dropped."""
        own = self.gauged is not None
        return replace(
            evidence,
            reason=f"The raw {self.name} is a curve of {self.source}{', one for each gauge' * own}. {evidence.reason}",
            tests=[test for test in evidence.tests if test.test == LATER or not own],
        )


def with_quantities(simulation: Opened, derived: Sequence[Quantity]) -> Opened:
    """With a variable for each quantity, unless it has that already."""
    for quantity in derived:
        simulation = with_derived(simulation, quantity)
    return simulation
