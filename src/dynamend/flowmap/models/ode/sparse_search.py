"""Each state's few terms among all products of up to three factors, by iterated screening.

Sure independence screening (Fan and Lv, 2008) shortlists the products that correlate most with the residual,
stepwise regression chooses among them, and the two alternate. No table of all products is ever made.
"""

from collections.abc import Iterable
from itertools import combinations, combinations_with_replacement, compress
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.ode.sparse_law import SparseLaw, factor_sources, factor_values
from dynamend.flowmap.models.ode.weak_form import WeakForm
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.numerics.stepwise import stepwise

type Term = tuple[int, ...]  # factors in ascending order, without the constant

_DEGREE = 3
_MOST_TERMS, _GROWTH = 40, 12  # a state, and a round
_SHORTLIST, _SUSPECTS, _CLOSEST = 24, 4, 5
_DOUBT = 0.25  # of its price, for which a term is handed on
_SCREENED_ROWS = 2000
_RESOLVED = 1e-5  # of a sum of squares, in single precision


class Choice(NamedTuple):
    """A state's terms, and their extended BIC for each independent window."""

    terms: list[Term]
    criterion: float


class SparseSearch:
    def __init__(self, weak: WeakForm, coordinates: Coordinates, variables: Floats) -> None:
        self.weak, self.coordinates, self.sources = weak, coordinates, factor_sources(coordinates)
        self.values = np.ascontiguousarray(factor_values(coordinates, variables[weak.rows]))
        self.screened = slice(None, None, -(-len(weak.rows) // _SCREENED_ROWS))
        self.sample = self.values[:, self.screened].astype(np.float32)
        plain = self.sample[1 : 1 + len(coordinates.plain)]
        plain -= plain.mean(axis=1, keepdims=True)
        self.squares = self.sample**2
        sizes = np.abs(self.sample)
        self.magnitudes = (sizes - sizes.mean(axis=1, keepdims=True)) / (
            sizes.std(axis=1, keepdims=True) + 1e-30
        )

    def choice(self, state: int) -> Choice:
        """Rounds of screening and selection, until one gains nothing.

        While large terms are missing, true ones do not earn their price, so a round also hands on doubtful ones.
        """
        target, best, leads = self.weak.rates[:, state], Choice([], np.inf), list[Term]()
        while True:
            terms = self._shortlist(state, leads)
            columns, prices = self._columns(terms), self._prices(state, terms)
            start = np.arange(len(terms)) < len(leads)
            most = min(len(leads) + _GROWTH, _MOST_TERMS, int(self.weak.independent / 2))
            likely = stepwise(columns, target, _DOUBT * prices, start, most)[0]
            leads = list(compress(terms, likely))
            kept, criterion = stepwise(columns[:, likely], target, prices[likely], likely[likely], most)
            if not criterion < best.criterion - 1 / self.weak.independent:
                return best
            best = Choice(list(compress(leads, kept)), criterion)

    def law(self, choices: list[list[Term]]) -> SparseLaw:
        """The least-squares coefficients of each state's terms and of their divisors."""
        chosen = [[(), *self._with_divisors(terms)] for terms in choices]
        slots = max(len(term) for terms in chosen for term in terms) or 1
        factors = np.zeros((slots, max(map(len, chosen)), len(chosen)), int)
        coefficients = np.zeros(factors.shape[1:])
        for state, terms in enumerate(chosen):
            factors[:, : len(terms), state] = _padded(terms)[:slots]
            coefficients[: len(terms), state] = self._regression(state, terms)[0]
        return SparseLaw(self.coordinates, factors, coefficients)

    def _shortlist(self, state: int, terms: list[Term]) -> list[Term]:
        """The `terms`, then every product of the closest partners, then what screening finds."""
        own = np.flatnonzero(self.sources == state).tolist()
        _, sizes, residual = self._regression(state, [(), *terms])
        partners = list(dict.fromkeys([*own, *(f for k in np.argsort(-sizes[1:]) for f in terms[k])]))
        near: list[Term] = [
            product
            for degree in range(1, _DEGREE + 1)
            for product in combinations_with_replacement(sorted(partners[:_CLOSEST]), degree)
        ]
        pull = (self.weak.bump.T @ (residual / (np.linalg.norm(residual) + 1e-300)))[self.screened]
        pull = pull.astype(np.float32)
        # A product of two strangers correlates with neither, but its size does with theirs.
        suspects = np.argsort(-self.magnitudes[1:] @ np.abs(pull))[:_SUSPECTS] + 1
        others: list[Term] = [
            (factor,) for factor in dict.fromkeys([*partners[len(own) :], *suspects.tolist()])
        ]
        pairs: list[Term] = [(factor, factor) for factor in own]
        pairs += [term for term in terms if len(term) == 2]
        terms = self._with_divisors(terms)
        found = self._extended([(), *((factor,) for factor in own)], pull, [(), *terms])
        found += [term for stems in (others, pairs) if stems for term in self._extended(stems, pull, [()])]
        return list(dict.fromkeys([*terms, *near, *found]))

    def _extended(self, stems: list[Term], pull: Floats, known: list[Term]) -> list[Term]:
        """The best products g of a stem and any factor, by |r · ∫ φ g| / |g less its fit to the `known` terms|.

        The `pull` is the residual r spread over the rows, so that one matrix product scores them all. Without
        the fit, a partner that moves almost in step with a known one would look useless.
        """
        values = self.sample[_padded(stems)].prod(axis=0)
        basis = np.linalg.qr(self.sample[_padded(known)].prod(axis=0).T)[0].T
        tests = np.vstack([pull - basis @ pull @ basis, basis])
        products = (tests[:, None] * values).reshape(-1, len(pull)) @ self.sample[1:].T
        products, whole = products.reshape(len(tests), len(stems), -1), values**2 @ self.squares[1:].T
        new = np.maximum(whole - (products[1:] ** 2).sum(axis=0), _RESOLVED * whole + 1e-30)
        best = np.argsort(-(products[0] ** 2) / new, axis=None)[:_SHORTLIST]
        stem, factor = np.divmod(best, new.shape[1])
        return [
            tuple(sorted((*stems[k], f + 1))) for k, f in zip(stem.tolist(), factor.tolist(), strict=True)
        ]

    def _prices(self, state: int, terms: list[Term]) -> Floats:
        """The extended BIC (Chen and Chen, 2008): log n, and 2 log p for each choice among p other variables."""
        sources, count = self.sources.tolist(), self.weak.independent
        others = np.array([len({sources[factor] for factor in term} - {state}) for term in terms])
        degrees = np.array([len(term) for term in terms])
        return (np.log(count) + 2 * others * np.log(len(sources)) + 2 * (degrees - 1)) / count

    def _with_divisors(self, terms: Iterable[Term]) -> list[Term]:
        """With the terms that a shift of the variables' origin adds, so that the origin does not matter."""
        found, plain = dict.fromkeys(terms), len(self.coordinates.plain)
        for term in list(found):
            waves = tuple(factor for factor in term if factor > plain)
            rest = term[: len(term) - len(waves)]
            found |= {part + waves: None for size in range(len(rest)) for part in combinations(rest, size)}
        return [term for term in found if term]

    def _columns(self, terms: list[Term]) -> Floats:
        """∫ φ term dt, as (window, term)."""
        first, second, third = _padded(terms)
        products = self.values[first]
        for slot in (second, third):
            products[slot > 0] *= self.values[slot[slot > 0]]
        return self.weak.bump @ products.T

    def _regression(self, state: int, terms: list[Term]) -> tuple[Floats, Floats, Floats]:
        """The coefficients, the size of each term's part, and the residual."""
        columns, target = self._columns(terms), self.weak.rates[:, state]
        coefficients = np.linalg.lstsq(columns, target)[0]
        return coefficients, np.abs(coefficients) * columns.std(axis=0), target - columns @ coefficients


def _padded(terms: list[Term]) -> Ints:
    """(slot, term) factors, filled up with the constant."""
    return np.array([(*term, *[0] * (_DEGREE - len(term))) for term in terms]).T
