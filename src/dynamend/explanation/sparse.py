"""Choosing a few of many terms: PySINDy proposes equations of every length, and held-out fit picks one."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.explanation.result import Law
from dynamend.io.extras import needed
from dynamend.numerics.pod import triangle

type Terms = tuple[int, ...]

FOLDS = 5
_TEST_FOLD = 2
_MOST_TERMS = 12
_PRICE = 0.3  # of a term, in log mean square: it must cut the held-out misfit by 14%
_RIDGES = (1e-12, 1e-5)  # the larger keeps terms that nearly cancel each other from looking important
_SHORT, _EXACT = 4, 0.01  # an equation with so few terms, so far below the precision, ends the search
_DEPENDENT = 1e-9
_HIGHER_ORDER_GAIN = 0.3


class Library(NamedTuple):
    """Each term's value in each sample. `families` list terms that are searched together, the plainest first."""

    columns: Mapping[str, Floats]
    families: Sequence[Sequence[str]]


def folds_of(groups: Ints) -> Ints:
    """Samples of one group stay together, and so do neighbouring groups, in two stretches a fold."""
    ranks = np.unique(groups, return_inverse=True)[1]
    count = int(ranks.max()) + 1
    return ranks * min(2 * FOLDS, count) // count % FOLDS


def sparse_law(
    variable: str, left: str, target: Floats, library: Library, folds: Ints, precision: float, known: str = ""
) -> Law:
    """Detail finer than `precision`, a share of the target, earns no term. The `known` term is there for free."""
    names, size = list(library.columns), np.linalg.norm(target) or 1.0
    rest = target - library.columns[known] if known else target
    table = np.column_stack([*library.columns.values(), rest])
    norms = np.r_[np.linalg.norm(table[:, :-1], axis=0).clip(1e-300), size]
    # Triangular factors stand in for the samples: they give the same fits and misfits.
    parts = [triangle(table[folds == fold] / norms) for fold in range(FOLDS)]
    test, choosing = parts[_TEST_FOLD], parts[:_TEST_FOLD] + parts[_TEST_FOLD + 1 :]
    families = [[names.index(name) for name in family] for family in library.families]
    seen = np.sum((target[folds != _TEST_FOLD] / size) ** 2) + 1e-300
    search = _Search(choosing, families, precision**2 * seen)
    chosen = list(search.best())

    missed = _squares(test, chosen, _fit(np.vstack(choosing), chosen))
    whole = np.sum((target[folds == _TEST_FOLD] / size) ** 2)
    terms = {known: 1.0} if known else {}
    for column, value in zip(chosen, _fit(np.vstack(parts), chosen), strict=True):
        terms[names[column]] = terms.get(names[column], 0) + float(value * size / norms[column])
    explained = float(1 - missed / whole) if whole else float(missed == 0)
    replaceable = tuple(names[column] for column in search.replaceable(tuple(chosen)))
    return Law(
        variable, left, terms, explained, replaceable, float(np.sqrt(search.left(tuple(chosen)) / seen))
    )


def lower_order_unless_poor(first: Law, second: Law) -> Law:
    """Any smooth signal roughly obeys some second-order law, so that one has to be far better."""
    return second if second.choosing_misfit < _HIGHER_ORDER_GAIN * first.choosing_misfit else first


class _Search:
    """`parts` are the triangular factors of the folds, with the target last. Equations are tuples of columns."""

    def __init__(self, parts: list[Floats], families: list[list[int]], floor: float) -> None:
        self.parts, self.floor, self.factor = parts, floor, triangle(np.vstack(parts))
        self.others = [triangle(np.vstack(parts[:k] + parts[k + 1 :])) for k in range(len(parts))]
        self.families = [_independent(self.factor, family) for family in families]
        self.usable = sorted({column for family in self.families for column in family})
        self.cost = cache(self._cost)

    def best(self) -> Terms:
        best: Terms = ()
        for family in self.families:
            if len(best) <= _SHORT and self.left(best) < _EXACT * self.floor:
                break
            best = min([best, *_proposals(self.factor, family)], key=self.cost)
        return self._polished(best, self.usable)

    def replaceable(self, terms: Terms) -> list[int]:
        """The terms without which an equation of no greater length fits about as well."""
        found = []
        for term in terms:
            rest, usable = (tuple(k for k in some if k != term) for some in (terms, self.usable))
            rival = self._polished(rest, usable)
            if len(rival) <= len(terms) and self.cost(rival) < self.cost(terms) + _PRICE:
                found.append(term)
        return found

    def _polished(self, terms: Terms, usable: Sequence[int]) -> Terms:
        while self.cost(better := min(_neighbours(self.factor, terms, usable), key=self.cost)) < self.cost(
            terms
        ):
            terms = better
        return terms

    def left(self, terms: Terms) -> float:
        """The cross-validated sum of squares."""
        pairs, used = zip(self.parts, self.others, strict=True), list(terms)
        return sum(_squares(out, used, _fit(rest, used)) for out, rest in pairs)

    def _cost(self, terms: Terms) -> float:
        # Terms are listed plainest first, which settles ties.
        return float(np.log(self.left(terms) + self.floor + 1e-300)) + _PRICE * len(terms) + 1e-5 * sum(terms)


def _proposals(factor: Floats, family: list[int]) -> Iterator[Terms]:
    """The last steps of stepwise sparse regression, which drops the weakest term until one is left."""
    optimiser = needed("pysindy", "explain").SSR
    if len(family) < 2 or not factor[:, -1].any():
        return
    for ridge in _RIDGES:
        search = optimiser(alpha=ridge, max_iter=len(family) - 1, kappa=0, unbias=False)
        for coefficients in search.fit(factor[:, family], factor[:, -1]).history_[-_MOST_TERMS:]:
            yield tuple(sorted(family[k] for k in np.flatnonzero(coefficients)))


def _neighbours(factor: Floats, terms: Terms, usable: Sequence[int]) -> Iterator[Terms]:
    """With a term fewer, with the most useful one added, or both: elimination may keep a look-alike."""
    for kept in [terms, *(terms[:k] + terms[k + 1 :] for k in range(len(terms)))]:
        yield kept
        if len(kept) < _MOST_TERMS and (free := [column for column in usable if column not in kept]):
            basis = np.linalg.qr(factor[:, list(kept)])[0]
            new = factor[:, free] - basis @ (basis.T @ factor[:, free])
            worth = np.abs(factor[:, -1] @ new) / (np.linalg.norm(new, axis=0) + _DEPENDENT**0.5)
            yield tuple(sorted([*kept, free[int(worth.argmax())]]))


def _independent(factor: Floats, family: list[int]) -> list[int]:
    """Without the terms that earlier ones already add up to."""
    kept: list[int] = []
    basis = np.empty((len(factor), 0))
    for column in family:
        new = factor[:, column]
        for _ in range(2):  # once leaves rounding errors
            new = new - basis @ (basis.T @ new)
        if (length := np.linalg.norm(new)) > _DEPENDENT:
            kept, basis = [*kept, column], np.c_[basis, new / length]
    return kept


def _fit(factor: Floats, terms: list[int]) -> Floats:
    return np.linalg.lstsq(factor[:, terms], factor[:, -1])[0]


def _squares(factor: Floats, terms: list[int], coefficients: Floats) -> float:
    return float(np.sum((factor[:, terms] @ coefficients - factor[:, -1]) ** 2))
