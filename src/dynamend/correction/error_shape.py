"""How a blend's errors lean and widen with the estimate, its distance from the simulation, and the predictors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.predictive.distribution import Bend
from dynamend.predictive.shape import Residuals, bend_of, fit_shape
from dynamend.store.schema import storable

_PREDICTOR_WEIGHT = 0.15  # there are many, so each is expected to do less

# The share of the variance that other places' readings explain, and what they add to the estimate.
type Kriged = Sequence[Floats | float]


@storable("error shape")
class ErrorShape:
    """The terms of a `Bend` are `weights` · (1, features), held within the `ends` that held-out rows reached.

    The features, of which the weights may use none or some, are: ramps of the location between `knots`; the size of
    the correction over its `usual` one, which a second model's dissent enlarges; what other places'
    readings tell; and the local predictors, an ensemble's spread among them, standardised by `centre` and
    `scale`.
    """

    weights: Floats
    ends: Floats
    knots: Floats
    usual: float
    centre: Floats
    scale: Floats

    @property
    def reads_near(self) -> bool:
        return bool(len(self.centre))

    def __call__(self, location: Floats, change: Floats, kriged: Kriged, near: Floats) -> Bend:
        if self.weights.shape[1] == 1:
            return bend_of(self.weights[:, 0].tolist())
        terms = self.features(location, change, kriged, near) @ self.weights[:, 1:].T + self.weights[:, 0]
        return bend_of(np.moveaxis(terms.clip(*self.ends), -1, 0))

    def features(self, location: Floats, change: Floats, kriged: Kriged, near: Floats) -> Floats:
        ramps = ((location[..., None] - self.knots[:-1]) / np.diff(self.knots)).clip(0, 1) - 0.5
        dissent, added = np.arcsinh(change / self.usual), np.arcsinh(kriged[1] / self.usual)
        sizes = np.broadcast_arrays(dissent, np.abs(dissent), kriged[0], added, np.abs(added))
        parts = [ramps, np.stack(sizes, axis=-1)]
        if self.reads_near:
            parts.append(_PREDICTOR_WEIGHT * np.arcsinh((near - self.centre) / self.scale))
        return np.concatenate(parts, axis=-1)


def fit_error_shape(
    errors: Residuals, change: Floats, kriged: Kriged, near: Floats
) -> tuple[ErrorShape, float]:
    """With the tails. `near` may have no columns."""
    low, *inner, high = np.quantile(errors.location, [0.02, 0.3, 0.5, 0.7, 0.995])
    knots = np.unique(np.r_[inner, np.linspace(low, high, 5)])
    usual, scale = float(np.sqrt(np.mean(change**2))) or 1.0, near.std(axis=0)
    none = np.empty(0)
    shape = ErrorShape(none, none, knots, usual, near.mean(axis=0), np.where(scale > 1e-6, scale, np.inf))
    features = shape.features(errors.location, change, kriged, near)
    sizes = sorted({features.shape[1] - near.shape[1], features.shape[1]})
    weights, tails = fit_shape(errors, features, sizes)
    used = weights.shape[1] - 1
    terms = features[:, :used] @ weights[:, 1:].T + weights[:, 0]
    shape = replace(shape, weights=weights, ends=np.quantile(terms, [0.002, 0.998], axis=0))
    return shape if used > sizes[0] else replace(shape, centre=none, scale=none), tails
