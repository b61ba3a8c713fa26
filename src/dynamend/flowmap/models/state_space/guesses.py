"""First guesses for a state-space model, and the stages that turn one into a fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.state_space.dynamics import (
    CUBE,
    HINGE,
    SQUARE,
    TANH,
    UNLIMITED,
    Dynamics,
    Response,
)
from dynamend.flowmap.models.state_space.record import Record
from dynamend.flowmap.models.state_space.shooting import LANE, Fit, amplification, every, refined
from dynamend.numerics.network import orthonormal

_PINNED = 1e6
_MOST_LAGS = 24
_MOST_AMPLIFICATION = 100


class Family(NamedTuple):
    """The kinds of unit, taken in turn; the states' limit; whether the units reach the outputs directly."""

    kinds: tuple[int, ...]
    limit: float = UNLIMITED
    bent_outputs: bool = True


FAMILIES = {
    "linear": Family(()),
    "polynomial": Family((CUBE, SQUARE)),
    "saturating": Family((HINGE,), limit=2.0, bent_outputs=False),
    "hinge": Family((HINGE,)),
    "tanh": Family((TANH,)),
}


class Shape(NamedTuple):
    family: str
    order: int
    units: int

    def __str__(self) -> str:
        return f"order {self.order}, " + (
            "linear" if self.family == "linear" else f"{self.units} {self.family} units"
        )


def linear_fit(record: Record, shape: Shape) -> Fit:
    """A subspace guess, refined on its free-running error and put in whitened states."""
    states = _predictive_states(record, shape.order)
    fit = _regressed(record, shape._replace(family="linear"), states, np.random.default_rng(0))
    fit = lengthened(fit, 4 * shape.order + 16, 8, growth=16)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(fit.states.T)))
    origin, axes = fit.states.mean(axis=0), (directions * np.sqrt(np.abs(variances) + 1e-6)).T
    return _in_basis(fit, origin, axes)


def from_linear(linear: Fit, shape: Shape, rng: np.random.Generator, staged: bool) -> Fit:
    """Units that start silent beside the linear model, turned at random since a limit acts along the axes."""
    turn = orthonormal(shape.order, shape.order, rng) if shape.order > 1 else np.ones((1, 1))
    turned = _in_basis(linear, np.zeros(shape.order), turn)
    dynamics, stiffness = _blank(linear.record, shape, float(linear.dynamics.rate[0, 0]), rng)
    dynamics.outer[: -shape.units] = turned.dynamics.outer[: -shape.units]
    fit = replace(turned, dynamics=dynamics, stiffness=stiffness, work=0.0)
    return lengthened(fit, min(64, linear.length) if staged else linear.length, 12, growth=16)


