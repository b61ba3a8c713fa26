"""A level that all sensors' errors share and that wanders over the record, as when a reanalysis changes its inputs."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.store.schema import storable

_STRETCHES = 30
_FEWEST_TIMES = 10  # in a stretch
_CLEAR = 6.0  # twice the log likelihood ratio that chance passes about once in a hundred


@storable("drift")
class Drift:
    """The `levels` at those `times`. Beyond the record a level fades over as long again."""

    times: Floats
    levels: Floats

    def __call__(self, times: Floats) -> Floats:
        beyond = np.abs(times - times.clip(self.times[0], self.times[-1]))
        return np.asarray(np.interp(times, self.times, self.levels) * np.exp(-beyond / np.ptp(self.times)))


def fit_drift(times: Floats, errors: Floats) -> Drift | None:
    """The local level model (Harvey 1989) of the errors' means over stretches: a random walk plus white noise.

    None unless the walk is clearly there, and its level foretold the next quarter of the record better than the mean.
    It is scaled by how well it did.
    """
    moments, rank = np.unique(times, return_inverse=True)
    if len(moments) < _STRETCHES * _FEWEST_TIMES:
        return None
    stretch = rank * _STRETCHES // len(moments)
    when, means = (np.bincount(stretch, x) / np.bincount(stretch) for x in (times, errors))
    steps = np.arange(_STRETCHES)
    fits = [
        _kriged(means, ratio * np.minimum.outer(steps, steps))
        for ratio in np.r_[0, np.geomspace(0.01, 3, 12)]
    ]
    deviance, levels, walk = min(fits, key=lambda fit: fit[0])
    if not fits[0][0] - deviance > _CLEAR:
        return None
    origins = steps[_STRETCHES // 3 : -2]
    past = np.array([means[:k].mean() for k in origins])
    foretold = np.array([_kriged(means[:k], walk[:k, :k])[1][-1] for k in origins]) - past
    came = np.array([means[k : k + _STRETCHES // 4].mean() for k in origins]) - past
    if (share := min(came @ foretold / (foretold @ foretold + 1e-300), 1)) < 0.5:
        return None
    return Drift(when, share * (levels - levels.mean()))


def _kriged(values: Floats, walk: Floats) -> tuple[float, Floats, Floats]:
    """-2 log restricted likelihood and the smoothed level, where `walk` is its covariance over the noise's variance."""
    precision = np.linalg.inv(walk + np.eye(len(values)))
    centred = values - precision.sum(axis=0) @ values / precision.sum()
    squares = centred @ precision @ centred + 1e-300
    deviance = (len(values) - 1) * np.log(squares) - np.linalg.slogdet(precision)[1] + np.log(precision.sum())
    return float(deviance), values - precision @ centred, walk
