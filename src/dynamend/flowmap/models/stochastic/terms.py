"""The terms that a drift or a noise level is made of, and choosing among them by the extended BIC."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.flowmap.models.polynomial.least_squares import highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.numerics.basis import exponents, monomials
from dynamend.numerics.pruning import worth_keeping
from dynamend.store.schema import storable

_MOST_MONOMIALS, _HIGHEST_DEGREE, _MOST_STEPS, _STEPS_EACH = 70, 7, 36, 12
_ROWS_A_TERM = 10
_AIC = 2.0  # the price of a linear term, in χ²: it seldom does harm
_RIDGE = 1e-9


@storable("random terms")
class Terms:
    """Monomials up to `degree`; then logarithms, sines and cosines of some variables; then smooth steps.

    A step is tanh((v - place) / width), where v is one of the `stepped` variables. The first
    variables are so many `states`.
    """

    coordinates: Coordinates
    states: int
    degree: int
    logged: Ints
    sines: Ints
    cosines: Ints
    stepped: Ints
    places: Floats
    widths: Floats

    @classmethod
    def over(cls, variables: Floats, periods: Floats) -> Terms:
        """All that so many rows afford. `periods` are the states', which come first."""
        coordinates, room = Coordinates.spanning(variables, periods), len(variables) // _ROWS_A_TERM
        degree = highest_degree(len(coordinates), min(_MOST_MONOMIALS, room), _HIGHEST_DEGREE)
        plain = coordinates.plain[np.ptp(variables[:, coordinates.plain], axis=0) > 0]
        states = plain[plain < len(periods)]
        turning = states[np.ptp(variables[:, states], axis=0) > 2 * np.pi]
        each = min(min(_MOST_STEPS, room) // max(len(states), 1), _STEPS_EACH)
        edges = np.quantile(variables[:, states], np.linspace(0, 1, 2 * each + 1), axis=0)
        widths = np.maximum(np.diff(edges[::2], axis=0), 1e-2 * variables[:, states].std(axis=0))
        logged = plain[variables[:, plain].min(axis=0) > 0]
        steps = np.tile(states, each), edges[1::2].ravel(), widths.ravel()
        return cls(coordinates, len(periods), degree, logged, turning, turning, *steps)

    def __call__(self, held: Any, free: Any) -> Any:
        """(row, term). `held` are the variables `free`, kept within the range of the data."""
        xp, parts = held.__array_namespace__(), [monomials(self.coordinates(held), self.degree).T]
        plain = (xp.log, held, self.logged), (xp.sin, free, self.sines), (xp.cos, free, self.cosines)
        parts += [function(values.T[columns]) for function, values, columns in plain if len(columns)]
        if len(self.stepped):
            parts.append(xp.tanh((held.T[self.stepped] - self.places[:, None]) / self.widths[:, None]))
        return (xp.concatenate(parts) if len(parts) > 1 else parts[0]).T

    @cached_property
    def _powers(self) -> Ints:
        return exponents(len(self.coordinates), self.degree)

    def only(self, used: Bools) -> tuple[Terms, Bools]:
        """The fewest terms that include the `used` ones, and which those are."""
        sizes = [len(self._powers), len(self.logged), len(self.sines), len(self.cosines)]
        powers, logged, sines, cosines, steps = np.split(used, np.cumsum(sizes))
        degrees = self._powers.sum(axis=1)
        degree = int(degrees[powers].max(initial=1))
        fewer = replace(
            self,
            degree=degree,
            logged=self.logged[logged],
            sines=self.sines[sines],
            cosines=self.cosines[cosines],
            stepped=self.stepped[steps],
            places=self.places[steps],
            widths=self.widths[steps],
        )
        return fewer, np.r_[degrees <= degree, used[len(degrees) :]]

    def chosen(self, table: Floats, target: Floats, linear_price: float | None = _AIC) -> Bools:
        """The columns of `table` that minimise χ² + Σ (log rows + 2 log terms of that kind).

        A monomial brings its divisors along, so that the choice does not depend on the variables' origin. A
        random walk seems to depend on its level by chance (Dickey and Fuller, 1979), so that costs log rows more.
        """
        rows, count = table.shape
        sizes = np.linalg.norm(table, axis=0) + 1e-300
        gram = table.T @ table / sizes / sizes[:, None] + _RIDGE * np.eye(count)
        products = target @ table / sizes
        left = target - table @ (np.linalg.solve(gram, products) / sizes)
        products /= np.sqrt(left @ left / max(rows - count, 1)) + 1e-7 * np.abs(target).max() + 1e-300
        degrees = np.pad(self._powers.sum(axis=1), (0, count - len(self._powers)), constant_values=-1)
        price = np.log(rows) + 2 * np.log((degrees == degrees[:, None]).sum(axis=0))
        price = np.where(degrees == 1, linear_price or price, price) * (degrees != 0)

        def among(offered: Bools) -> Bools:
            normal, kept = gram[np.ix_(offered, offered)], np.zeros(count, bool)
            best = np.linalg.solve(normal, products[offered])
            kept[offered] = worth_keeping(normal, best, price[offered])[0]
            return kept | self._implied(kept)

        def cost(kept: Bools) -> float:
            explained = products[kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], products[kept])
            return float(np.where(self._implied(kept), _AIC, price) @ kept - explained)

        ladder = [among((degrees >= 0) & (degrees <= top)) for top in range(1, self.degree + 1)]
        polynomial = min(ladder, key=cost)
        others = [among(some | (degrees < 0)) for some in (polynomial, degrees <= 1)]
        best, walk = min([polynomial, *others], key=cost), among((degrees >= 0) & ~self._reads_level(count))
        return best if cost(best) + np.log(rows) < cost(walk) else walk

    def _reads_level(self, count: int) -> Bools:
        """For each of `count` terms, whether it reads a state and not just changes and inputs."""
        columns = np.r_[self.coordinates.plain, np.tile(self.coordinates.waves, 2)]
        reads = self._powers[:, columns < self.states].any(axis=1)
        return np.pad(reads, (0, count - len(reads)), constant_values=True)

    @cached_property
    def _divides(self) -> Bools:
        """(monomial, monomial): whether the first is a proper divisor of the second."""
        return (self._powers[:, None] <= self._powers).all(axis=2) & ~np.eye(len(self._powers), dtype=bool)

    def _implied(self, kept: Bools) -> Bools:
        count = len(self._powers)
        return np.pad(self._divides[:, kept[:count]].any(axis=1), (0, len(kept) - count))
