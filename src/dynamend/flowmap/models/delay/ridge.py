"""Ridge regression on a delay window, linear (ARX) or with a Gaussian kernel (NARX)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.delay.delay_map import DelayMap, lagged
from dynamend.flowmap.models.delay.kernel_regression import KernelRegression, bumps
from dynamend.flowmap.pairs import spread_out

_FADING = 2.0  # the oldest lag counts exp(-2) of the newest
_RANK = 1e-14  # of the largest eigenvalue; below it is round-off


def window_ends(data: Trajectories, lags: int, most: int) -> Ints:
    """Up to `most` rows that end `lags` complete rows and have a complete one after them."""
    gaps = np.r_[0, np.cumsum(~data.complete)]
    first = np.flatnonzero(data.rows_left >= lags)
    ends = first[gaps[first + lags + 1] == gaps[first]] + lags - 1
    return ends[spread_out(data, ends, most)]


def supported_lags(data: Trajectories, ladder: Iterable[int], most_variables: int) -> list[int]:
    """Those whose windows have at most `most_variables`, and are measured three times as often."""
    width = len(data.spread) + data.inputs.shape[1]
    return [
        lags
        for lags in ladder
        if lags * width <= most_variables and len(window_ends(data, lags, len(data))) >= 3 * lags * width
    ]


@dataclass(frozen=True)
class DelayRidge:
    """The fits of every ridge at once: `base` plus `features @ coefficients`, in standard deviations.

    The features are the window itself if `base` has no points, else its bumps, whitened so that the ridge
    penalises the kernel's norm (Nyström's method). They are turned to be uncorrelated, strongest first.
    """

    data: Trajectories
    lags: int
    rows: Ints
    base: KernelRegression

    @classmethod
    def linear(cls, data: Trajectories, lags: int, most_rows: int) -> DelayRidge:
        """A large ridge leaves the mean, which is stable. Older lags are penalised more, as memories fade."""
        rows, count = window_ends(data, lags, most_rows), len(data.spread)
        variables, after = lagged(data, rows, lags), data.states[rows + 1]
        centre, width = variables.mean(axis=0), variables.shape[1]
        varies = np.ptp(variables, axis=0) > 0
        inputs = data.inputs.shape[1]
        weights = varies * np.exp(
            -_FADING * np.pad(np.arange(lags).repeat(count + inputs), (0, inputs)) / lags
        )
        reach = weights / np.where(varies, variables.std(axis=0), 1) / (np.linalg.norm(weights) or 1)
        offset = after.mean(axis=0) - centre[:count]
        none = np.empty((0, width)), np.empty((0, count))
        return cls(data, lags, rows, KernelRegression(centre, offset, -np.eye(width, count), reach, *none))

    def with_kernel(self, ridge: float, length: float, count: int) -> DelayRidge:
        """Up to `count` bumps, `length` standard deviations wide, for what the linear fit leaves."""
        law = self.law(self.coefficients(ridge))
        reach, picked = law.reach / length, spread_out(self.data, self.rows, count)
        points = (self.variables[picked] - law.centre) * reach
        weights = np.zeros((len(points), len(law.offset)))
        return replace(self, base=replace(law, reach=reach, points=points, weights=weights))

    @cached_property
    def variables(self) -> Floats:
        return lagged(self.data, self.rows, self.lags)

    @cached_property
    def _changes(self) -> Floats:
        return self.data.states[self.rows + 1] - self.data.states[self.rows]

    def _plain_features(self, variables: Floats) -> Floats:
        places = (variables - self.base.centre) * self.base.reach
        if len(self.base.points):
            return bumps(places, self.base.points)
        return np.column_stack([places, np.ones(len(places))])

    @cached_property
    def _solved(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The turn, and each feature's mean square and mean product with the target; the target's mean square."""
        features, points = self._plain_features(self.variables), self.base.points
        turn = np.eye(features.shape[1])
        if len(points):
            values, vectors = _leading(bumps(points, points))
            turn = vectors / np.sqrt(values)
            features = features @ turn
        values, vectors = _leading(features.T @ features / len(features))
        target = (self._changes - self.base(self.variables)) / self.data.spread
        return (
            turn @ vectors,
            values,
            vectors.T @ (features.T @ target) / len(target),
            (target**2).mean(axis=0),
        )

    @property
    def strengths(self) -> Floats:
        return self._solved[1]

    def features(self, variables: Floats, count: int) -> Floats:
        """The `count` strongest."""
        return self._plain_features(variables) @ self._solved[0][:, :count]

    def coefficients(self, ridge: float) -> Floats:
        return self._solved[2] / (self.strengths[:, None] + ridge)

    def law(self, coefficients: Floats) -> KernelRegression:
        base, plain = self.base, self._solved[0] @ coefficients * self.data.spread
        if len(base.points):
            return replace(base, weights=plain)
        return replace(
            base, offset=base.offset + plain[-1], linear=base.linear + base.reach[:, None] * plain[:-1]
        )

    def misfit(self, coefficients: Floats) -> Floats:
        """Each state's RMS error in a single step."""
        some = slice(None, None, 1 + len(self.rows) // 300)
        return np.sqrt(
            ((self.law(coefficients)(self.variables[some]) - self._changes[some]) ** 2).mean(axis=0)
        )

    def stepper(self, coefficients: Floats) -> DelayMap:
        return DelayMap.of(self.law(coefficients), self.lags, self.data, self.misfit(coefficients))

    def likeliest_ridge(self) -> float:
        """By generalised cross-validation of single steps."""
        _, strengths, products, total = self._solved
        ridges = np.geomspace(_RANK, 1, 29)
        kept = strengths / (strengths + ridges[:, None])
        left = np.maximum(total - (2 * kept - kept**2) @ (products**2 / strengths[:, None]), _RANK)
        freedom = np.maximum(1 - kept.sum(axis=1) / len(self.rows), 1e-9)
        return float(ridges[(np.log(left).mean(axis=1) - 2 * np.log(freedom)).argmin()])


def _leading(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues above round-off, largest first, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > _RANK * values[-1])[::-1]
    return values[kept], vectors[:, kept]
