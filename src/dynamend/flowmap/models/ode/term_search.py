"""Adding periodic forces, corners and steps to a fitted equation, one at a time, while each clearly helps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.forces import evident_forces
from dynamend.flowmap.models.ode.sparsity import PRICE, score
from dynamend.flowmap.models.ode.terms import Term, possible_bends
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.shooting.shot import Shot
from dynamend.numerics.basis import monomials

_MOST_TERMS = 4
_ROWS = 8000


def with_terms(
    shot: Shot[VectorField], view: fitting.FieldData, rival: Shot[VectorField]
) -> Shot[VectorField]:
    """Rates from differences suggest each term, and shooting decides whether it stays.

    Each term gains less than the one before, so the search ends once those left could not reach the `rival`.
    """
    # With little noise to hide it, a true term removes much of the misfit.
    share = 0.7 if view.by_pairs else 0.99
    for left in reversed(range(_MOST_TERMS)):
        trials = (
            _fitted(shot, term, view) for term in _suggested(shot.stepper.law, *_rates(shot, view), view)
        )
        for trial in trials:
            if fitting.misfit(trial) < share * fitting.misfit(shot) and score(trial) < score(
                shot
            ) - 2 * PRICE * _variance_inflation(trial):
                break
        else:
            break
        gain, shot = _variance(shot) - _variance(trial), trial
        if (
            fitting.is_exact(shot)
            or fitting.is_noise(shot)
            or _variance(shot) - left * gain > _variance(rival)
        ):
            break
    return shot


def _variance_inflation(shot: Shot[VectorField]) -> float:
    """(1 + ρ) / (1 - ρ): so many correlated residuals say only as much as one independent one."""
    likeness = float(np.clip(fitting.correlation(shot), 0, 0.99)) if shot.segments.free else 0
    return (1 + likeness) / (1 - likeness)


def _variance(shot: Shot[VectorField]) -> float:
    return float(((shot.scatter / shot.segments.data.spread) ** 2).sum())


def _fitted(shot: Shot[VectorField], term: Term, view: fitting.FieldData) -> Shot[VectorField]:
    stepper = replace(shot.stepper, law=shot.stepper.law.with_term(term))
    return fitting.converged(replace(shot, stepper=stepper), 6 if view.by_pairs else 3, most=fitting.ROUGH)


def _rates(shot: Shot[VectorField], view: fitting.FieldData) -> tuple[Floats, Floats]:
    """Variables, and the rates there that the equation misses."""
    stepper, (first, *_) = shot.stepper, shot.segments.drives
    if view.pace.coarse:
        with np.errstate(all="ignore"):
            middle = stepper.step(shot.starts, first._replace(dt=first.dt / 2))
        variables, missed = stepper.variables(middle, first, 0.5), shot.residuals[1] / (first.dt + 1e-300)
    else:
        variables, rates = view.differences(_ROWS, stepper.ramp)
        missed = rates - stepper.law(variables)
    known = np.isfinite(variables.sum(axis=1) + missed.sum(axis=1))
    return variables[known], missed[known]


def _suggested(law: Equation, variables: Floats, missed: Floats, view: fitting.FieldData) -> list[Term]:
    """The force, the bend and the bend with a factor that would explain most of what the present terms cannot."""
    regression = law.regression
    present = np.hstack(
        [monomials(regression.coordinates(variables), regression.degree), law.extras(variables)]
    )
    if len(present) < 2 * present.shape[1] + 10:
        return []
    basis = np.linalg.qr(present)[0]
    missed = missed - basis @ (basis.T @ missed)
    missed = missed / (np.sqrt((missed**2).mean(axis=0)) + 1e-300)

    def gains(terms: list) -> Floats:
        columns = np.hstack([term(variables) for term in terms])
        squares = (columns**2).sum(axis=0)
        new = np.maximum(squares - ((basis.T @ columns) ** 2).sum(axis=0), 1e-9 * squares + 1e-300)
        return (
            ((missed.T @ columns) ** 2 / new).reshape(missed.shape[1], len(terms), -1).sum(axis=2).max(axis=0)
        )

    def likeliest(groups: Iterable[list]) -> tuple[float, Term | None]:
        found = [pair for terms in groups if terms for pair in zip(gains(terms), terms, strict=True)]
        return max(found, key=lambda pair: pair[0], default=(0, None))

    angles = np.flatnonzero(view.data.schema.periods)
    plain = [k for k in range(variables.shape[1] - 1) if k not in angles]
    # Where the polynomial lacks products, a bend with a factor would only imitate one.
    factors = plain if regression.degree > 1 else []
    found = [
        likeliest([evident_forces(variables, missed, basis, view.train)]),
        likeliest(possible_bends(variables, k) for k in plain),
        likeliest(possible_bends(variables, k, factor) for k in plain for factor in factors),
    ]
    ranked = sorted(found, key=lambda pair: -pair[0])
    return [term for gain, term in ranked if term and gain > max(1.3 * PRICE, ranked[0][0] / 2)]
