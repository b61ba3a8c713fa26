"""An equation's unknowns and its states at every row, as one problem of least squares (weak-constraint 4D-Var).

cost = Σ ((state - reading) / noise)² + Σ ((next state - step(state)) / process noise)²
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.identification.chain import Chain
from dynamend.flowmap.models.identification.steps import bounded_step, descended, on_bounds
from dynamend.flowmap.models.identification.uncertainty import RESOLVED
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.pairs import drive_between
from dynamend.flowmap.parameters import Parameters
from dynamend.flowmap.stepper import Drive

_OUTLIER = 4  # times the noise; a reading further off counts less and less
_FORWARD, _CENTRAL = 1e-7, 1e-5  # nudges of finite differences


class Readings(NamedTuple):
    """`values` (row, state) of stacked runs. `drive` acts from each of the `links` to the row after it."""

    values: Floats
    links: Ints
    drive: Drive

    @classmethod
    def of(cls, data: Trajectories) -> Readings:
        links = np.flatnonzero(data.rows_left)
        return cls(data.states, links, drive_between(data, links, links + 1))

    @property
    def present(self) -> Bools:
        """(2, row, state): which residuals there are."""
        linked = np.zeros(self.values.shape, bool)
        linked[self.links] = True
        return np.stack([np.isfinite(self.values), linked])


class Unknown(NamedTuple):
    """The prior's free parameters, and then the remainder's."""

    values: Floats
    sizes: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, stepper: VectorField) -> Unknown:
        named, learned = stepper.law.prior.parameters, stepper.law.parameters
        free = np.full(len(learned), np.inf)
        return cls(
            np.r_[named.vector(), learned],
            np.r_[named.sizes, np.maximum(np.abs(learned), 1)],
            np.r_[named.vector("low"), -free],
            np.r_[named.vector("high"), free],
        )


def with_values(stepper: VectorField, values: Floats) -> VectorField:
    named, learned = np.split(values, [len(stepper.law.prior.parameters.free)])
    return with_named(stepper.with_parameters(learned), stepper.law.prior.parameters.with_vector(named))


def with_named(stepper: VectorField, parameters: Parameters) -> VectorField:
    return replace(stepper, law=replace(stepper.law, prior=stepper.law.prior.with_parameters(parameters)))


def stepped(stepper: VectorField, states: Floats, readings: Readings) -> Floats:
    """(row, state); 0 at the end of a run."""
    after = np.zeros_like(states)
    with np.errstate(all="ignore"):
        after[readings.links] = stepper.step(states[readings.links], readings.drive)
    return after


@dataclass(frozen=True, eq=False)
class Point:
    """A stepper and the (row, state) `states`, with its steps' derivatives by forward or `central` differences."""

    readings: Readings
    stepper: VectorField
    states: Floats
    central: bool = False

    @cached_property
    def unknown(self) -> Unknown:
        return Unknown.of(self.stepper)

    @cached_property
    def after(self) -> Floats:
        return stepped(self.stepper, self.states, self.readings)

    @cached_property
    def misses(self) -> Floats:
        misses = np.stack([self.states - self.readings.values, np.roll(self.states, -1, axis=0) - self.after])
        return np.where(self.readings.present, misses, 0)

    @cached_property
    def slopes(self) -> Floats:
        """(row, state, state)."""
        sizes = np.maximum(self.stepper.spread, 1e-2 * np.abs(self.states).max(axis=0))
        columns = []
        for size, unit in zip(sizes, np.eye(len(sizes)), strict=True):
            up, down = (
                stepped(self.stepper, self.states + nudge * size * unit, self.readings)
                if nudge
                else self.after
                for nudge in self._nudges
            )
            columns.append((up - down) / (size * np.ptp(self._nudges)))
        return np.nan_to_num(np.stack(columns, axis=2), posinf=0, neginf=0)

    @cached_property
    def sensitivity(self) -> Floats:
        """(row, state, unknown), for a change of each by its own size."""
        values, sizes, low, high = self.unknown
        found = np.empty((*self.states.shape, len(values)))
        for k, unit in enumerate(np.diag(sizes)):
            nudges = np.array(self._nudges) * (1 if values[k] + _CENTRAL * sizes[k] <= high[k] else -1)
            ends = np.clip(values + nudges[:, None] * unit, low, high)
            up, down = (
                stepped(with_values(self.stepper, end), self.states, self.readings) if nudge else self.after
                for nudge, end in zip(nudges, ends, strict=True)
            )
            found[..., k] = (up - down) * sizes[k] / (ends[0, k] - ends[1, k])
        return np.nan_to_num(found, posinf=0, neginf=0)

    @property
    def _nudges(self) -> tuple[float, float]:
        return (_CENTRAL, -_CENTRAL) if self.central else (_FORWARD, 0)

    def moved(self, change: Floats, states: Floats) -> Point:
        values, sizes, low, high = self.unknown
        values = on_bounds(values + change * sizes, sizes, low, high)
        return replace(self, stepper=with_values(self.stepper, values), states=self.states + states)


