"""The transferable correction of one variable, and its estimates for a table of predictors."""

from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.interpolation import same_place
from dynamend.core.sites import Sites
from dynamend.correction.assimilation.analysis import Analysis
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.transfer.predictors import Predictors
from dynamend.correction.transfer.regression import Experience, Learner
from dynamend.predictive.distribution import Distribution
from dynamend.store.schema import storable


@storable("scale model")
class ScaleModel:
    """log variance = `weights` · [1, z], with z the standardised logarithms of some sizes, held between `ends`."""

    floors: Floats
    centre: Floats
    spread: Floats
    ends: Floats
    weights: Floats

    def features(self, sizes: Floats) -> Floats:
        return (np.log(sizes + self.floors).clip(*self.ends) - self.centre) / self.spread

    def __call__(self, sizes: Floats) -> Floats:
        return np.exp(self.weights[0] + self.features(sizes) @ self.weights[1:])


@storable("run stack")
class Stack:
    """Weights of the learners' estimates in a new run, `at_stations` of the fit and `between` them.

    As a run's `parameters` near those of a fitted one, from one `gap` away, the weights become those `within` a run.
    """

    at_stations: Floats
    between: Floats
    within: Floats
    parameters: Experience
    gap: float

    def __call__(self, table: Floats, station: Bools) -> Floats:
        """(row, estimate)."""
        weights = np.where(station[:, None], self.at_stations, self.between)
        if not self.gap:
            return weights
        away = (self.parameters.distance(table) / self.gap).clip(max=1)[:, None]
        return away * weights + (1 - away) * self.within


class Prediction(NamedTuple):
    """Of the transformed error. `usual` is the variance without the part that only says how little is known."""

    correction: Floats
    variance: Floats
    usual: Floats

    def told(self, shift: Floats, known: Floats, noise: float) -> Prediction:
        """After observations, which explain the share `known` of the variance, but none of the sensors' `noise`."""
        variance, usual = (np.maximum(each * (1 - known), np.minimum(each, noise)) for each in self[1:])
        return Prediction(self.correction + shift, variance, usual)


@storable("transfer")
class Transfer:
    """The `learners`' estimates, stacked, plus the `offsets` of the `stations` that several runs share.

    A row's novelty ν is its distance from the fit's `experience` over the `reach` that held-out rows had. Past 1 the
    interval widens with ν. Past `carry` the correction fades as exp(-(ν / carry - 1)²), and the variance opens to
    twice the `raw` mean square: that of a correction which has nothing to do with the error.

    Nothing held out can vouch for a predictor that never varied, or for another case if there was just `one_case`,
    so there the variance is at least the raw one. `left` is the mean square in the runs that were left out.
    """

    predictors: Predictors
    learners: list[Learner]
    stack: Stack
    stations: Sites
    offsets: Floats
    experience: Experience
    reach: float
    carry: float
    raw: float
    left: float
    one_case: bool
    scale: ScaleModel
    distribution: Distribution
    analysis: Analysis | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return self.distribution.transform.low, self.distribution.transform.high

    @property
    def noise(self) -> float:
        return self.analysis.noise * self.left if self.analysis else 0.0

    def novelty(self, table: Floats) -> Floats:
        return self.experience.distance(table) / self.reach

    def station_at(self, places: Sites) -> Ints:
        """-1 where there is none."""
        return same_place(self.stations, places) if len(self.stations) else np.full(len(places), -1)

    def places(self, sites: Sites, table: Floats) -> Places:
        """For kriging a run's own residuals. `table` has a row for each site."""
        coordinates = self.experience.scaling(table)[:, : self.predictors.static] / np.sqrt(2)
        return Places(sites, coordinates, self.predictors.spatial, coordinates[:, :0])

    def predict(self, table: Floats, simulated: Floats, station: Ints) -> Prediction:
        """Every run counts as a new one. What its own observations tell comes later."""
        estimates, weights = (
            np.hstack([each(table) for each in self.learners]),
            self.stack(table, station >= 0),
        )
        correction = (estimates * weights).sum(axis=1) + np.append(self.offsets, 0)[station]
        distance = self.experience.distance(table)
        usual = self.scale(
            sizes_of(estimates, weights, distance, simulated, np.ones(len(table), bool), station < 0)
        )
        novelty, widest = distance / self.reach, 2 * np.maximum(self.raw, usual)
        taper = np.exp(-((novelty / self.carry - 1).clip(0) ** 2))
        least = np.maximum((1 - taper) * widest, self.raw * (self.one_case | self.experience.untried(table)))
        variance = (usual * novelty.clip(1) ** 2).clip(least, widest)
        return Prediction(taper * correction, variance, usual)


def sizes_of(
    estimates: Floats, weights: Floats, distance: Floats, simulated: Floats, new_run: Bools, new_place: Bools
) -> Floats:
    """(row, size): all that the scale of an error may depend on."""
    correction = (estimates * weights).sum(axis=1)
    disagreement = np.sqrt(np.average((estimates - correction[:, None]) ** 2, axis=1, weights=weights + 0.01))
    return np.c_[distance, disagreement, np.abs(correction), np.abs(simulated), new_run, new_place]
