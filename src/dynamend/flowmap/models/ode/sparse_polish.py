"""From a sparse law to its stepper: the integrator, better coefficients, and the filter's levels of noise."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.ode.field_fitting import INTEGRATORS
from dynamend.flowmap.models.ode.sparse_field import SparseField
from dynamend.flowmap.models.ode.sparse_law import SparseLaw
from dynamend.flowmap.pairs import Pairs, stepper_for, with_error_levels
from dynamend.flowmap.stepper import HISTORY_ROWS, History

_PAIRS, _STRETCHES = 400, 6
_EXACT = 1e-10  # of the states' spread
_CLEAR_GAIN = 0.8  # of the miss; fitting noise never gains so much


def polished(law: SparseLaw, data: Trajectories) -> SparseField:
    """With the cheapest integrator whose error is below the coefficients', about miss · √(terms / rows)."""
    pairs, (first, *finer) = Pairs.of(data, _PAIRS), INTEGRATORS
    begun = stepper_for(SparseField, law, data, order=first[0], substeps=first[1])
    ramps = (1.0, 0.0) if data.schema.driven else (1.0,)
    best, miss = min((_corrected(replace(begun, ramp=ramp), pairs) for ramp in ramps), key=lambda fit: fit[1])
    for order, substeps in finer:
        stepper = replace(best, order=order, substeps=substeps)
        gap = _size(pairs.misses(stepper) - pairs.misses(best), data)
        if not gap > max(miss * np.sqrt(len(law.coefficients) / len(data)), _EXACT):
            break
        best, miss = _corrected(stepper, pairs)
    return _with_tuned_filter(with_error_levels(best, data), data)


def _corrected(stepper: SparseField, pairs: Pairs) -> tuple[SparseField, float]:
    """Defect correction, while it clearly gains; and the miss that is left.

    A step misses by about Δt · terms · (the coefficients' error), so each state is a regression of its own.
    """
    middle = stepper.variables((pairs.before + pairs.after) / 2, pairs.drive, 0.5)
    terms = stepper.law.terms(middle) * (stepper.law.coefficients != 0)[..., None] * pairs.drive.dt.T
    inverse, misses = np.linalg.pinv(terms.transpose(1, 2, 0)), pairs.misses(stepper)
    while True:
        change = np.matvec(inverse, np.nan_to_num(misses.T)).T * (stepper.law.coefficients != 0)
        trial = stepper.with_parameters(stepper.law.coefficients - change)
        left = pairs.misses(trial)
        if not _size(left, pairs.data) < _CLEAR_GAIN * _size(misses, pairs.data):
            return stepper, _size(misses, pairs.data)
        stepper, misses = trial, left


def _size(misses: Floats, data: Trajectories) -> float:
    return float(np.median(np.sqrt(np.mean((misses / data.spread) ** 2, axis=1))))


def _with_tuned_filter(stepper: SparseField, data: Trajectories) -> SparseField:
    """Less process noise, while the filter predicts better. Single steps mistake amplified noise for it."""
    if not stepper.noise.any():
        return stepper
    length = min(HISTORY_ROWS, data.rows_left.max() + 1)
    firsts = np.flatnonzero(data.rows_left >= length - 1)
    rows = firsts[np.linspace(0, len(firsts) - 1, _STRETCHES).astype(int), None] + np.arange(length)
    history = History(data.times[rows], data.states[rows], data.inputs[rows])

    def innovation(trial: SparseField) -> float:
        predicted = np.stack([predicted for predicted, _ in trial.filtered(history)], axis=1)
        return float(np.nanmean(((predicted - history.states)[:, length // 2 :] / data.spread) ** 2))

    least = innovation(stepper)
    while (
        size := innovation(trial := replace(stepper, process_noise=stepper.process_noise / 2))
    ) < 0.999 * least:
        stepper, least = trial, size
    return stepper