def from_windows(record: Record, shape: Shape, rng: np.random.Generator) -> Fit:
    """For motion that no linear model resembles: the states start as the shape of the outputs nearby."""
    reach = max(shape.order // record.outputs.shape[1], round(record.memory * rng.uniform(0.2, 0.5)), 1)
    rows = record.around(np.arange(len(record)), _thinned(np.arange(-reach, reach + 1)))
    states = _components(record.filled[rows].reshape(len(record), -1), shape.order)
    fit = _regressed(record, shape, states, rng)
    length = max(2 * shape.order + 2, record.memory // 2)
    fit = refined(replace(fit, errors=0.1 * fit.errors), length, 12)
    return lengthened(fit, length, 15, growth=2)


def widened(narrow: Fit, shape: Shape, rng: np.random.Generator) -> Fit:
    """A fit of the same family, with states or units added that nothing listens to yet."""
    order, units, rate = narrow.states.shape[1], narrow.dynamics.inner.shape[1], narrow.dynamics.rate.item()
    blank, stiffness = _blank(narrow.record, shape, rate, rng)
    added, width = shape.order - order, len(blank.inner)
    dynamics = replace(narrow.dynamics.padded(order, added, shape.units), kinds=blank.kinds)
    dynamics.inner[:, units:] = blank.inner[:, units:]
    # Each new state follows a random mix of the others and the inputs, at its own pace.
    new, pace = slice(order, shape.order), np.minimum(rng.uniform(0.5, 2, added), 0.9 / rate)
    dynamics.outer[: width - 1, new] = rng.normal(size=(width - 1, added)) * pace / width**0.5
    dynamics.outer[new, new] = -np.diag(pace)
    states = np.pad(narrow.states, ((0, 0), (0, added)))
    fit = replace(narrow, dynamics=dynamics, stiffness=stiffness, states=states, work=0.0)
    return lengthened(fit, narrow.length, 12, growth=2)


def moved(fit: Fit, record: Record) -> Fit:
    """The fit on another record, whose states are guessed from the readings nearby."""
    reach = max(record.memory, fit.states.shape[1])

    def surroundings(of: Record) -> Floats:
        rows = of.around(np.arange(len(of)), _thinned(np.arange(-reach, reach + 1)))
        return np.column_stack(
            [np.hstack([of.filled, of.inputs])[rows].reshape(len(of), -1), np.ones(len(of))]
        )

    states = surroundings(record) @ _ridge(surroundings(fit.record), fit.states, 1e-6)
    length = max(2 * states.shape[1] + 2, fit.length // 4) if fit.chaotic else 64
    there = replace(fit, record=record, states=states, starts=every(record, length), work=0.0)
    if fit.chaotic:
        return lengthened(there, length, 6, growth=2)
    return refined(there, LANE, 8)


def polished(fit: Fit, rounds: int) -> Fit:
    """Each round sets the weight decay anew, from the error that is left."""
    for _ in range(rounds):
        before, fit = np.mean(fit.errors**2), refined(fit, fit.length, 15)
        if np.mean(fit.errors**2) > 0.99 * before:
            break
    return fit


def lengthened(fit: Fit, length: int, iterations: int, growth: int) -> Fit:
    """Refine on ever longer segments, until they span the runs or chaos forbids it."""
    while True:
        fit = refined(fit, length, iterations)
        if not fit.chaotic or np.mean(fit.errors**2) > 1:
            return fit
        longer = (min(length * factor, LANE) for factor in sorted({growth, 2}, reverse=True))
        length = next((n for n in longer if amplification(fit, n) < _MOST_AMPLIFICATION), 0)
        if not length:
            return fit


def _in_basis(fit: Fit, origin: Floats, axes: Floats) -> Fit:
    states = (fit.states - origin) @ np.linalg.inv(axes)
    return replace(fit, dynamics=fit.dynamics.in_basis(origin, axes), states=states)


def _blank(record: Record, shape: Shape, rate: float, rng: np.random.Generator) -> tuple[Dynamics, Floats]:
    """Random units that nothing listens to yet, and the stiffness of every weight."""
    family, width = FAMILIES[shape.family], shape.order + record.inputs.shape[1] + 1
    kinds = np.zeros((4, shape.units))
    inner = rng.normal(size=(width, shape.units))
    inner[:-1] /= np.sqrt(width - 1)
    if family.kinds:
        kinds[np.resize(family.kinds, shape.units), np.arange(shape.units)] = 1
    if CUBE in family.kinds:
        inner[:-1] *= 0.5
        inner[-1] = 0
    outer = np.zeros((width + shape.units, shape.order + record.outputs.shape[1]))
    stiffness = np.ones_like(outer)
    if not family.bent_outputs:
        stiffness[width:, shape.order :] = stiffness[shape.order : width - 1, shape.order :] = _PINNED
    dynamics = Dynamics(
        inner * kinds.any(), outer, kinds, np.full((1, 1), rate), np.full((1, 1), family.limit)
    )
    return dynamics, np.concatenate([np.ones(inner.size), stiffness.ravel()])


def _regressed(record: Record, shape: Shape, states: Floats, rng: np.random.Generator) -> Fit:
    """The model that best makes single steps between the given states, with its inner weights left random."""
    inside = (record.age > 0) & (record.rows_left > 1)
    rows = np.flatnonzero(inside if inside.sum() > len(record) / 4 else record.rows_left > 0)
    steps = states[rows + 1] - states[rows]
    rate = float(np.clip(np.sqrt(np.median(np.mean(steps**2, axis=0))), 1e-3, 1))
    dynamics, stiffness = _blank(record, shape, rate, rng)
    features = Response(dynamics, states, record.inputs).features
    outer = _ridge(features[rows], np.hstack([steps / rate, record.filled[rows]]), 1e-5)
    errors = (features @ outer)[:, shape.order :] - record.filled
    return Fit(record, replace(dynamics, outer=outer), stiffness, states, errors, every(record, 2))


def _predictive_states(record: Record, order: int) -> Floats:
    """The directions of the past that best predict the future outputs, given the future inputs."""
    reach = max(order + 1, min(max(record.memory, 10), record.run_length // 4))
    rows, ahead = np.arange(len(record)), _thinned(np.arange(reach))
    before, after = record.around(rows, -1 - ahead), record.around(rows, ahead)
    past = np.hstack(
        [record.filled[before].reshape(len(rows), -1), record.inputs[before].reshape(len(rows), -1)]
    )
    known = np.hstack([past, record.inputs[after].reshape(len(rows), -1), np.ones((len(rows), 1))])
    whole = np.minimum(record.age, record.rows_left) >= reach
    whole |= whole.sum() < known.shape[1]
    weights = _ridge(known[whole], record.filled[after[whole]].reshape(whole.sum(), -1), 1e-6)
    return _components(past @ weights[: past.shape[1]], order)


def _thinned(offsets: Ints) -> Ints:
    return offsets[:: -(-len(offsets) // _MOST_LAGS)]


def _components(columns: Floats, count: int) -> Floats:
    """The leading principal components at unit variance; zeros where there are too few."""
    left = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)[0][:, :count]
    return np.pad(left, ((0, 0), (0, count - left.shape[1]))) * np.sqrt(len(left))


def _ridge(features: Floats, targets: Floats, penalty: float) -> Floats:
    normal = features.T @ features + penalty * len(features) * np.eye(features.shape[1])
    return np.linalg.solve(normal, features.T @ targets)
