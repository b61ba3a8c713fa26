"""A vector field in which each state's rate is a few products of variables, among many."""

from dataclasses import replace
from functools import cached_property, reduce
from operator import mul
from typing import Any, ClassVar

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.store.schema import storable


def factor_values(coordinates: Coordinates, variables: Any) -> Any:
    """(factor, batch): 1, then the coordinates."""
    xp, values = variables.__array_namespace__(), coordinates(variables).T
    return xp.concatenate([xp.ones_like(values[:1]), values])


def factor_sources(coordinates: Coordinates) -> Ints:
    """The variable that each factor is a function of; -1 for the constant."""
    return np.r_[-1, coordinates.plain, coordinates.waves, coordinates.waves]


@storable("sparse law")
class SparseLaw:
    """f = Σ_term coefficient · Π_slot v[factor], where v is 1 and then the `coordinates` of the variables.

    Each state has terms of its own, so the cost grows in step with the states.
    """

    coordinates: Coordinates
    factors: Ints  # (slot, term, state)
    coefficients: Floats  # (term, state), with zeros to fill up
    reads_time: ClassVar[bool] = False

    def __call__(self, variables: Any) -> Any:
        terms = self.terms(variables)
        if isinstance(terms, np.ndarray):
            return np.einsum("tsb,ts->sb", terms, self.coefficients).T
        return (terms * self.coefficients[..., None]).sum(axis=0).T

    def terms(self, variables: Any) -> Any:
        """(term, state, batch)."""
        values = factor_values(self.coordinates, variables)
        product = values[self.factors[0].ravel()]
        for slot in self.factors[1:]:
            product *= values[slot.ravel()]
        return product.reshape(*self.coefficients.shape, -1)

    def with_parameters(self, values: Floats) -> SparseLaw:
        return replace(self, coefficients=values)

    @property
    def links(self) -> tuple[Ints, Ints]:
        """The pairs (i, j) of states in which the rate of i reads j."""
        return np.divmod(self._links[0], self.coefficients.shape[1])

    def link_slopes(self, variables: Floats) -> Floats:
        """∂f_i/∂x_j for each of the `links`, as (link, batch), by the product rule."""
        coordinates, values = self.coordinates, factor_values(self.coordinates, variables)
        plain, sines, cosines = np.split(
            values[1:], np.cumsum([len(coordinates.plain), len(coordinates.waves)])
        )
        speed = coordinates.wavenumbers[:, None]
        inner = np.vstack(
            [
                0 * values[:1],
                np.ones_like(plain) / coordinates.scale[:, None],
                speed * cosines,
                -speed * sines,
            ]
        )
        slots = [values[slot] for slot in self.factors]
        parts = [reduce(mul, slots[:k] + slots[k + 1 :], inner[slot]) for k, slot in enumerate(self.factors)]
        return self._links[1] @ np.reshape(parts, (-1, len(variables)))

    def slopes(self, variables: Floats) -> Floats:
        """The derivative along the states, as (batch, state, state)."""
        slopes = np.zeros((len(variables), *self.coefficients.shape[1:] * 2))
        slopes[:, *self.links] = self.link_slopes(variables).T
        return slopes

    @cached_property
    def _links(self) -> tuple[Ints, scipy.sparse.csr_array]:
        """Each link as i · states + j, and the matrix that sums the slopes of (slot, term, state) into it."""
        count, source = self.coefficients.shape[1], factor_sources(self.coordinates)[self.factors]
        used = np.nonzero((source >= 0) & (source < count) & (self.coefficients != 0))
        links, link = np.unique(used[2] * count + source[used], return_inverse=True)
        entries = self.coefficients[used[1:]], (link, np.ravel_multi_index(used, source.shape))
        return links, scipy.sparse.csr_array(entries, shape=(len(links), source.size))

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 10, 10 * self.factors.size
