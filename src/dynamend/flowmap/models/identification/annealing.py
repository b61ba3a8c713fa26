"""Fitting a path: its steps are tied ever more tightly to the equation, as long as the likelihood gains.

Loose ties let the states follow the readings whatever the parameters are, which avoids the local minima of long
free runs. In the end the path is one solution of the equation, or else has the process noise that is likeliest.
"""

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.flowmap.models.identification.likelihood import deviance, likelier_levels, tilt
from dynamend.flowmap.models.identification.path import Path
from dynamend.flowmap.models.ode.field_fitting import INTEGRATORS, accurate
from dynamend.flowmap.models.ode.stiff_field import StiffField
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.stepper import Drive

_TIGHTEST = 1e-4  # process noise over noise; tighter ties lose the readings to round-off
_LEAST_NOISE = 1e-8  # of the spread
_FACTOR = 5  # from one process noise to the next
_ITERATIONS, _ROUNDS = 6, 12
_CHANCE = 0.01  # that a complete equation is taken for incomplete
_STIFF = 30  # a decay rate times a step, from which on implicit steps are cheaper
_SAMPLE = 200  # steps, on which an integrator is tried


class Fit(NamedTuple):
    """If `complete`, the path solves the equation, and process noise would not explain the readings better."""

    path: Path
    complete: bool

    def with_stepper(self, stepper: VectorField) -> Fit:
        return self._replace(path=self.path.with_stepper(stepper))


def annealed(path: Path) -> Fit:
    best, latest, worse = path, path, 0
    price = float(scipy.stats.chi2.isf(_CHANCE, path.levels.shape[1]))
    for number in range(100):
        latest = _settled(latest)
        best = min(best, latest, key=deviance) if number else latest
        worse = worse + 1 if deviance(latest) > deviance(best) + price else 0
        if (tight := _is_tight(latest)) or worse == 2:
            break
        latest = _leveled(latest, latest.levels / [[1], [_FACTOR]])
    free = _likeliest(best, enough=deviance(latest) - price if tight else np.inf)
    complete = tight and deviance(latest) < deviance(free) + price
    return Fit(latest, True) if complete else Fit(_unbiased(free), False)


def _settled(path: Path) -> Path:
    """For the present process noise."""
    path, least = with_integrator(path), path.levels[0] / _FACTOR
    hidden = len(path.point.stepper.law.prior.hidden)  # only the tilt keeps these from shrinking
    for _ in range(_ITERATIONS):
        before, path = path, path.improved(1, tilt(path) if hidden else None)
        if abs(before.cost - path.cost) < 1:
            break
    for _ in range(_ROUNDS):
        noise = np.maximum(likelier_levels(path)[0], least)
        before, path = path, _leveled(path, np.array([noise, path.levels[1]]))
        if np.abs(np.log(path.levels / before.levels)).max() < 0.05:
            break
    return with_hidden_spread(path.improved(1, only_states=True))


def _likeliest(path: Path, enough: float) -> Path:
    """With both noise levels free. It gives up once a deviance of `enough` is out of reach."""
    for _ in range(_ROUNDS):
        before = path
        for _ in range(4):
            path = _leveled(path, likelier_levels(path))
        path = with_integrator(path).improved(2)
        gain = deviance(before) - deviance(path)
        if gain < 0.5 or deviance(path) - _ROUNDS * gain > enough:
            break
    return path


def _unbiased(path: Path) -> Path:
    for _ in range(_ROUNDS):
        before, path = path, path.improved(2, tilt(path))
        for _ in range(4):
            path = _leveled(path, likelier_levels(path))
        if deviance(before) - deviance(path) < 0.3:
            break
    return path


def _leveled(path: Path, levels: Floats) -> Path:
    """Within limits that keep the normal equations solvable."""
    spread, seen = path.point.stepper.spread, path.point.readings.present[0].any(axis=0)
    noise = np.where(seen, levels[0] / spread, 0)
    noise = np.maximum(noise, max(1e-3 * noise.max(), _LEAST_NOISE)) * spread
    path = replace(path, levels=np.array([noise, levels[1]]))
    return replace(path, levels=np.array([noise, np.maximum(levels[1], _tightest(path))]))


def _tightest(path: Path) -> Floats:
    spread, seen = path.point.stepper.spread, path.point.readings.present[0].any(axis=0)
    typical = np.exp(np.log(path.levels[0] / spread)[seen].mean())
    return np.maximum(_TIGHTEST * typical * spread, 1e-13 * np.abs(path.point.states).max(axis=0))


def _is_tight(path: Path) -> bool:
    return bool((path.levels[1] < 2 * _tightest(path)).all())


def with_hidden_spread(path: Path) -> Path:
    """A hidden state's mean and spread are those of its path."""
    point, stepper = path.point, path.point.stepper
    if not len(hidden := stepper.law.prior.hidden):
        return path
    mean, spread = stepper.mean.copy(), stepper.spread.copy()
    mean[hidden], spread[hidden] = point.states[:, hidden].mean(axis=0), point.states[:, hidden].std(axis=0)
    spread = np.maximum(spread, stepper.spread / 10)
    return path.with_stepper(replace(stepper, mean=mean, spread=spread))


@np.errstate(all="ignore")
def with_integrator(path: Path) -> Path:
    """The cheapest whose error is well below the process noise, and never a cheaper one than before."""
    point, stepper = path.point, path.point.stepper
    picked = slice(None, None, 1 + len(point.readings.links) // _SAMPLE)
    states = point.states[point.readings.links[picked]]
    drive = Drive(*(part[picked] for part in point.readings.drive))
    if isinstance(stepper, StiffField) or _stiffness(stepper, states, drive) > _STIFF:
        # The estimate that steers its steps is far above its real error.
        needed = (np.maximum(path.levels[1], 1e-2 * path.levels[0]) / stepper.spread).min()
        tolerance = float(np.clip(10 ** np.floor(np.log10(needed)), 1e-7, 1e-3))
        if tolerance >= getattr(stepper, "tolerance", 1):
            return path
        steps = point.readings.drive.dt
        shared = {each.name: getattr(stepper, each.name) for each in fields(VectorField)}
        stiff = StiffField(**shared, usual_step=float(np.median(steps)), longest_step=float(steps.max()))
        return path.with_stepper(stiff.with_tolerance(tolerance, spare=4))
    own = stepper.order, stepper.substeps
    found = accurate(
        stepper, states, drive, 0.1 * path.levels[1], [each for each in INTEGRATORS if each >= own]
    )
    return path if (found.order, found.substeps) == own else path.with_stepper(found)


def _stiffness(stepper: VectorField, states: Floats, drive: Drive) -> float:
    slopes = np.nan_to_num(stepper.law.prior.slopes(stepper.variables(states, drive, 0)), posinf=0, neginf=0)
    return float(np.quantile(-np.linalg.eigvals(slopes).real.min(axis=1) * drive.dt[:, 0], 0.95))
