"""Fitting a transferable correction, and calibrating it on runs that were left out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.transforms import Transform
from dynamend.correction.assimilation.analysis import Analysis, Readings, fit_analysis
from dynamend.correction.evidence import Candidate
from dynamend.correction.spatial.kernel_space import plain_space
from dynamend.correction.transfer import trees
from dynamend.correction.transfer.model import ScaleModel, Stack, Transfer, sizes_of
from dynamend.correction.transfer.predictors import Predictors
from dynamend.correction.transfer.regression import (
    Experience,
    Learned,
    Scaling,
    TableLearner,
    fit_learner,
    fit_ridge,
)
from dynamend.correction.transfer.sample import Sample
from dynamend.effort import by_effort
from dynamend.predictive.conformal import central_range, small_sample_factor
from dynamend.predictive.copula import coordinates_of
from dynamend.predictive.distribution import Distribution
from dynamend.predictive.fit_copula import Scored
from dynamend.predictive.scale import variance_regression
from dynamend.validation.runs import RunSplits, in_several_runs
from dynamend.validation.stacking import blend

_KEPT_ROWS = 1500
_LEAST_REACH = 0.5  # ranges, within which a smooth function is still correlated by 0.8
_CARRY = 3.0  # times the reach; a process has by then fallen back on its mean
_ROWS_A_GROUP = 50  # that count as independent for the scale
_PIECES = 4  # of a group, that count as independent in stacking


class Fitted(NamedTuple):
    """`scored` are the errors in runs that were left out, for a copula."""

    model: Transfer
    candidates: list[Candidate]
    scored: Scored


class TransferFit:
    """`new` are the held-out rows whose run was left out, one for each row of the sample."""

    def __init__(self, predictors: Predictors, sample: Sample, seed: int) -> None:
        self.predictors, self.rng = predictors, np.random.default_rng(seed)
        self.sample = sample = sample.take(self.rng.permutation(len(sample)))
        self.splits = splits = RunSplits.of(sample.points, sample.run, self.rng)
        self.new = np.flatnonzero(splits.new_run)[np.argsort(splits.rows[splits.new_run])]
        self.scalings = Scaling.both(sample.table)
        by_run = pd.DataFrame(self.scalings[0](sample.table)).groupby(sample.run)
        self.parameters: Bools = ((by_run.max() - by_run.min()) < 1e-6).all().to_numpy()

    @property
    def _times(self) -> Floats:
        """With the runs laid end to end, and well apart."""
        times = self.sample.points.times
        return times + 2 * self.sample.run * (np.ptp(times) + self.predictors.inputs.step)

    def best_of(self, transforms: list[Transform]) -> Transform:
        """The one on whose scale ridge regression gives the least held-out quantile loss."""
        sample, levels = self.sample, np.arange(0.05, 1, 0.1)
        design = np.hstack([scaling(sample.table) for scaling in self.scalings])

        def loss(transform: Transform) -> float:
            error = transform.difference(sample.observed, sample.simulated)
            estimates = fit_ridge(design, error, self.splits)[1][self.new]
            left = min(error - estimates.T, key=np.var)
            quantiles = (transform(sample.simulated) + error - left)[:, None] + np.quantile(left, levels)
            excess = sample.observed[:, None] - transform.inverse(quantiles).clip(
                transform.low, transform.high
            )
            return float(np.maximum(levels * excess, (levels - 1) * excess).mean())

        return min(transforms, key=loss) if len(transforms) > 1 else transforms[0]

    def fit(self, distribution: Distribution, effort: str, trial: bool = False) -> Fitted:
        """`distribution` has the kind of error, and is calibrated here. A `trial` will meet no observations."""
        sample, splits, new, rows = self.sample, self.splits, self.new, self.splits.rows
        target, error = (
            distribution.transform.difference(v, sample.simulated) for v in (sample.target, sample.observed)
        )
        learned = self._learned(target, effort)
        estimates = np.hstack([each.held_out for each in learned])
        stack = self._stack(learned, target[rows])
        weights = np.where(splits.new_place[:, None], stack.between, stack.at_stations)
        weights[~splits.new_run] = stack.within
        correction = (estimates * weights).sum(axis=1)
        stations = in_several_runs(sample.points, sample.run) & (not splits.new_place.all())
        offsets, offset = _offsets(sample, target - correction[new], ~splits.new_place[new])
        correction[new] += offset
        left, (experience, distance) = error[rows] - correction, self._experience(learned[0])
        sizes = sizes_of(
            estimates, weights, distance, sample.simulated[rows], splits.new_run, splits.new_place
        )
        scale = _fit_scale(sizes, left**2, min(len(left), _ROWS_A_GROUP * (splits.group.max() + 1)))
        law, scored = self._calibrated(distribution, left[new], np.sqrt(scale(sizes[new])))
        model = Transfer(
            self.predictors,
            [each.learner for each in learned],
            stack,
            sample.points.places.take(stations),
            offsets[stations],
            experience,
            max(float(np.quantile(distance[new], 0.99)), _LEAST_REACH),
            _CARRY,
            float(np.mean(error**2)),
            float(np.mean(left[new] ** 2)),
            not (sample.run != sample.run[0]).any() and not self.predictors.moving,
            scale,
            law,
        )
        analysis = None if trial else self._analysis(model, left[new])
        return Fitted(replace(model, analysis=analysis), self._candidates(learned, stack, error), scored)

    def _learned(self, target: Floats, effort: str) -> list[Learned]:
        """Few runs say little of how the error depends on their parameters, so only the first learner reads those."""
        table, local = self.sample.table, self.scalings[0].without(self.parameters)
        blocks = by_effort(effort, 2, 4, 8)
        found = [
            fit_learner(self.scalings[1], table, target, self.splits, effort, blocks),
            fit_learner(local, table, target, self.splits, effort, blocks // 2),
        ]
        if len(table) >= trees.FEWEST_ROWS and effort != "quick":
            found.append(trees.fit_trees(local, table, target, self.splits))
        return found

    def _stack(self, learned: list[Learned], target: Floats) -> Stack:
        """Within a run that has times, other places give each time away, so only steady runs have a `gap`."""
        splits, table, times = self.splits, self.sample.table, self.sample.points.times
        along = times if np.ptp(times) else np.nan_to_num(table[:, 0])
        piece = np.searchsorted(np.quantile(along, np.arange(1, _PIECES) / _PIECES), along)
        cluster = (splits.group % 20 * _PIECES + piece)[splits.rows]
        estimates = np.hstack([each.held_out for each in learned])

        def weights(rows: Bools, count: int | None = None) -> Floats:
            rows = rows if len(np.unique(cluster[rows])) > 1 else splits.new_run
            found = blend(
                estimates[rows, :count], target[rows], cluster[rows], lambda misses: misses, self.rng
            )
            return np.pad(found, (0, estimates.shape[1] - len(found)))

        between = weights(splits.new_run & splits.new_place)
        at_stations = between if splits.new_place.all() else weights(~splits.new_place)
        scaling = self.scalings[0].without(~self.parameters)
        runs = scaling(table[np.unique(self.sample.run, return_index=True)[1]])
        apart = np.linalg.norm(runs[:, None] - runs, axis=-1) + np.diag(np.full(len(runs), np.inf))
        gap, parameters = (
            float(np.median(apart.min(axis=1))),
            Experience(scaling, np.ones(table.shape[1]), runs),
        )
        if self.predictors.moving or not 1e-3 < gap < np.inf:
            return Stack(at_stations, between, between, parameters, 0.0)
        return Stack(at_stations, between, weights(~splits.new_run, len(learned[0].kinds)), parameters, gap)

    def _experience(self, learned: Learned) -> tuple[Experience, Floats]:
        """With the distance of each row that was left out from those that stayed."""
        assert isinstance(learned.learner, TableLearner)
        table, distance = self.sample.table, np.empty(len(self.splits.rows))
        found = Experience.of(self.scalings[0], learned.learner.kernel, table[:_KEPT_ROWS])
        for out, at in self.splits:
            distance[at] = replace(found, rows=found.rows[~out[:_KEPT_ROWS]]).distance(table[out])
        return found, distance

    def _calibrated(
        self, distribution: Distribution, left: Floats, scale: Floats
    ) -> tuple[Distribution, Scored]:
        sample, (low, high) = self.sample, central_range(left / scale)
        factor = small_sample_factor(_independent(left / scale, self.splits.group))
        location = distribution.transform(sample.observed) - left
        law = replace(distribution, interval=(factor * low, factor * high))
        law = law.calibrated(sample.observed, location, scale, np.ones(len(left)))
        odds = replace(law, keeps_zeros=False).predictive(sample.simulated, location, scale, scale)
        if dry := float(np.mean(sample.observed <= law.transform.low)):
            odds = replace(odds, trace=odds.trace_for(dry))
            law = replace(law, trace=odds.trace)
        return law, Scored.of(
            self._times, sample.points.place, coordinates_of(sample.points.places), odds, sample.observed
        )

    def _analysis(self, model: Transfer, left: Floats) -> Analysis:
        """Each run has its own copy of the places."""
        sample, points, inputs = self.sample, self.sample.points, self.predictors.inputs
        _, first, place = np.unique(sample.run * len(points.places) + points.place, True, True)
        places = model.places(points.places.take(points.place[first]), sample.table[first])
        readings = Readings.of(inputs, replace(places, spatial=0), self._times, place, left[:, None])
        return fit_analysis(inputs, plain_space(places), readings, readings)

    def _candidates(self, learned: list[Learned], stack: Stack, error: Floats) -> list[Candidate]:
        kinds = np.array(["raw", *(kind for each in learned for kind in each.kinds)])
        estimates = np.column_stack([0 * error, *(each.held_out[self.new] for each in learned)])
        squares, between = (estimates - error[:, None]) ** 2, self.splits.new_place[self.new]
        rmse = np.array(
            [np.sqrt(squares[rows if rows.any() else ~rows].mean(axis=0)) for rows in (~between, between)]
        )
        weights = np.array(
            [np.r_[max(1 - each.sum(), 0), each] for each in (stack.at_stations, stack.between)]
        )
        found = []
        for kind in dict.fromkeys(kinds.tolist()):
            (at, apart), (weight_at, weight_apart) = (
                rmse[:, kinds == kind].min(1),
                weights[:, kinds == kind].sum(1),
            )
            found.append(Candidate(kind, float(at), float(apart), float(weight_at), float(weight_apart), ""))
        return found


def _offsets(sample: Sample, left: Floats, seen: Bools) -> tuple[Floats, Floats]:
    """Each place's mean residual, over rows whose split had `seen` it; and for each row, that of the other runs.

    Both are shrunk by how well the second foretells the residual.
    """
    place = sample.points.place
    cell = np.unique(sample.run * len(sample.points.places) + place, return_inverse=True)[1]
    sums, counts = np.bincount(place, left * seen), np.bincount(place, seen)
    others = sums[place] - np.bincount(cell, left * seen)[cell]
    others *= seen / (counts[place] - np.bincount(cell, seen)[cell]).clip(1)
    share = np.clip(others @ left / (others @ others + 1e-300), 0, 1)
    return share * sums / counts.clip(1), share * others


def _fit_scale(sizes: Floats, squares: Floats, evidence: float) -> ScaleModel:
    floors = 0.2 * sizes.mean(axis=0) + 1e-300
    logs = np.log(sizes + floors)
    ends = np.array([logs.min(axis=0), logs.max(axis=0)])
    # The last two say which kind of row it is. Shrinking those would put their effect down to the others.
    spread = (logs.std(axis=0) + 1e-6) * np.r_[np.ones(len(floors) - 2), 0.1, 0.1]
    model = ScaleModel(floors, logs.mean(axis=0), spread, ends, np.empty(0))
    return replace(model, weights=variance_regression(model.features(sizes), squares, evidence))


def _independent(standardised: Floats, group: Ints) -> float:
    """How many independent values would tell the variance as well as these groups do, after Satterthwaite.

    1 / (n - 1) = ρ² / (G - 1) + var(s) / (2 G), with s the G groups' relative mean squares and ρ their means' share.
    """
    counts, total = np.bincount(group), np.mean(standardised**2) + 1e-300
    squares = np.bincount(group, standardised**2) / counts / total
    shared = np.mean((np.bincount(group, standardised) / counts) ** 2) / total
    inverse = shared**2 / (len(counts) - 1) + squares.var(ddof=1) / (2 * len(counts))
    return float(np.clip(1 + 1 / (inverse + 1e-300), len(counts), len(group)))
