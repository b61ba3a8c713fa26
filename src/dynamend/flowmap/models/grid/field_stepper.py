"""A field's step as a chain of learned terms, alone or after a solver, started by an ensemble Kalman filter."""

from dataclasses import field, replace
from typing import Any, Protocol

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.assimilation.ensemble_filter import EnsembleFilter
from dynamend.flowmap.assimilation.noise import noise_of_histories
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.limiter import Limited
from dynamend.flowmap.models.grid.transitions import Transitions
from dynamend.flowmap.models.hybrid.mended import Mended
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.store.schema import storable

_BLOCK_VALUES = 6000  # more would leave the cache
_HISTORY_FLOPS, _HISTORY_ROWS = 1e8, (12, 30)
_LIVELIEST = 10  # times the usual increment


class Term(Protocol):
    def __call__(self, states: Any, solved: Any, drive: Drive) -> Any:
        """What to add to `solved`, the step from `states` as far as it is known."""

    @property
    def flops(self) -> float: ...


@storable("field stepper")
class FieldStepper(Stepper):
    """Each of the `terms` corrects the step so far. `pace` is the usual size of a step's increment.

    A step's error grows as the `exponent` of its increment's size. Unless the record was `noisy`, a
    complete frame is taken as it is.
    """

    terms: tuple[Any, ...]
    kalman: EnsembleFilter
    noisy: bool
    pace: Floats
    bounds: Floats
    exponent: float = field(default=1.0, kw_only=True)

    @property
    def noise(self) -> Floats:
        return self.kalman.noise * self.noisy

    @property
    def process_noise(self) -> Floats:
        return self.kalman.model_error

    def term(self, states: Any, solved: Any, drive: Drive) -> Any:
        size = max(_BLOCK_VALUES // states.shape[1], 1)
        if isinstance(states, np.ndarray) and len(states) > size:
            blocks = (slice(first, first + size) for first in range(0, len(states), size))
            return np.concatenate(
                [self.term(states[b], solved[b], Drive(*(part[b] for part in drive))) for b in blocks]
            )
        stepped = solved
        for term in self.terms:
            stepped = stepped + term(states, stepped, drive)
        if np.isfinite(self.bounds).any():
            stepped = states.__array_namespace__().clip(stepped, *self.bounds)
        return stepped - solved

    def step(self, hidden: Any, drive: Drive) -> Any:
        return hidden + self.term(hidden, hidden, drive)

    def with_term(self, term: Term, channels: Channels, data: Transitions) -> FieldStepper:
        """A correction is `Limited` to what it does in `data`."""
        corrects = self.terms or isinstance(self, Mended)
        return replace(self, terms=(*self.terms, Limited.of(term, channels, data) if corrects else term))

    def advance(self, drift: Any, hidden: Any, drive: Drive) -> tuple[Any, Any]:
        """A member drifts with the cell's increment and the frame's, so spread grows with the field's activity."""
        stepped = self.step(hidden, drive)
        if drift is not None:
            squares = ((stepped - hidden) / self.pace) ** 2
            overall = np.minimum(squares.mean(axis=1, keepdims=True) + 1e-24, _LIVELIEST**2)
            activity = np.sqrt((squares + overall) / 2) * overall ** ((self.exponent - 1) / 2)
            stepped = stepped + drift * drive.dt * activity
        return stepped, stepped

    def init(self, history: History) -> Floats:
        return np.asarray(self.init_members(history, 0)[0])

    def init_members(self, history: History, members: int) -> Floats:
        """The filter's mean, and then its members in opposite pairs about it."""
        times, states, inputs = history = history.last(self.history_rows)
        found = np.repeat(states[:, -1, :, None], self.kalman.climate.shape[1], axis=2)
        usual = np.hypot(self.noise, self.process_noise)
        noise = noise_of_histories(self.step, history, self.kalman.groups, usual)
        noisier = noise.any(axis=1)
        doubted = ~noisier & (self.noisy | np.isnan(states[:, -1]).any(axis=1))
        for runs in (np.flatnonzero(doubted), *np.flatnonzero(noisier)[:, None]):
            if len(runs):
                own = np.fmax(noise[runs[0]], self.kalman.noise)
                kalman = replace(self.kalman, noise=own)
                found[runs] = kalman.ensemble(self.step, History(times[runs], states[runs], inputs[runs]))
        mean, pairs = np.moveaxis(found, 2, 0).mean(axis=0), -(-members // 2)
        mean = np.where((doubted | noisier)[:, None], mean, states[:, -1])
        offsets = np.moveaxis(found, 2, 0) - mean
        if pairs > len(offsets):
            offsets = (
                np.tensordot(np.random.default_rng(0).normal(size=(pairs, len(offsets))), offsets, 1)
                / len(offsets) ** 0.5
            )
        starts = np.concatenate([mean[None], mean + offsets[:pairs], mean - offsets[:pairs]])
        return np.asarray(np.clip(starts[: 1 + members], *self.bounds))

    @property
    def history_rows(self) -> int:
        return int(np.clip(_HISTORY_FLOPS / (self.term_flops + 1), *_HISTORY_ROWS))

    @property
    def term_flops(self) -> float:
        return float(sum(term.flops for term in self.terms))

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 0, self.term_flops


@storable("mended field")
class MendedField(FieldStepper, Mended):
    solver: Solver

    step = Mended.step
    arithmetic = Mended.arithmetic
