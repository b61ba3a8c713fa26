"""A sparse quadratic vector field for many states, by orthogonal matching pursuit in the weak form.

x' = f(x) is tested against a smooth bump φ, as -∫ φ' x dt = ∫ φ f(x) dt. That needs no derivative of the data,
averages their noise, and is exact to high order by the trapezoid rule (Messenger and Bortz, 2021).
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.delay.ridge import window_ends
from dynamend.flowmap.models.ode.field_fitting import INTEGRATORS, Pace
from dynamend.flowmap.models.ode.sparse_quadratic import SparseQuadratic, factors
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.pairs import Pairs, stepper_for, with_error_levels
from dynamend.flowmap.task import Candidate, Task

_FEWEST_STATES, _MOST_VARIABLES = 8, 150  # `field` serves fewer
_FEWEST_WINDOWS, _MOST_WINDOWS = 100, 1500
_MOST_TERMS = 24  # a state
_SMOOTHNESS, _NARROWEST, _WIDEST = 6, 10, 40  # φ = (1 - s²)^6, over so many rows on each side
_FOUND = 1e-3  # of a step's change: no other family comes so close with so many states


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular and len(task.train.spread) >= _FEWEST_STATES and _fits_in(task.train)


def _fits_in(data: Trajectories) -> bool:
    return len(data.spread) + data.inputs.shape[1] <= _MOST_VARIABLES


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("sparse")
    if not _fits_in(task.train):
        raise InputError(
            f"--method sparse takes up to {_MOST_VARIABLES} states and inputs. Use --method network."
        )
    reach = int(np.clip(2 * Pace.of(task.train).steps, _NARROWEST, _WIDEST))
    if len(window_ends(task.train, 2 * reach, _FEWEST_WINDOWS)) == _FEWEST_WINDOWS:
        stepper, pairs = _fitted(reach, task.train), Pairs.of(task.train, 200)
        found = np.linalg.norm(pairs.misses(stepper), axis=0) <= _FOUND * np.linalg.norm(
            pairs.after - pairs.before, axis=0
        )
        name = f"sparse quadratic field of {np.count_nonzero(stepper.law.coefficients)} terms"
        yield Candidate(name, stepper, partial(_fitted, reach), final=bool(found.all()))


def _fitted(reach: int, data: Trajectories) -> VectorField:
    variables, count = np.hstack([data.states, data.inputs]), len(data.spread)
    varies = np.nanmax(variables, axis=0) > np.nanmin(variables, axis=0)
    usable = np.r_[0, 1 + np.flatnonzero(varies)]
    left, right = (usable[side] for side in np.triu_indices(len(usable)))
    centre, scale = np.nanmean(variables, axis=0), np.where(varies, np.nanstd(variables, axis=0), 1)

    rows = window_ends(data, 2 * reach, _MOST_WINDOWS)[:, None] + np.arange(1 - 2 * reach, 2)
    used, place = np.unique(rows, return_inverse=True)

    def integral(weights: Floats) -> scipy.sparse.csr_array:
        starts = np.arange(len(rows) + 1) * len(weights)
        return scipy.sparse.csr_array((np.tile(weights, len(rows)), place.ravel(), starts))

    along = np.linspace(-1, 1, 2 * reach + 1)
    bump = integral((1 - along**2) ** _SMOOTHNESS)
    fall = integral(2 * _SMOOTHNESS * along * (1 - along**2) ** (_SMOOTHNESS - 1) / (reach * data.schema.dt))
    values = factors(variables[used], centre, scale).T
    library = np.hstack([bump @ (values[:, [one]] * values[:, usable[usable >= one]]) for one in usable])
    # Windows that overlap share their noise.
    independent = min(len(rows), 3 * len(used) / reach)
    rates = fall @ (data.states[used] - centre[:count]) * varies[:count]
    terms, coefficients = _pursued(library, rates, independent)
    return _integrated(SparseQuadratic(centre, scale, left[terms], right[terms], coefficients), data)


def _pursued(library: Floats, targets: Floats, independent: float) -> tuple[Ints, Floats]:
    """Each target's terms and their coefficients, as (term, target) with zeros to fill up.

    It takes terms after the constant, and the extended BIC then prunes them.
    """
    sizes = np.linalg.norm(library - library.mean(axis=0), axis=0)
    sizes[0] = np.inf
    chosen = np.zeros((targets.shape[1], 1), int)
    residuals = targets - targets.mean(axis=0)
    for _ in range(min(_MOST_TERMS, len(sizes) - 1)):
        scores = np.abs(residuals.T @ library) / sizes
        np.put_along_axis(scores, chosen, -1, axis=1)
        chosen = np.column_stack([chosen, scores.argmax(axis=1)])
        for target, terms in enumerate(chosen):
            own = library[:, terms]
            residuals[:, target] = targets[:, target] - own @ np.linalg.lstsq(own, targets[:, target])[0]
    kept, coefficients = np.zeros_like(chosen.T), np.zeros(chosen.T.shape)
    price = np.expm1((np.log(independent) + 2 * np.log(len(sizes))) / independent)
    for target, terms in enumerate(chosen):
        while True:
            inverse = np.linalg.pinv(library[:, terms])
            values = inverse @ targets[:, target]
            left = ((targets[:, target] - library[:, terms] @ values) ** 2).sum()
            losses = (values**2 / (inverse**2).sum(axis=1))[1:]
            if not len(losses) or losses.min() > price * left:
                break
            terms = np.delete(terms, 1 + losses.argmin())
        kept[: len(terms), target], coefficients[: len(terms), target] = terms, values
    most = 1 + np.count_nonzero(kept, axis=0).max()
    return kept[:most], coefficients[:most]


def _integrated(law: SparseQuadratic, data: Trajectories) -> VectorField:
    """With the cheapest integrator that the next does not clearly improve on."""
    pairs, best, least = Pairs.of(data, 200), None, np.inf
    for order, substeps in INTEGRATORS:
        stepper = stepper_for(VectorField, law, data, order=order, substeps=substeps)
        miss = float(np.median(np.linalg.norm(pairs.misses(stepper) / data.spread, axis=1)))
        if best is not None and not miss < 0.8 * least:
            break
        best, least = stepper, miss
    assert best is not None
    return with_error_levels(best, data)
