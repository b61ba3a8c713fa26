"""From a sparse law to its stepper: the integrator, better coefficients, and the filter's levels of noise."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.ode.field_fitting import INTEGRATORS
from dynamend.flowmap.models.ode.sparse_field import SparseField
from dynamend.flowmap.models.ode.sparse_law import SparseLaw
from dynamend.flowmap.pairs import Pairs, stepper_for, with_error_levels, with_likeliest_process_noise

_PAIRS = 400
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
    best = with_error_levels(best, data)
    return with_likeliest_process_noise(best, data) if best.noise.any() else best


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
