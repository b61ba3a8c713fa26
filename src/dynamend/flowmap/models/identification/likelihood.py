"""The likelihood of a path with its states integrated out (Laplace's approximation): noise levels and errors."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.identification.chain import Chain
from dynamend.flowmap.models.identification.path import Path, with_named
from dynamend.flowmap.models.identification.uncertainty import Directions, with_errors
from dynamend.flowmap.models.ode.vector_field import VectorField

_PROBE_VALUES, _PROBES = 100_000, (4, 32)
_BLOCKS = 30
_NUDGE = 1e-3  # of an unknown's size


def deviance(path: Path) -> float:
    """-2 log likelihood = cost + log det(normal matrix) + Σ log(variance), less a constant."""
    counts = path.point.readings.present.sum(axis=1)
    return path.cost + path.chain.log_determinant + 2 * float((counts * np.log(path.levels)).sum())


def likelier_levels(path: Path) -> Floats:
    """MacKay's update: each kind of residual's sum of squares over its degrees of freedom.

    Those are the squares that a fit leaves of unit white noise.
    """
    present = path.point.readings.present
    probes = _probes(present.shape) * present[..., None]
    squares = (path.chain.fitted(np.concatenate([path.residuals, probes], axis=3))[1] ** 2).sum(axis=1)
    freedom = squares[..., 1:].mean(axis=2)
    freedom *= max(1 - len(path.point.unknown.values) / freedom.sum(), 0.1)
    return path.levels * np.sqrt((squares[..., 0] + 1e-12) / (freedom + 1e-12))


@lru_cache(maxsize=1)
def _probes(shape: tuple[int, ...]) -> Floats:
    count = int(np.clip(_PROBE_VALUES // np.prod(shape), *_PROBES))
    return np.random.default_rng(0).choice([-1.0, 1.0], (*shape, count))


def tilt(path: Path) -> Floats:
    """The gradient of the log determinant along the unknowns.

    Without it, a noisy process is fitted with whatever dynamics make its steps smallest, which is a bias.
    """
    point, chain = path.point, path.chain
    if not len(point.unknown.values):
        return point.unknown.values
    follow, left = chain.fitted(path.columns(point.sensitivity))
    values, sizes, _, high = point.unknown
    gradient = np.zeros(len(values))
    for k, nudge in enumerate(np.where(values + _NUDGE * sizes <= high, _NUDGE, -_NUDGE)):
        moved = point.moved(nudge * np.eye(len(values))[k], nudge * follow[..., k])
        gradient[k] = (Chain(chain.weights, moved.slopes).log_determinant - chain.log_determinant) / nudge
    directions = Directions.of(left.reshape(-1, len(values)))
    firm = directions.vectors[~directions.weak]
    return firm.T @ firm @ gradient


def reduced(path: Path, further: Floats | None = None) -> Floats:
    """The residuals and their derivatives along the unknowns and any `further` ones, once the states have followed.

    A hidden state's process noise follows too, or it would seem to fix that state's unit.
    """
    point = path.point
    sensitivity = (
        point.sensitivity if further is None else np.concatenate([point.sensitivity, further], axis=2)
    )
    hidden = point.stepper.law.prior.hidden
    units = path.columns(point.misses[1, ..., None] * np.eye(len(point.stepper.spread))[:, hidden])
    left = path.chain.fitted(np.concatenate([units, path.residuals, path.columns(sensitivity)], axis=3))[1]
    units, flat = np.split(left.reshape(-1, left.shape[3]), [len(hidden)], axis=1)
    if len(hidden):
        flat[:, 1:] -= units @ np.linalg.lstsq(units, flat[:, 1:], rcond=1e-3)[0]
    return flat.reshape(*left.shape[:3], -1)


def with_standard_errors(path: Path) -> VectorField:
    """The larger of the likelihood's error and the jackknife's on blocks of rows.

    The second holds also if the noise varies in size, or is correlated from row to row.
    """
    stepper = path.point.stepper
    if not (count := len(path.point.unknown.values)):
        return stepper
    table = reduced(Path(replace(path.point, central=True), path.levels))
    directions = Directions.of(table[..., 1:].reshape(-1, count))
    whitening = directions.vectors[directions.resolved].T / directions.strengths[directions.resolved]
    shifts = [_left_out(block, whitening) for block in np.array_split(table, _BLOCKS, axis=1)]
    variances = np.maximum((whitening**2).sum(axis=1), np.square(shifts).sum(axis=0))
    others = ["the remainder"] * len(stepper.law.parameters)
    return with_named(stepper, with_errors(stepper.law.prior.parameters, directions, variances, others))


def _left_out(block: Floats, whitening: Floats) -> Floats:
    """How far the unknowns would move without this block of a `reduced` table."""
    flat = block.reshape(-1, block.shape[3])
    own = flat[:, 1:] @ whitening
    rest = (1 + 1 / _BLOCKS) * np.eye(own.shape[1]) - own.T @ own
    return np.asarray(whitening @ np.linalg.solve(rest, own.T @ flat[:, 0]))
