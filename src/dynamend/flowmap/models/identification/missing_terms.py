"""A remainder of a few terms, fitted together with the named parameters, which would otherwise make up for it."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.identification.annealing import Fit, annealed
from dynamend.flowmap.models.identification.likelihood import deviance, reduced
from dynamend.flowmap.models.identification.path import Path, with_named
from dynamend.flowmap.models.identification.uncertainty import RESOLVED
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.equation_search import uncentred
from dynamend.flowmap.models.ode.sparsity import PRICE
from dynamend.flowmap.models.polynomial.least_squares import highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.numerics.basis import monomials, term_count
from dynamend.numerics.pruning import worth_keeping

_MOST_TERMS, _MOST_DEGREE = 6, 3
_TRIED_VALUES = 2e6  # residuals × terms on offer


def with_missing_terms(fit: Fit, periods: Floats) -> Fit:
    """Forward selection among monomials: the one of highest score joins, as long as the likelihood pays for it."""
    point, law = fit.path.point, fit.path.point.stepper.law
    variables = point.stepper.variables(point.states[point.readings.links], point.readings.drive, 0)
    coordinates, count = uncentred(Coordinates.spanning(variables[:, :-1], periods)), len(periods)
    degree = highest_degree(len(coordinates), _TRIED_VALUES / point.states.size / count, _MOST_DEGREE)
    empty = np.zeros((term_count(len(coordinates), degree), count))
    if empty.size * point.states.size > 4 * _TRIED_VALUES:
        return fit
    wide = replace(
        law.regression, coordinates=coordinates, degree=degree, coefficients=empty, active=empty != 0
    )
    fit = fit._replace(path=_with_law(fit.path, replace(law, regression=wide)))
    for _ in range(_MOST_TERMS):
        if fit.complete or (scores := _scores(fit.path)).max() < PRICE:
            break
        law = fit.path.point.stepper.law
        active = law.regression.active | (np.arange(scores.size) == scores.argmax()).reshape(empty.shape)
        larger = annealed(
            _with_law(fit.path, replace(law, regression=replace(law.regression, active=active)))
        )
        if deviance(larger.path) > deviance(fit.path) - PRICE:
            break
        fit = larger
    return _trimmed(pruned(fit))


def _trimmed(fit: Fit) -> Fit:
    """To the lowest degree that holds its terms."""
    law = fit.path.point.stepper.law
    old = law.regression
    counts = (term_count(len(old.coordinates), degree) for degree in range(1, old.degree + 1))
    degree, rows = next((degree, n) for degree, n in enumerate(counts, 1) if not old.active[n:].any())
    new = replace(old, degree=degree, coefficients=old.coefficients[:rows], active=old.active[:rows])
    return fit._replace(path=_with_law(fit.path, replace(law, regression=new)))


def _scores(path: Path) -> Floats:
    """Rao's score: the gain in χ² from each (monomial, state) alone, if all that is fitted follows."""
    point, (_, links, drive) = path.point, path.point.readings
    regression, known = point.stepper.law.regression, 1 + len(point.unknown.values)
    middle = point.stepper.variables((point.states[links] + point.states[links + 1]) / 2, drive, 0.5)
    effects = np.zeros((len(point.states), len(regression.active)))
    effects[links] = drive.dt * monomials(regression.coordinates(middle), regression.degree)
    table = reduced(path, np.kron(effects[:, None], np.diag(regression.size)))
    table = table.reshape(-1, table.shape[3])
    fitted, rest = table[:, 1:known], np.delete(table, np.s_[1:known], axis=1)
    left = rest - fitted @ np.linalg.lstsq(fitted, rest, rcond=RESOLVED)[0]
    squares = (left[:, 1:] ** 2).sum(axis=0) + RESOLVED * (rest[:, 1:] ** 2).sum(axis=0)
    return np.asarray((left[:, 0] @ left[:, 1:]) ** 2 / (squares + 1e-300) * ~regression.active.ravel())


def pruned(fit: Fit) -> Fit:
    """Without the terms that gain little, or that a named parameter can stand for."""
    point, law = fit.path.point, fit.path.point.stepper.law
    if not law.coefficient_count:
        return fit
    (values, sizes, low, high), named = point.unknown, law.prior.parameters
    first, jacobian = len(named.free), reduced(fit.path)[..., 1:].reshape(-1, len(values))
    price = np.zeros(len(values))
    price[first : first + law.coefficient_count] = PRICE
    kept, best, _ = worth_keeping(jacobian.T @ jacobian + np.eye(len(values)), values / sizes, price)
    if kept.all():
        return fit
    best = np.clip(best * sizes, low, high)
    stepper = replace(point.stepper, law=law.restricted(kept[first:], best[first:] * kept[first:]))
    return annealed(fit.path.with_stepper(with_named(stepper, named.with_vector(best[:first]))))


def _with_law(path: Path, law: Equation) -> Path:
    return path.with_stepper(replace(path.point.stepper, law=law))
