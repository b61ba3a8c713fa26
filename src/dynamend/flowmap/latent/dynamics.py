"""A linear state-space model with one layer of non-linear units in feedback."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.storable import storable

SQUARE, CUBE, TANH, HINGE = range(4)
UNLIMITED = 1e3  # states have a spread near 1


@storable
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

    def respond(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        """The next state and the present outputs, from (..., batch, width) arrays of NumPy or JAX."""
        xp, order = state.__array_namespace__(), state.shape[-1]
        response = self.features(state, inputs) @ self.outer
        moved = state + self.rate * response[..., :order]
        clipped = (xp.sqrt((moved + self.limit) ** 2 + 0.03) - xp.sqrt((moved - self.limit) ** 2 + 0.03)) / 2
        return clipped, response[..., order:]

    def features(self, state: Any, inputs: Any) -> Any:
        xp = state.__array_namespace__()
        inputs = xp.broadcast_to(inputs, (*state.shape[:-1], inputs.shape[-1]))
        linear = xp.concatenate([state, inputs, xp.ones_like(state[..., :1])], axis=-1)
        z = linear @ self.inner
        square, cube, tanh, hinge = (self.kinds[..., kind : kind + 1, :] for kind in range(4))
        units = z * z * (square + cube * z) + tanh * xp.tanh(z) + hinge * (z + xp.sqrt(z * z + 0.25)) / 2
        return xp.concatenate([linear, units], axis=-1)

    @property
    def arrays(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def weights(self) -> Floats:
        return np.concatenate([self.inner.ravel(), self.outer.ravel()])

    def with_weights(self, weights: Any) -> "Dynamics":
        inner, outer = weights[: self.inner.size], weights[self.inner.size :]
        return replace(self, inner=inner.reshape(self.inner.shape), outer=outer.reshape(self.outer.shape))

    def padded(self, order: int, added: int, units: int) -> "Dynamics":
        """The same model, with `added` states after its `order`, which die at once, and `units` in all."""
        more = units - self.inner.shape[1]
        inner = np.insert(np.pad(self.inner, ((0, 0), (0, more))), [order] * added, 0, axis=0)
        outer = np.insert(np.pad(self.outer, ((0, more), (0, 0))), [order] * added, 0, axis=0)
        outer = np.insert(outer, [order] * added, 0, axis=1)
        new = np.arange(order, order + added)
        outer[new, new] = -1 / self.rate.item()
        return replace(self, inner=inner, outer=outer, kinds=np.pad(self.kinds, ((0, 0), (0, more))))

    def in_basis(self, origin: Floats, axes: Floats) -> "Dynamics":
        """The same model for new states, where old = origin + new @ axes. The limit is not carried along."""
        order, width = len(axes), len(self.inner)
        change = np.eye(width)
        change[:order, :order], change[-1, :order] = axes, origin
        outer = np.vstack([change @ self.outer[:width], self.outer[width:]])
        outer[:, :order] = outer[:, :order] @ np.linalg.inv(axes)
        return replace(self, inner=change @ self.inner, outer=outer)


def stacked(members: list[Dynamics]) -> Dynamics:
    return Dynamics(*map(np.stack, zip(*(member.arrays for member in members), strict=True)))
