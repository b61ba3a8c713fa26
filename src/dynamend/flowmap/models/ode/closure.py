"""Whether the measured states and inputs can fix their own rates, as a vector field needs."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.ode.field_fitting import FieldData
from dynamend.flowmap.models.ode.forces import evident_forces
from dynamend.flowmap.models.polynomial.least_squares import highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.numerics.basis import monomials

_ROWS, _MOST_TERMS, _MOST_DEGREE = 6000, 130, 5
_OPEN = 1 / 3  # of the rates' variance; a measured double pendulum leaves a fifth


def is_closed(view: FieldData) -> bool:
    """Whether a flexible polynomial and any evident forces explain most of the rates that are not noise.

    If they do not, states are hidden or the motion is random, and no search for terms can mend that. Too few
    rows, or uneven ones, get the benefit of the doubt.
    """
    return view.data.uneven or unexplained_share(view) < _OPEN


def unexplained_share(view: FieldData) -> float:
    _, variables, rates = view.rates(_ROWS)
    coordinates = Coordinates.spanning(variables[:, :-1], view.data.schema.periods)
    if (affordable := min(_MOST_TERMS, len(rates) / 4)) < len(coordinates) + 1:
        return 0
    degree = max(highest_degree(len(coordinates), affordable, _MOST_DEGREE), 2)
    basis = _orthonormal(monomials(coordinates(variables), degree))
    rates = rates / view.data.spread
    if forces := evident_forces(variables, rates, basis, view.data):
        basis = _orthonormal(np.hstack([basis, *(force(variables) for force in forces)]))
    left = rates - basis @ (basis.T @ rates)
    # Measurement noise makes a difference undo the one before; nothing else gives a negative covariance.
    times, gap = variables[:, -1], view.span * view.data.schema.dt
    later = np.minimum(np.arange(len(times)) + view.span, len(times) - 1)
    adjacent = np.abs((times[later] - times) / gap - 1) < 0.5
    noise = -2 * np.minimum((left * left[later])[adjacent].sum(axis=0) / max(adjacent.sum(), 1), 0).sum()
    inflation = len(left) / max(len(left) - basis.shape[1], 1)
    missed, whole = (left**2).mean(axis=0).sum() - noise, (rates**2).mean(axis=0).sum() - noise
    return float(inflation * missed / whole) if whole > 0 else 0


def _orthonormal(columns: Floats) -> Floats:
    return np.linalg.qr(columns)[0]
