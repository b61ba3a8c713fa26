"""Regression coefficients at stations, which reach other places by universal kriging."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.interpolation import same_place
from dynamend.correction.spatial.kernel_space import KernelSpace, Places
from dynamend.correction.spatial.trend import Trend, fit_trend
from dynamend.numerics.kriging import Kernel
from dynamend.store.schema import storable

_DRAWS = 8


class Spatial(Protocol):
    def at(self, places: Places) -> Floats: ...


@storable("station coefficients")
class StationCoefficients:
    """`values` are (station, k). The first is the station's bias, less a `trend` in its covariates.

    The bias has the first of the `kernels` to itself, since it is often far more local than the rest.
    """

    stations: Places
    values: Floats
    kernels: list[Kernel]
    trend: Trend | None = None

    def at(self, places: Places) -> Floats:
        same = same_place(self.stations.sites, places.sites)
        found = self.values[same]
        if (others := same < 0).any():
            parts = zip(self.kernels, np.hsplit(self.values, [1]), strict=False)
            known, wanted = self.stations.coordinates, places.coordinates[others]
            found[others] = np.hstack([kernel.interpolate(known, wanted, part) for kernel, part in parts])
        if self.trend:
            found[:, 0] += self.trend(places)
        return found


def fit_coefficients(
    space: KernelSpace,
    stations: Places,
    fits: Sequence[Floats],
    unseen: Sequence[Bools],
    gram: Floats,
    most: int | None = None,
    afresh: bool = False,
) -> list[StationCoefficients]:
    """For each of the `fits` (station, k), without its `unseen` stations.

    `gram` holds the mean products of the predictors that the coefficients multiply. Kernels are learned from the
    last fit, at the `most` stations nearest the middle or at all. Each fit learns its bias's kernel `afresh` where
    a shared one would flatter it.
    """

    def kernel_of(places: Places, values: Floats) -> Kernel:
        used = np.sort((places.positions**2).sum(axis=1).argsort()[:most])
        return space.fit_kernel([(places.coordinates[used], values[used].reshape(len(used), -1))])

    def bias_kernel(places: Places, bias: Floats) -> Kernel:
        kernel = kernel_of(places, bias)
        left = bias - fit_trend(places, bias, kernel, space.certain)(places)
        return kernel_of(places, left) if left.var() < bias.var() / 2 else kernel

    kernels = [bias_kernel(stations, fits[-1][:, 0])]
    if len(gram) > 1:
        sizes, vectors = np.linalg.eigh(gram[1:, 1:])
        responses = fits[-1][:, 1:] @ (vectors * np.sqrt(sizes.clip(0)))
        patterns, sizes, _ = np.linalg.svd(responses, full_matrices=False)
        kernels.append(kernel_of(stations, (patterns * sizes)[:, :_DRAWS]))
    found = []
    for values, dropped in zip(fits, unseen, strict=True):
        kept = np.flatnonzero(~dropped | dropped.all())
        places, values = stations.take(kept), values[kept]
        own = [bias_kernel(places, values[:, 0]), *kernels[1:]] if afresh and dropped.any() else kernels
        trend = fit_trend(places, values[:, 0], own[0], space.certain)
        values[:, 0] -= trend(places)
        found.append(StationCoefficients(places, values, own, trend))
    return found
