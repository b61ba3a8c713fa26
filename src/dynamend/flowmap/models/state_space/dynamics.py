"""A linear state-space model with one layer of non-linear units in feedback."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.store.schema import storable

SQUARE, CUBE, TANH, HINGE = range(4)
UNLIMITED = 1e3  # states have a spread near 1


@storable("state-space dynamics")
class Dynamics:
    """With v = (state, inputs, 1) and f = (v, units(v @ inner)):

        next state = soft_clip(state + rate * f @ outer[:, :order], limit)
        outputs = f @ outer[:, order:]

    `kinds` (4, unit) is 1 where a unit is of that kind; being data, all kinds share one compilation. `rate`
    is a typical step of the state, which keeps the weights near 1 however fine the sampling. Every array may
    have a leading axis of members.
    """

    inner: Any
    outer: Any
    kinds: Any
    rate: Any
    limit: Any

    @cached_property
    def used_kinds(self) -> list[Any]:
        """The rows of `kinds`, or None for one that is known to be unused. Squares and cubes go together."""
        rows = [self.kinds[..., kind : kind + 1, :] for kind in range(4)]
        if not isinstance(self.kinds, np.ndarray):
            return rows
        used = [rows[SQUARE].any() or rows[CUBE].any()] * 2 + [rows[TANH].any(), rows[HINGE].any()]
        return [row if needed else None for row, needed in zip(rows, used, strict=True)]

    @property
    def arrays(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def weights(self) -> Floats:
        return np.concatenate([self.inner.ravel(), self.outer.ravel()])

    def with_weights(self, weights: Any) -> Dynamics:
        inner, outer = weights[: self.inner.size], weights[self.inner.size :]
        return replace(self, inner=inner.reshape(self.inner.shape), outer=outer.reshape(self.outer.shape))

    def padded(self, order: int, added: int, units: int) -> Dynamics:
        """The same model, with `added` states after its `order`, which die at once, and `units` in all."""
        more = units - self.inner.shape[1]
        inner = np.insert(np.pad(self.inner, ((0, 0), (0, more))), [order] * added, 0, axis=0)
        outer = np.insert(np.pad(self.outer, ((0, more), (0, 0))), [order] * added, 0, axis=0)
        outer = np.insert(outer, [order] * added, 0, axis=1)
        new = np.arange(order, order + added)
        outer[new, new] = -1 / self.rate.item()
        return replace(self, inner=inner, outer=outer, kinds=np.pad(self.kinds, ((0, 0), (0, more))))

    def in_basis(self, origin: Floats, axes: Floats) -> Dynamics:
        """The same model for new states, where old = origin + new @ axes. The limit is not carried along."""
        order, width = len(axes), len(self.inner)
        change = np.eye(width)
        change[:order, :order], change[-1, :order] = axes, origin
        outer = np.vstack([change @ self.outer[:width], self.outer[width:]])
        outer[:, :order] = outer[:, :order] @ np.linalg.inv(axes)
        return replace(self, inner=change @ self.inner, outer=outer)


class Response:
    """A model at some states and inputs. Slopes to the state are shaped (..., batch, response, order)."""

    def __init__(self, model: Dynamics, state: Any, inputs: Any) -> None:
        self.model, self.state, self.order = model, state, state.shape[-1]
        self.xp = xp = state.__array_namespace__()
        inputs = xp.broadcast_to(inputs, (*state.shape[:-1], inputs.shape[-1]))
        linear = _joined(state, inputs, xp.ones_like(state[..., :1]))
        z, (square, cube, tanh, hinge) = _times(linear, model.inner), model.used_kinds
        self._z, self._bent, self._root = z, None if tanh is None else xp.tanh(z), None
        terms = [] if square is None else [z * z * (square + cube * z)]
        terms += [] if tanh is None else [tanh * self._bent]
        if hinge is not None:
            self._root = xp.sqrt(z * z + 0.25)
            terms.append(hinge * (z + self._root) / 2)
        self.features = _joined(linear, sum(terms[1:], terms[0]) if terms else 0 * z)
        self._response = _times(self.features, model.outer)
        self.outputs = self._response[..., self.order :]

    @property
    def after(self) -> Any:
        return self._limited()[0]

    def unit_slopes(self) -> Any:
        z, (square, cube, tanh, hinge) = self._z, self.model.used_kinds
        terms = [] if square is None else [z * (2 * square + 3 * cube * z)]
        terms += [] if self._bent is None else [tanh * (1 - self._bent * self._bent)]
        terms += [] if self._root is None else [hinge / 2 * (1 + z / self._root)]
        return sum(terms[1:], terms[0]) if terms else 0 * z

    def output_slopes(self) -> Any:
        return self._slopes(slice(self.order, None))

    def step_slopes(self) -> tuple[Any, Any, Any]:
        """The next state, its slopes, and the share of a change that the limit lets through."""
        after, (above, below), (high, low) = self._limited()
        passed = (above / high - below / low) / 2
        slopes = self._slopes(slice(self.order)) * self.model.rate[..., None] + np.eye(self.order)
        return after, slopes * passed[..., None], passed

    def _limited(self) -> tuple[Any, Any, Any]:
        moved = self.state + self.model.rate * self._response[..., : self.order]
        sides = moved + self.model.limit, moved - self.model.limit
        high, low = (self.xp.sqrt(side**2 + 0.03) for side in sides)
        return (high - low) / 2, sides, (high, low)

    def _slopes(self, responses: slice) -> Any:
        inner, outer = self.model.inner, self.model.outer[..., responses]
        through = outer[..., inner.shape[-2] :, :, None] * inner[..., : self.order, :].mT[..., None, :]
        slopes = _times(self.unit_slopes(), through.reshape(*through.shape[:-2], -1))
        return slopes.reshape(*slopes.shape[:-1], -1, self.order) + outer[..., None, : self.order, :].mT


def _times(rows: Any, matrix: Any) -> Any:
    """`rows @ matrix` in column order, so that NumPy's inner loops run along the batch."""
    return (matrix.mT @ rows.mT).mT


def _joined(*columns: Any) -> Any:
    return columns[0].__array_namespace__().concatenate([part.mT for part in columns], axis=-2).mT


def stacked(members: list[Dynamics]) -> Dynamics:
    return Dynamics(*map(np.stack, zip(*(member.arrays for member in members), strict=True)))
