"""The drift and the diffusion of a random process, by the Kramers-Moyal expansion.

They are the rates at which the mean and the covariance of the paths from one state begin to change. One step is
too long to show that, so both are followed for a few steps and differentiated at the start.
"""

from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.explanation.motion import Motion, replayed_course
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.models.stochastic.random_map import RandomMap
from dynamend.flowmap.paths import independent
from dynamend.flowmap.stepper import Drive, History

_SAMPLES, _STEPS = 3000, 1000
_FOURTH_ORDER, _THIRD_ORDER = np.array([48, -36, 16, -3]) / 12, np.array([18, -9, 2, 0]) / 6
_TOO_COARSE = 0.5  # how much the mean's second step may differ from its first
_STANDARD_ERRORS = 7  # as the search's precision; a term then needs about four


class Estimate(NamedTuple):
    """`values` at the samples, and the size of an `error` that the data cannot rule out."""

    values: Floats
    error: Floats


class Diffusion(NamedTuple):
    """At the samples of the `motion`: the `drift` (sample, state) and the diffusion `matrix` (sample, state, state).

    If the motion is discrete, they are the next state's mean and covariance. `earlier` are the states before.
    """

    motion: Motion
    drift: Estimate
    matrix: Estimate
    earlier: list[Floats]


def diffusion_of(flow: FlowMap, model: RandomMap) -> Diffusion:
    hidden, inputs, group = _samples(flow, model)
    drive, past = Drive(inputs, inputs, None, None), np.split(hidden, model.lags, axis=1)
    states, *earlier = (
        model.variables.natural(past[0] - sum(past[1 : lag + 1])) for lag in range(model.lags)
    )
    means, covariances = _moments(model, hidden, drive, len(_FOURTH_ORDER) if model.lags == 1 else 1)
    scatter = np.sqrt(model.reading_covariance(hidden, drive).diagonal(axis1=1, axis2=2))
    scatter = scatter * np.where(model.variables.relative, states, 1)
    chance = _STANDARD_ERRORS / np.sqrt(model.rows)
    drift = Estimate(means[0], chance * scatter)
    matrix = Estimate(covariances[0], chance * np.sqrt(2) * scatter[:, None] * scatter[..., None])
    discrete = model.lags > 1 or not _smooth((means - states) / flow.extent.spread)
    if not discrete:
        drift = _rate(means - states, drift.error, flow.schema.dt)
        matrix = _rate(covariances, matrix.error, flow.schema.dt)
    motion = Motion(states, inputs, np.zeros(len(group)), group, drift.values, discrete=discrete)
    return Diffusion(motion, drift, matrix, earlier)


def _smooth(changes: Floats) -> bool:
    return bool(
        np.linalg.norm(changes[1] - 2 * changes[0]) <= _TOO_COARSE * np.linalg.norm(changes[0]) + 1e-9
    )


def _rate(changes: Floats, error: Floats, dt: float) -> Estimate:
    """From the `changes` after each step. The difference's own error adds to that of one step."""
    fine, rough = (np.tensordot(weights, changes, 1) for weights in (_FOURTH_ORDER, _THIRD_ORDER))
    return Estimate(fine / dt, np.hypot(error, 2 * (fine - rough)) / dt)


def _samples(flow: FlowMap, model: RandomMap) -> tuple[Floats, Floats, Ints]:
    """Hidden states along noisy paths from the stored starts, within the data's range; their inputs and paths."""
    course, rng = replayed_course(flow, _STEPS), np.random.default_rng(0)
    path = [model.init(History(*flow.starts))]
    for before, after in zip(course.inputs.swapaxes(0, 1), course.inputs.swapaxes(0, 1)[1:], strict=False):
        path.append(
            model.draw(path[-1], Drive(before, after, None, None), independent(rng, len(after), 1))[0]
        )
    hidden, inputs = np.hstack(path).reshape(-1, path[0].shape[1]), np.concatenate(course.inputs)
    variables = model.variables.joined(hidden, Drive(inputs, inputs, None, None))[:, : hidden.shape[1]]
    low, high = (side[: hidden.shape[1]] for side in (model.variables.low, model.variables.high))
    rows = np.flatnonzero(((variables >= low) & (variables <= high)).all(axis=1))
    rows = rows[:: 1 + len(rows) // _SAMPLES]
    return hidden[rows], inputs[rows], np.arange(len(rows)) * 10 // max(len(rows), 1)


def _moments(model: RandomMap, hidden: Floats, drive: Drive, steps: int) -> tuple[Floats, Floats]:
    """The mean and covariance after each step, in the data's units, by the cubature rule of a normal law."""
    mean, covariance = model.transition(hidden, drive).mean, _process_covariance(model, hidden, drive)
    found = [_in_own_units(model, mean, covariance)]
    for _ in range(steps - 1):
        sizes, axes = np.linalg.eigh(covariance)
        offsets = (axes * np.sqrt(mean.shape[1] * sizes.clip(0))[:, None]).transpose(2, 0, 1)
        points = [*mean + offsets, *mean - offsets]
        moved = np.array([model.transition(point, drive).mean for point in points])
        mean = moved.mean(axis=0)
        covariance = np.einsum("pbi,pbj->bij", moved - mean, moved - mean) / len(points)
        covariance += np.mean([_process_covariance(model, point, drive) for point in points], axis=0)
        found.append(_in_own_units(model, mean, covariance))
    means, covariances = map(np.array, zip(*found, strict=True))
    return means, covariances


def _process_covariance(model: RandomMap, hidden: Floats, drive: Drive) -> Floats:
    """Q = S - R - F P Fᵀ, where P = R - R S⁻¹ R is the filter's own uncertainty."""
    total, measured = model.reading_covariance(hidden, drive), np.diag(model.noise**2)
    if not measured.any() or model.lags > 1:
        return total
    slopes = model.slopes(hidden, drive)
    return np.asarray(
        total - measured - slopes.mT @ (measured - measured @ np.linalg.pinv(total) @ measured) @ slopes
    )


def _in_own_units(model: RandomMap, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The moments of a normal law whose relative states are lognormal."""
    relative = model.variables.relative
    mean = model.variables.natural(mean + relative * covariance.diagonal(axis1=1, axis2=2) / 2)
    factors = np.where(relative, mean, 1)
    covariance = np.expm1(covariance, where=np.outer(relative, relative), out=covariance.copy())
    return mean, covariance * factors[:, None] * factors[..., None]
