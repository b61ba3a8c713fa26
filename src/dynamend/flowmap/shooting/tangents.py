"""The derivatives of a stepper's paths along their starts and its parameters, by the chain rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.shooting.segments import FAR, Segments
from dynamend.flowmap.shooting.solver import Products
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.threads import in_threads

_BLOCK_VALUES = 400_000  # of the tangents that are held at once
_SHARED_WORK = 1_500_000  # values, from which on a thread pays
_MOST_GROWTH = 1e5  # of an error in the start; beyond it the derivatives say nothing about a real step


@dataclass(frozen=True)
class Linearisation:
    """About the `paths` (1 + step, segment, state). A tangent's columns are the start, r and the parameters.

    The paths are known, so each step's derivatives are found for many steps at once, and only chained in turn.
    """

    stepper: Observed
    segments: Segments
    paths: Floats
    scatter: Floats
    tail: float
    parameters: int

    @property
    def columns(self) -> int:
        return len(self.scatter) + 1 + self.parameters

    def products(self) -> Products:
        rows, count, states = self.paths.shape
        values = count * states * self.columns
        batches = max(-(-values // _BLOCK_VALUES), min(values * rows // _SHARED_WORK, 2))
        edges = np.linspace(0, count, min(batches + batches % 2 * (batches > 1), count) + 1).astype(int)
        shared, own = zip(
            *in_threads(self._products, map(slice, edges, edges[1:], strict=False)), strict=True
        )
        return Products(sum(shared[1:], shared[0]), np.concatenate(own))

    @np.errstate(all="ignore")
    def _products(self, batch: slice) -> Products:
        residuals = (self.paths[:, batch] - self.segments.measured[:, batch]) / self.scatter
        weights = np.nan_to_num((1 + (residuals / self.tail) ** 2) ** -0.5)
        residuals, (count, states) = np.nan_to_num(residuals), residuals.shape[1:]
        strayed = (np.abs(residuals) * (self.scatter / self.segments.data.spread)).max(axis=2) >= FAR / 3
        own = np.zeros((count * self.segments.free, states, self.columns))
        shared = np.zeros((self.columns - states,) * 2)
        for rows, block in self._tangents(batch, strayed):
            block *= (weights[rows] / self.scatter).swapaxes(0, 1)[..., None]
            block[..., states] = (residuals[rows] * weights[rows]).swapaxes(0, 1)
            flat = block.reshape(-1, self.columns)[:, states:]
            shared += flat.T @ flat
            if self.segments.free:
                by_segment = block.reshape(count, -1, self.columns)
                own += by_segment[..., :states].mT @ by_segment
        return Products(shared, own)

    def _tangents(self, batch: slice, strayed: Bools) -> Iterator[tuple[slice, Floats]]:
        """Blocks (segment, row, state, column) for the caller to overwrite. They restart where a path strays."""
        (rows, count), states, spread = strayed.shape, len(self.scatter), self.segments.data.spread
        largest = (_MOST_GROWTH if self.segments.free else 3 * FAR) * spread[:, None] / spread
        latest: Floats = np.tile(np.eye(states, self.columns), (count, 1, 1))
        if self.segments.free:
            yield slice(1), latest[:, None].copy()
        size = max(_BLOCK_VALUES // (count * states * max(self.columns, 20)), 1)
        any_strayed = np.count_nonzero(strayed, axis=1)
        for first, stop in pairwise([*range(1, rows, size), rows]):
            jacobians, sensitivities = self._derivatives(batch, first, stop)
            block = np.empty((count, stop - first, states, self.columns))
            for k, row in enumerate(range(first, stop)):
                latest = np.matmul(jacobians[k], latest, out=block[:, k])
                if sensitivities is not None:
                    latest[..., states + 1 :] += sensitivities[k]
                tame = np.abs(latest[..., :states]) < largest
                if any_strayed[row] or not tame.all():
                    latest[strayed[row] | ~tame.all(axis=(1, 2))] = 0
            latest = latest.copy() if stop < rows else latest
            yield slice(first, stop), block

    def _derivatives(self, batch: slice, first: int, stop: int) -> tuple[Floats, Floats | None]:
        """Of the steps to the rows from `first` to `stop`, as (row, segment, state, ...)."""

        def flat(values: Floats) -> Floats:
            return np.moveaxis(values, 2, 0).reshape(values.shape[2], values.shape[0] * values.shape[1]).T

        before, after = self.paths[first - 1 : stop - 1, batch], self.paths[first:stop, batch]
        drive = Drive(*(flat(part[first - 1 : stop - 1, batch]) for part in self.segments.drive))
        along, own = self.stepper.derivatives(flat(before), flat(after), drive, self.parameters > 0)
        along = np.ascontiguousarray(along).reshape(*after.shape, -1)
        return along, None if own is None else own.reshape(*after.shape, own.shape[2])