@dataclass(frozen=True, eq=False)
class Path:
    """`levels` (2, state) are the noise of a reading and that of a step."""

    point: Point
    levels: Floats

    def with_stepper(self, stepper: VectorField) -> Path:
        return Path(replace(self.point, stepper=stepper), self.levels)

    @cached_property
    def _squares(self) -> Floats:
        return (self.point.misses / self.levels[:, None]) ** 2

    @cached_property
    def cost(self) -> float:
        """Beyond c = `_OUTLIER`, a reading's r² gives way to c² (1 + log(r² / c²))."""
        (seen, tied), limit = self._squares, _OUTLIER**2
        return float((np.minimum(seen, limit) + limit * np.log(np.maximum(seen / limit, 1)) + tied).sum())

    @cached_property
    def chain(self) -> Chain:
        weights = self.point.readings.present / self.levels[:, None]
        weights[0] /= np.sqrt(np.maximum(self._squares[0] / _OUTLIER**2, 1))
        return Chain(weights, self.point.slopes)

    @property
    def residuals(self) -> Floats:
        """(2, row, state, 1)."""
        return (self.chain.weights * self.point.misses)[..., None]

    def columns(self, sensitivity: Floats) -> Floats:
        """The derivatives of the residuals along unknowns that change the steps by `sensitivity`."""
        return np.stack([np.zeros_like(sensitivity), -self.chain.weights[1, ..., None] * sensitivity])

    def improved(self, iterations: int, tilt: Floats | None = None, only_states: bool = False) -> Path:
        """By Levenberg-Marquardt. `tilt` is the gradient, along the unknowns, of a further term of the cost."""
        path, slope = self, 0 * self.point.unknown.sizes if tilt is None else tilt / self.point.unknown.sizes
        for _ in range(iterations):
            before, path = path, path._descended(slope, only_states)
            if abs(before.cost - path.cost) < 1:
                break
        return path

    def _descended(self, slope: Floats, only_states: bool) -> Path:
        def cost(path: Path) -> float:
            return path.cost + float(slope @ (path.point.unknown.values - self.point.unknown.values))

        def trial(damping: float) -> Path:
            return self._trial(damping, slope * self.point.unknown.sizes, only_states)

        return descended(cost, trial, self)

    @np.errstate(all="ignore")
    def _trial(self, damping: float, tilt: Floats, only_states: bool) -> Path:
        """The damping weighs a change of an unknown by its size, and a change of all states by their spread."""
        point, (values, sizes, low, high) = self.point, self.point.unknown
        damping += (damping - 1) * self.cost / 100
        chain = replace(self.chain, damping=damping / len(point.states) / point.stepper.spread**2)
        columns = self.columns(point.sensitivity if not only_states else np.zeros((*point.states.shape, 0)))
        follow, left = chain.fitted(np.concatenate([self.residuals, columns], axis=3))
        change = np.zeros(len(values))
        if columns.size:
            damped = np.sqrt(chain.damping)[:, None] * follow
            table = np.concatenate([*left, damped]).reshape(-1, 1 + len(values))
            ridge = np.hypot(np.sqrt(damping), RESOLVED * np.linalg.norm(table[:, 1:], axis=0).max())
            jacobian, residuals = np.vstack([table[:, 1:], ridge * np.eye(len(values))]), table[:, 0]
            change = bounded_step(
                jacobian,
                np.r_[residuals, tilt / (2 * ridge)],
                (low - values) / sizes,
                (high - values) / sizes,
            )
        moved = point.moved(change, follow @ np.r_[1, change][: follow.shape[2]])
        # Tight ties make a narrow, curved valley, so the states are brought back to its floor.
        again = chain.fitted((chain.weights * moved.misses)[..., None])[0][..., 0]
        trials = (Path(at, self.levels) for at in (moved, replace(moved, states=moved.states + again)))
        return min(trials, key=lambda path: np.nan_to_num(path.cost, nan=np.inf))
