"""Ridge regression whose penalties are learned from held-out folds, and whitening of shared noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from dynamend.arrays import Floats, Ints

_FLOOR = 1e-12  # of the largest sum of squares: keeps the Cholesky factor well defined
_NARROW = 0.4
_CACHED_ROWS = 256


@dataclass(frozen=True)
class Sums:
    """XᵀX, XᵀY and ΣY² of each fold. The last entry holds the rows that are never held out."""

    gram: Floats
    cross: Floats
    squares: Floats

    @classmethod
    def of(cls, x: Floats, y: Floats, fold: Ints, count: int) -> Sums:
        """`fold` runs from 0 to `count` - 1, and is -1 for rows that always train."""
        gram = np.zeros((count + 1, x.shape[1], x.shape[1]))
        cross = np.zeros((count + 1, x.shape[1], y.shape[1]))
        squares = np.zeros(count + 1)
        for k in np.unique(fold):
            rows = np.flatnonzero(fold == k)
            some = (
                slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            )  # a slice is no copy
            a, b = x[some], y[some]
            gram[k], cross[k], squares[k] = a.T @ a, a.T @ b, (b**2).sum()
        return cls(gram, cross, squares)

    def solve(self, penalties: Floats, without: int | None = None) -> Floats:
        """The mean of the solutions for each of `penalties`, which are diagonals or whole matrices."""
        kept = np.arange(len(self.gram)) != without
        gram, cross = self.gram[kept].sum(axis=0), self.cross[kept].sum(axis=0)
        return np.mean([cho_solve(_factor(gram, each), cross) for each in penalties], axis=0)


@dataclass(frozen=True)
class Penalties:
    """Penalties (half, column), tuned once on the even folds and once on the odd ones.

    Each fold is scored with those of the other half, so `loss` does not flatter a model for having many
    penalties to tune. `logs` (half, label) let a larger model start from here.
    """

    halves: Floats
    loss: float
    logs: dict[str, Floats]

    def for_fold(self, fold: int | None) -> Floats:
        """The penalties whose solutions to average: those of the other half, or both for a fit on all rows."""
        return self.halves if fold is None else self.halves[[1 - fold % 2]]


def tune(
    problems: Sequence[Sums],
    labels: Sequence[Sequence[str]],
    evidence: float,
    start: Penalties | None = None,
    steps: int = 25,
) -> Penalties:
    """One penalty for each column, shared by all `problems`, that leaves the least held-out squares.

    A column's log-penalty is a sum over its labels, so that related columns learn together. Labels that
    start with "~" are expected to matter less. `evidence` is about the number of independent rows, and says
    how far penalties may move apart.
    """
    from scipy.optimize import minimize

    names = ["", *sorted({label for column in labels for label in column})]
    design = np.array([[name in ("", *column) for name in names] for column in labels], float)
    design *= [_NARROW if name.startswith("~") else 1 for name in names]
    totals = [(sums.gram.sum(axis=0), sums.cross.sum(axis=0)) for sums in problems]
    unit = max(np.median(sum(np.diag(gram) for gram, _ in totals)) / len(totals), 1e-9)
    least = 1e-13 * sum(sums.squares.sum() for sums in problems) + 1e-300
    stiffness = np.r_[0, np.full(len(names) - 1, 0.25 / evidence)]

    def penalties_at(logs: Floats) -> Floats:
        return unit * np.exp(np.clip(design @ logs, -30, 12))

    def held_out(penalties: Floats, half: int) -> tuple[float, Floats]:
        loss, slope = 0.0, np.zeros(len(penalties))
        for sums, (gram, cross) in zip(problems, totals, strict=True):
            for k in half + 2 * np.flatnonzero(sums.squares[half:-1:2]):
                factor = _factor(gram - sums.gram[k], penalties)
                weights = cho_solve(factor, cross - sums.cross[k], check_finite=False)
                pull = sums.gram[k] @ weights - sums.cross[k]
                loss += sums.squares[k] + (weights * (pull - sums.cross[k])).sum()
                slope -= 2 * penalties * (cho_solve(factor, pull, check_finite=False) * weights).sum(axis=1)
        return max(loss, 0.0) + least, slope

    def objective(logs: Floats, half: int) -> tuple[float, Floats]:
        loss, slope = held_out(penalties_at(logs), half)
        return np.log(loss) + stiffness @ logs**2, design.T @ slope / loss + 2 * stiffness * logs

    def best(half: int) -> Floats:
        first = np.array([start.logs[name][half] if start and name in start.logs else 0.0 for name in names])
        new = np.array([name not in start.logs if start else not name for name in names])
        broad = new & (np.abs(design).sum(axis=0) == np.abs(design).sum(axis=0)[new].max(initial=0))
        levels = (8.0, 4.0, 0.0) if start else (1.0, -2.0, -5.0, -9.0, -13.0)
        logs = min(
            (first + level * broad / max(broad.sum(), 1) for level in levels),
            key=lambda logs: objective(logs, half)[0],
        )
        options = {"maxiter": steps, "maxfun": steps + 5, "ftol": 1e-4}
        return minimize(objective, logs, (half,), "L-BFGS-B", jac=True, options=options).x

    logs = np.array([best(0), best(1)])
    halves = np.array([penalties_at(each) for each in logs])
    loss = held_out(halves[0], 1)[0] + held_out(halves[1], 0)[0]
    return Penalties(halves, loss, dict(zip(names, logs.T, strict=True)))


def _factor(gram: Floats, penalties: Floats) -> tuple[Floats, bool]:
    system = gram + penalties if penalties.ndim == 2 else gram.copy()
    diagonal = np.einsum("ii->i", system)
    diagonal += _FLOOR * gram.diagonal().max() + 1e-300 + (penalties if penalties.ndim == 1 else 0)
    return cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)


@dataclass(frozen=True)
class Whitening:
    """Removes from each row the part of its group's mean that makes a random effect white."""

    group: Ints
    means: sparse.csr_array

    @classmethod
    def of(cls, residuals: Floats, labels: Ints | Floats, most: float = 0.93) -> Whitening:
        """The groups' share of the variance is estimated from (row, output) `residuals`."""
        _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        sums = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
        total = (residuals**2).sum()
        pairs = (sizes * (sizes - 1)).sum()
        shared = ((sums @ residuals) ** 2).sum() - total
        share = np.clip(shared / pairs * len(group) / total, 0, 0.99) if pairs and total else 0.0
        strength = np.minimum(1 - np.sqrt((1 - share) / (1 - share + sizes * share)), most)
        return cls(group, sparse.diags_array(strength / sizes) @ sums)

    def __call__(self, values: Floats) -> Floats:
        self.in_place(whitened := values.copy())
        return whitened

    def in_place(self, values: Floats) -> None:
        """A few rows at a time, so that a large table needs no copy."""
        means = self.means @ values
        for start in range(0, len(values), _CACHED_ROWS):
            values[start : start + _CACHED_ROWS] -= means[self.group[start : start + _CACHED_ROWS]]
