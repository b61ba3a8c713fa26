"""A first guess at a polynomial vector field, from x(tᵢ₊₁) - x(tᵢ) = ∫ f(x) dt with the integral by quadrature.

In a stiff record the errors of the rows differ by many orders of magnitude, so each row is weighted by the
residuals beside it (feasible generalised least squares).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.ode.sparsity import PRICE
from dynamend.flowmap.models.polynomial.regression import Coordinates, Regression
from dynamend.flowmap.prior import Prior
from dynamend.numerics.basis import monomials
from dynamend.numerics.pruning import worth_keeping

_NODES, _ROUNDS = 4, 8
_FAST_STEPS = (0.05, 0.2, 0.4, 0.6)  # quantiles of the steps, taken for the fastest time scale
_STRETCH = 100  # rows, in a sample of a long record


class Guess(NamedTuple):
    """`left` is the typical residual, as a share of the change."""

    regression: Regression
    left: float


@dataclass(frozen=True)
class IntegralForm:
    """Each of the `changes` (interval, state) is `weights` (interval, node) times the rates at its `nodes`."""

    variables: Floats
    nodes: Ints
    weights: Floats
    changes: Floats
    steps: Floats
    prior: Prior | None

    @classmethod
    def of(cls, data: Trajectories, most: int, prior: Prior | None = None) -> IntegralForm:
        """From the intervals between complete rows; about `most` of them, in stretches."""
        rows = np.flatnonzero(data.complete)
        variables = np.column_stack([data.states, data.inputs, data.times])[rows]
        run = np.repeat(np.arange(len(data.runs)), list(map(len, data.runs)))[rows]
        first, stop = np.searchsorted(run, run), np.searchsorted(run, run, "right")
        starts = np.flatnonzero((np.arange(len(rows)) + 1 < stop) & (stop - first >= _NODES))
        starts = starts[np.arange(len(starts)) // _STRETCH % (1 + len(starts) // most) == 0]
        lowest = np.clip(starts + 1 - _NODES // 2, first[starts], stop[starts] - _NODES)
        nodes, (states, times) = lowest[:, None] + np.arange(_NODES), (data.states[rows], variables[:, -1])
        steps = times[starts + 1] - times[starts]
        weights = _quadrature((times[nodes] - times[starts, None]) / steps[:, None]) * steps[:, None]
        return cls(variables, nodes, weights, states[starts + 1] - states[starts], steps, prior)

    def __len__(self) -> int:
        return len(self.nodes)

    def fit(self, coordinates: Coordinates, degree: int) -> Guess:
        """For clean rows, whose errors are those of the quadrature."""
        design, sizes = self._design(coordinates, degree), _local_size(self.changes)
        fits = [_reweighted(design, *column) for column in zip(self.targets.T, sizes.T, strict=True)]
        values, errors = (np.column_stack(part) for part in zip(*fits, strict=True))
        return Guess(_regression(coordinates, degree, values), float(np.exp(np.log(errors / sizes).mean())))

    def noisy_fits(self, coordinates: Coordinates, degree: int) -> Iterator[Regression]:
        """Several guesses for noisy rows, for the caller to try.

        A decay rate λ turns noise σ into an error of σ·hypot(1, λ·step). Weights that start without it let the
        long steps hide the fast rates for good, so these start from a few large λ.
        """
        design = self._design(coordinates, degree)
        for step in np.quantile(self.steps, _FAST_STEPS):
            errors = np.hypot(1, self.steps / step)
            paths = [_pruned_rounds(design, targets, errors) for targets in self.targets.T]
            for values in islice(zip(*paths, strict=True), 0, None, _ROUNDS // 2):
                yield _regression(coordinates, degree, np.column_stack(values))

    @cached_property
    def jumps(self) -> bool:
        """Whether a state that mostly creeps sometimes moves by a standard deviation in one row."""
        sizes, spread = np.abs(self.changes), self.variables[:, : self.changes.shape[1]].std(axis=0)
        return bool((sizes.max(axis=0) > np.maximum(spread, 10 * np.median(sizes, axis=0))).any())

    def stiffness(self, regression: Regression) -> float:
        """The largest product of a decay rate and a step."""
        slopes = regression.slopes(self.variables[self.nodes[:, 1]])[..., : self.changes.shape[1]]
        return float((-np.linalg.eigvals(slopes).real.min(axis=1) * self.steps).max())

    def _design(self, coordinates: Coordinates, degree: int) -> Floats:
        return self._integral(monomials(coordinates(self.variables[self.nodes.ravel()]), degree))

    @cached_property
    def targets(self) -> Floats:
        """The changes, less what the prior accounts for."""
        if self.prior is None:
            return self.changes
        return self.changes - self._integral(self.prior(self.variables[self.nodes.ravel()]))

    def _integral(self, rates: Floats) -> Floats:
        return np.einsum("in,int->it", self.weights, rates.reshape(*self.nodes.shape, -1))


def _regression(coordinates: Coordinates, degree: int, values: Floats) -> Regression:
    size = np.abs(values).max(axis=0)
    size = np.where(size > 0, size, size.max() + 1e-100)
    return Regression(coordinates, degree, values / size, np.ones(values.shape, bool), size, [])


def _quadrature(places: Floats) -> Floats:
    """The weights that integrate over [0, 1] the polynomial through each row of `places`."""
    powers = np.arange(places.shape[1])[:, None]
    return np.linalg.solve(places[:, None] ** powers, 1 / (powers + 1))[..., 0]


def _reweighted(design: Floats, targets: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The coefficients, and each row's error.

    A term that is hardly larger than the errors only imitates those of the quadrature, and is wild where the
    rows count little, as in a jump. So the later rounds drop it.
    """
    errors, kept = sizes, np.ones(design.shape[1], bool)
    for number in range(_ROUNDS):
        weighted, values = design / errors[:, None], np.zeros(len(kept))
        values[kept] = _least_squares(weighted[:, kept], targets / errors)
        if number >= _ROUNDS // 2:
            parts = np.abs(values) * np.sqrt((weighted**2).mean(axis=0))
            kept = parts >= min(0.1 * np.median(sizes / errors) ** 0.5, parts.max())
        errors = _local_size(targets - design @ values) + 1e-9 * sizes
    return values, errors


def _pruned_rounds(design: Floats, targets: Floats, errors: Floats) -> Iterator[Floats]:
    """The coefficients of each round. After the first few, only the significant ones are kept."""
    for number in range(_ROUNDS + 1):
        weighted = design / errors[:, None]
        values = _least_squares(weighted, targets / errors)
        if number > 1:
            values = worth_keeping(weighted.T @ weighted, values, np.full(len(values), PRICE))[1]
        errors = _local_size(targets - design @ values)
        yield values


def _least_squares(design: Floats, targets: Floats) -> Floats:
    norms = np.linalg.norm(design, axis=0) + 1e-300
    return np.asarray(scipy.linalg.lstsq(design / norms, targets, 1e-12, lapack_driver="gelsy")[0] / norms)


def _local_size(values: Floats) -> Floats:
    """The root mean square of five neighbouring rows; never zero."""
    squares = scipy.ndimage.convolve1d(values**2, np.full(5, 0.2), axis=0)
    return np.sqrt(squares + 1e-18 * squares.mean(axis=0) + 1e-200)
