"""Bounding a correction wave by wave, so that in a long run it cannot outgrow the damping of the step before it."""

from typing import Any

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.transitions import Transitions
from dynamend.flowmap.stepper import Drive
from dynamend.store.schema import storable

_HEADROOM = 2
_BLOCK_VALUES, _MOST_BLOCKS = 6000, 50


@storable("limited term")
class Limited:
    """The amplitude of each mode of `term` stops at `limits` (variable, 1, mode)."""

    term: Any
    channels: Channels
    limits: Floats

    @classmethod
    def of(cls, term: Any, channels: Channels, data: Transitions) -> Limited:
        """At twice the largest that it or its neighbours reach in `data`. Where the step needed no
        correction, as for a conserved mean, it gets none.
        """
        lattice, count = (
            channels.lattice,
            -(-min(data.solved.size, data.stretches * _BLOCK_VALUES) // _BLOCK_VALUES),
        )
        blocks = np.array_split(np.arange(data.stretches), count)[:: 1 + count // _MOST_BLOCKS]

        def largest(rows: Floats) -> Floats:
            return np.asarray(np.abs(lattice.analysed(channels.increments(rows))).max(axis=1))

        parts = [data.take(block) for block in blocks]
        reached = np.max(
            [largest(term(part.states[:, 0], part.solved, part.drive(0))) for part in parts], axis=0
        )
        missed = np.max([largest(part.states[:, 1] - part.solved) for part in parts], axis=0)
        axes = tuple(range(1, 1 + len(lattice.shape)))
        around = scipy.ndimage.maximum_filter(reached.reshape(-1, *lattice.shape), 3, axes=axes)
        limits = np.minimum(around.reshape(missed.shape), _HEADROOM * missed)
        return cls(term, channels, _HEADROOM * limits[:, None])

    def __call__(self, states: Any, solved: Any, drive: Drive) -> Any:
        xp, channels, lattice = states.__array_namespace__(), self.channels, self.channels.lattice
        amplitudes = lattice.analysed(channels.increments(self.term(states, solved, drive)))
        return channels.rows(
            lattice.synthesised(xp.minimum(xp.maximum(amplitudes, -self.limits), self.limits))
        )

    def __str__(self) -> str:
        return str(self.term)

    @property
    def flops(self) -> float:
        return float(self.term.flops)
