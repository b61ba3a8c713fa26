"""Dropping the terms of an equation that the data do not ask for, and ranking equations by what is left."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.shooting.shot import Shot
from dynamend.numerics.pruning import worth_keeping

PRICE = 12.0  # of a term, in χ²: one in 2,000 useless terms earns it by chance


def score(shot: Shot[VectorField]) -> float:
    """Minus twice the log-likelihood, plus a price for each term needed and a little for each tried."""
    likelihood = 2 * shot.segments.freedom @ np.log(shot.scatter)
    law = shot.stepper.law  # a special term is the best of many, so its shape has a price too
    return float(likelihood + _pruned(shot)[1] + PRICE * len(law.terms) + len(law.parameters))


def sparse(shot: Shot[VectorField]) -> Shot[VectorField]:
    law = _pruned(shot)[0]
    pruned = replace(shot, stepper=replace(shot.stepper, law=law))
    return pruned.improved(4) if len(law.parameters) else pruned


@lru_cache(maxsize=4)
def _pruned(shot: Shot[VectorField]) -> tuple[Equation, float]:
    """The law without the idle terms, and the price of that."""
    law, count = shot.stepper.law, shot.stepper.law.coefficient_count
    price = PRICE * (np.arange(len(law.parameters)) < count)
    kept, values, total = worth_keeping(shot.equations[0], law.parameters, price)
    # The linearised problem does not hold for a large change of shape.
    return law.restricted(kept, np.r_[values[:count], law.parameters[count:]]), total
