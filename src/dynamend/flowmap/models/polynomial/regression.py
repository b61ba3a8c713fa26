"""The function that maps and vector fields learn: a polynomial, perhaps plus a network, with derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.numerics.basis import differentiate, monomials, polynomial
from dynamend.numerics.network import Layers, forward
from dynamend.store.schema import storable


@storable("regression coordinates")
class Coordinates:
    """The `plain` columns of the variables, centred and scaled; then sines, then cosines, of the `waves`."""

    plain: Ints
    centre: Floats
    scale: Floats
    waves: Ints
    wavenumbers: Floats

    @classmethod
    def spanning(cls, variables: Floats, periods: Floats, guessed: Sequence[int] = ()) -> Coordinates:
        """Scale the data to about -1 to 1. A column that never changes says nothing and is left out.

        `periods` marks the angles among the first columns; the `guessed` columns may be radians.
        """
        low, high = np.nanmin(variables, axis=0), np.nanmax(variables, axis=0)
        angles = np.flatnonzero(periods)
        plain = np.setdiff1d(np.flatnonzero(high > low), angles)
        plain = plain if len(plain) or len(angles) else np.array([0])
        scale = np.where(high > low, (high - low) / 2, 1)
        wavenumbers = np.r_[2 * np.pi / periods[angles], np.ones(len(guessed))]
        return cls(
            plain, (low + high)[plain] / 2, scale[plain], np.r_[angles, guessed].astype(int), wavenumbers
        )

    def __len__(self) -> int:
        return len(self.plain) + 2 * len(self.waves)

    def __call__(self, variables: Any) -> Any:
        scaled = (variables[:, self._plain] - self.centre) / self.scale
        if not len(self.waves):
            return scaled
        xp, phases = variables.__array_namespace__(), variables[:, self.waves] * self.wavenumbers
        return xp.concatenate([scaled, xp.sin(phases), xp.cos(phases)], axis=1)

    @cached_property
    def _plain(self) -> Ints | slice:
        """A slice is faster, where it will do."""
        leading = len(self.plain) and self.plain[-1] == len(self.plain) - 1
        return slice(len(self.plain)) if leading else self.plain

    def chain(self, variables: Floats, slopes: Floats) -> Floats:
        """Slopes (batch, output, coordinate) as slopes along the variables."""
        plain, sines = len(self.plain), len(self) - len(self.waves)
        result = np.zeros((*slopes.shape[:2], variables.shape[1]), order="F")
        result[..., self._plain] = slopes[..., :plain] / self.scale
        if len(self.waves):
            phases = variables[:, None, self.waves] * self.wavenumbers
            along = slopes[..., plain:sines] * np.cos(phases) - slopes[..., sines:] * np.sin(phases)
            result[..., self.waves] += along * self.wavenumbers
        return result


@storable("polynomial regression")
class Regression:
    """`size * (monomials @ coefficients + network)`. Only the `active` coefficients are fitted."""

    coordinates: Coordinates
    degree: int
    coefficients: Floats  # (term, output)
    active: Bools
    size: Floats
    layers: Layers

    def __call__(self, variables: Any) -> Any:
        points = self.coordinates(variables)
        value = self._polynomial(points)
        return self.size * (value + forward(self.layers, points) if self.layers else value)

    @cached_property
    def _polynomial(self) -> Callable[[Any], Any]:
        return polynomial(self.coefficients, len(self.coordinates), self.degree)

    @property
    def arithmetic(self) -> tuple[float, float]:
        flops = (
            self.coefficients.size
            + 8 * len(self.coefficients)
            + sum(w.size + 12 * b.size for w, b in self.layers)
        )
        return 10 + self.degree * (len(self.coordinates) + 1) + 3 * len(self.layers), flops

    @cached_property
    def parameters(self) -> Floats:
        layers = (np.vstack([weights, bias]).ravel() for weights, bias in self.layers)
        return np.concatenate([self.coefficients[self.active], *layers])

    def with_parameters(self, values: Floats) -> Regression:
        coefficients, at, layers = np.zeros_like(self.coefficients), int(self.active.sum()), []
        coefficients[self.active] = values[:at]
        for weights, bias in self.layers:
            block = values[at : (at := at + weights.size + bias.size)].reshape(-1, len(bias))
            layers.append((block[:-1], block[-1]))
        return replace(self, coefficients=coefficients, layers=layers)

    def slopes(self, variables: Floats) -> Floats:
        """The derivative (batch, output, variable)."""
        points, outputs = self.coordinates(variables), len(self.size)
        slopes = (self._derivative @ monomials(points, self.degree - 1).T).reshape(-1, outputs, len(points)).T
        if self.layers:
            seed = np.broadcast_to(np.eye(outputs), (len(points), outputs, outputs))
            slopes = slopes + _times(self._backward(points, seed)[0][1], self.layers[0][0].T)
        return self.coordinates.chain(variables, slopes * self.size[:, None])

    def sensitivity(self, variables: Floats, seed: Floats) -> Floats:
        """`seed` (batch, row, output) times the derivative along the parameters."""
        points, seed = self.coordinates(variables), seed * self.size
        terms, outputs = np.nonzero(self.active)
        result, at = np.empty((*seed.shape[:2], len(self.parameters))), len(terms)
        np.multiply(seed[..., outputs], monomials(points, self.degree)[:, None, terms], out=result[..., :at])
        for below, pull in self._backward(points, seed):
            below = np.column_stack([below, np.ones(len(below))])
            block = result[..., at : (at := at + below.shape[1] * pull.shape[2])]
            np.einsum(
                "bi,brj->brij",
                below,
                pull,
                out=block.reshape(*seed.shape[:2], below.shape[1], -1, copy=False),
            )
        return result

    @cached_property
    def _derivative(self) -> Floats:
        """(variable × output, term)."""
        derivative = differentiate(self.coefficients, len(self.coordinates), self.degree)
        return derivative.T.reshape(-1, len(derivative))

    def _backward(self, points: Floats, seed: Floats) -> list[tuple[Floats, Floats]]:
        """For each layer, its input and the seed pulled back to its output before the activation."""
        below, pulls = [points], [seed]
        for weights, bias in self.layers[:-1]:
            below.append(np.tanh(below[-1] @ weights + bias))
        for (weights, _), active in zip(self.layers[:0:-1], below[:0:-1], strict=True):
            pulls.append(_times(pulls[-1], weights.T) * (1 - active**2)[:, None])
        return list(zip(below, pulls[::-1], strict=True)) if self.layers else []


def _times(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix` as one product, which NumPy would do row by row."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], -1)
