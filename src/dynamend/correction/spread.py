"""Regression coefficients at stations, which reach other places by kriging."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.landscape import Landscape, Places, same_place
from dynamend.numerics.kriging import Kernel
from dynamend.storable import storable

_DRAWS = 8


@storable
class Spread:
    """`coefficients` are (station, k). The first, the station's bias, has the first of the `kernels` to itself:
    it is often far more local than the rest."""

    stations: Places
    coefficients: Floats
    kernels: list[Kernel]

    def without(self, dropped: Bools) -> Spread:
        kept = np.flatnonzero(~dropped | dropped.all())
        return Spread(self.stations.take(kept), self.coefficients[kept], self.kernels)

    def at(self, places: Places) -> Floats:
        same = same_place(self.stations.sites, places.sites)
        found, parts = (
            self.coefficients[same],
            zip(self.kernels, np.hsplit(self.coefficients, [1]), strict=False),
        )
        if (others := same < 0).any():
            found[others] = np.hstack(
                [
                    kernel.interpolate(self.stations.traits, places.traits[others], part)
                    for kernel, part in parts
                ]
            )
        return found


def spread_kernels(
    landscape: Landscape, stations: Places, coefficients: Floats, gram: Floats, most: int | None = None
) -> list[Kernel]:
    """For `Spread`, given the mean products `gram` of the predictors that the coefficients multiply.

    They are learned from the `most` stations nearest the middle, or from all.
    """
    values, vectors = np.linalg.eigh(gram[1:, 1:])
    responses = coefficients[:, 1:] @ (vectors * np.sqrt(values.clip(0)))
    patterns, sizes, _ = np.linalg.svd(responses, full_matrices=False)
    parts = [coefficients[:, :1], (patterns * sizes)[:, :_DRAWS]]
    used = np.sort((stations.positions**2).sum(axis=1).argsort()[:most])
    return [landscape.fit_kernel([(stations.traits[used], part[used])]) for part in parts if part.size]
