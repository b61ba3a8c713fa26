"""Choosing how a field's equation is integrated over one step, from its stiffness and from step doubling."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.field_prior import FieldPrior, Rows
from dynamend.numerics.legendre import stages_for

_MARGIN = 1.5  # on the stiffness, for frames that were not tried
_STABLE = 2.7  # a rate times a step, for RK4
_ROUGH = 30  # times the allowed error
_MOST_CALLS, _MOST_STIFFNESS = 600, 1e6


def calls(prior: FieldPrior) -> int:
    """Of the function, in one step."""
    return prior.substeps * (prior.stages or 4)


@np.errstate(all="ignore")
def with_substeps(prior: FieldPrior, probes: Rows, spread: Floats, tolerance: float) -> FieldPrior:
    """The cheapest stable scheme whose error is below `tolerance` spreads, or the best that can be afforded.

    The frames are roughened, since smooth ones would not show what a scheme does to the shortest waves.
    """
    noise = np.random.default_rng(0).normal(size=probes[0].shape) * spread
    stiffness = min(_MARGIN * _spectral_radius(prior, probes, noise, spread) * prior.dt, _MOST_STIFFNESS)
    counts, fewest = [2**k for k in range(9)], max(int(np.ceil(stiffness / _STABLE)), 1)
    schemes = [replace(prior, substeps=count * fewest, stages=0) for count in counts]
    schemes += [replace(prior, substeps=count, stages=stages_for(stiffness / count)) for count in counts[2:]]
    affordable = max(_MOST_CALLS, 2 * min(map(calls, schemes)))
    states, errors = probes[0] + _ROUGH * tolerance * noise, {}
    states = states if np.isfinite(prior.rates(states, *probes[1:])).all() else probes[0]
    for scheme in sorted((each for each in schemes if calls(each) <= affordable), key=calls):
        coarse, fine = (each.stepped(states, *probes[1:]) for each in (scheme, refined(scheme)))
        errors[scheme] = np.nan_to_num(np.sqrt((((coarse - fine) / spread) ** 2).mean()), nan=np.inf)
        if errors[scheme] < tolerance:
            break
    return min(errors, key=errors.__getitem__)


def refined(prior: FieldPrior) -> FieldPrior:
    return replace(prior, substeps=2 * prior.substeps)


def _spectral_radius(prior: FieldPrior, probes: Rows, direction: Floats, spread: Floats) -> float:
    """By power iteration. Waves make the growth alternate, so it is averaged over the later rounds."""
    usual, growths = prior.rates(*probes), []
    for _ in range(20):
        direction = direction / (np.sqrt(((direction / spread) ** 2).mean(axis=1, keepdims=True)) + 1e-300)
        direction = np.nan_to_num(prior.rates(probes[0] + 1e-6 * direction, *probes[1:]) - usual) / 1e-6
        growths.append(np.sqrt(((direction / spread) ** 2).mean(axis=1)))
    return float(np.exp(np.log(np.add(growths[10:], 1e-300)).mean(axis=0)).max())
