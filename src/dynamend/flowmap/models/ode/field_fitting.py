"""Steps that every shooting fit takes: a first guess, an accurate integrator, and ever longer segments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.ode.stiff_field import StiffField
from dynamend.flowmap.models.ode.terms import Bend
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial.least_squares import Polynomials, highest_degree
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.pairs import Pairs, with_error_levels, with_likeliest_process_noise, worst_miss
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.stepper import Drive

# (order, substeps), by rising cost.
INTEGRATORS = ((4, 1), (4, 2), (8, 1), (8, 2), (8, 3), (8, 4), (8, 6), (8, 9), (8, 14), (8, 20))
ROUGH = 3  # so many of them serve an equation that is far from exact
_EXACT = 1e-11  # of the states' spread
TOLERANCES = 1e-5, 1e-3  # of an adaptive integrator: the finest and the roughest
_LONGEST_SEGMENT = 600
_USUAL_PACE = 25


class Pace(NamedTuple):
    """The `steps` that the states take to move a standard deviation, and their `noise` in those."""

    steps: float
    noise: float

    @classmethod
    def of(cls, data: Trajectories) -> Pace:
        lags = [2**k for k in range(14) if 2**k < max(map(len, data.runs)) / 2 or not k]
        moved = np.array([_moved(data, lag) for lag in lags])
        # Smooth motion grows with the square of the lag; noise does not grow.
        noise = max((4 * moved[0] - moved[1]) / 6, 0) if len(lags) > 1 and moved[0] < 0.5 else 0
        noise = min(noise, _roughness(data))
        moved = np.maximum.accumulate(np.maximum(moved - 2 * noise, 1e-30))
        return cls(
            float(np.interp(np.sqrt(min(1, moved[-1] / 2)), np.r_[0, np.sqrt(moved)], [0, *lags])), noise**0.5
        )

    @property
    def coarse(self) -> bool:
        """Whether differences are useless as derivatives."""
        return self.steps < 3

    def lengths(self, data: Trajectories) -> Iterator[int]:
        """Segment lengths, each three times the last."""
        steps, longest = max(round(self.steps / 2), 3), min(max(map(len, data.runs)) - 1, _LONGEST_SEGMENT)
        while steps < longest / 1.5:
            yield steps
            steps *= 3
        yield longest


def _roughness(data: Trajectories) -> float:
    """The most noise that fourth differences allow, in variances."""
    rows = np.flatnonzero(data.rows_left >= 4)[:: 1 + len(data) // 50_000]
    fourth = np.diff(data.states[rows + np.arange(5)[:, None]], 4, axis=0)[0] / data.spread
    return (
        float((np.ma.masked_invalid(fourth) ** 2).mean(axis=0).filled(np.inf).max() / 70)
        if len(rows)
        else np.inf
    )


def _moved(data: Trajectories, lag: int) -> float:
    """The mean square change of the fastest state, in its variances."""
    rows = np.flatnonzero(data.rows_left >= lag)[:: 1 + len(data) // 50_000]
    change = np.ma.masked_invalid((data.states[rows + lag] - data.states[rows]) / data.spread)
    return float((change**2).mean(axis=0).filled(0).max())


@dataclass(frozen=True)
class FieldData:
    """The training data as a vector field sees it."""

    train: Trajectories

    @cached_property
    def stride(self) -> int:
        """Rows so close that they add only steps are skipped, unless an input changes between them."""
        stride = min(int(Pace.of(self.train).steps / _USUAL_PACE), max(map(len, self.train.runs)) // 50)
        return 1 if self.train.schema.driven else max(stride, 1)

    @cached_property
    def data(self) -> Trajectories:
        return thinned(self.train, self.stride)

    @cached_property
    def pace(self) -> Pace:
        return Pace.of(self.data)

    @cached_property
    def by_pairs(self) -> bool:
        """Whether single steps are worth fitting: they show more than noise, or are long already."""
        return (self.pace.coarse or self.pace.noise < 2e-3) and len(Pairs.of(self.data, 30)) == 30

    @cached_property
    def span(self) -> int:
        """The rows over which noise is averaged before differencing."""
        return int(np.clip(60 * self.pace.noise * self.pace.steps, 1, max(self.pace.steps / 5, 1)))

    def differences(self, most: int, ramp: float) -> tuple[Floats, Floats]:
        """Variables midway between rows, and the mean rate between them.

        The noise in a midpoint is independent of that in the difference, so a regression on these has little
        bias.
        """
        data, span = self.data, self.span
        if len(Pairs.of(data, 50)) < min(50, len(data) // 4):
            data = data.with_runs(
                replace(run, states=Trajectories((run,), data.schema).interpolated) for run in data.runs
            )
        rows = Pairs.of(data, most, lag=2 * span - 1).rows
        table = np.column_stack([data.states if span == 1 else data.interpolated, data.inputs, data.times])
        before, after = (np.mean([table[rows + k] for k in range(a, a + span)], axis=0) for a in (0, span))
        middle, states = (before + after) / 2, len(data.spread)
        if span == 1:
            middle[:, states:-1] += (ramp - 1) * (after - before)[:, states:-1] / 2
        return middle, (after - before)[:, :states] / (after - before)[:, -1:]

    def rates(self, most: int) -> tuple[float, Floats, Floats]:
        """Whether inputs ramp or are held over a step, whichever fits better, and the `differences`."""
        options = []
        for ramp in (1.0, 0.0) if self.data.schema.driven else (1.0,):
            variables, rates = self.differences(most, ramp)
            coordinates = Coordinates.spanning(variables[:, :-1], self.data.schema.periods)
            degree = highest_degree(len(coordinates), min(100, len(rates) / 3), 3)
            left = Polynomials(coordinates, variables, rates, degree).misfit(degree)
            options.append((np.log(left + 1e-300).sum(), ramp, variables, rates))
        return min(options, key=lambda option: option[0])[1:]

    def moved[S: Observed](self, shot: Shot[S], data: Trajectories, steps: int, most_rows: int) -> Shot[S]:
        """The stepper on other data. Its starts there are found on short segments first."""
        data = thinned(data, self.stride)
        for shorter in [length for length in self.pace.lengths(data) if length < steps / 1.5][-2:]:
            shot = lengthened(shot, shorter, min(len(data), 5 * most_rows), data)
        return lengthened(shot, steps, most_rows, data)


def thinned(data: Trajectories, stride: int) -> Trajectories:
    """Every `stride`-th row, starting from each of the first rows in turn, so that none is lost."""
    runs = (run[first::stride] for run in data.runs for first in range(stride))
    return (
        Trajectories((), replace(data.schema, dt=data.schema.dt * stride)).with_runs(runs)
        if stride > 1
        else data
    )


def passed_through(stepper: VectorField, data: Trajectories, most: int) -> Floats:
    """Variables at measured rows and on the stepper's way from them, as far as they stay near the data."""
    pairs = Pairs.of(data, most)
    share = np.random.default_rng(0).uniform(size=(len(pairs), 1))
    with np.errstate(all="ignore"):
        states = stepper.step(pairs.before, pairs.drive._replace(dt=share * pairs.drive.dt))
    near = (np.abs(states - pairs.before) < 5 * data.spread).all(axis=1, keepdims=True)
    return stepper.variables(np.where(near, states, pairs.before), pairs.drive, share)


def with_integrator(shot: Shot[VectorField], most: int | None = None) -> Shot[VectorField]:
    """The cheapest of the first `most` integrators whose error is well below the residuals."""
    if isinstance(shot.stepper, StiffField):
        tolerance = float(np.clip(10 ** np.floor(np.log10(0.3 * misfit(shot))), *TOLERANCES))
        finer = shot.stepper.with_tolerance(tolerance)
        return shot if tolerance == shot.stepper.tolerance else replace(shot, stepper=finer).reweighed()
    integrators = INTEGRATORS[:most]
    if any(isinstance(term, Bend) for term in shot.stepper.law.terms):
        # A high order gains nothing across a corner.
        integrators = ((4, 1), (4, 2), (4, 4), (4, 8))[
            : 4 if shot.stepper.order * shot.stepper.substeps > 8 else 2
        ]
    segments, rng = shot.segments, np.random.default_rng(0)
    picked = np.unique(rng.integers(len(shot.starts), size=200))
    starts, drive = shot.starts[picked], Drive(*(part[picked] for part in segments.drives[0]))
    allowed = (
        np.maximum(0.1 * shot.scatter / len(segments.drives) ** 0.75, 2e-15 * np.abs(starts).max(axis=0))
        + 1e-300
    )
    stepper = accurate(shot.stepper, starts, drive, allowed, integrators)
    same = (stepper.order, stepper.substeps) == (shot.stepper.order, shot.stepper.substeps)
    return shot if same else replace(shot, stepper=stepper).reweighed()


@np.errstate(all="ignore")
def accurate(
    stepper: VectorField,
    states: Floats,
    drive: Drive,
    allowed: Floats,
    integrators: Sequence[tuple[int, int]],
) -> VectorField:
    """With the first of the `integrators` that errs by less than is `allowed` on most of these steps, or the last."""
    for order, substeps in integrators:
        stepper = replace(stepper, order=order, substeps=substeps)
        gap = stepper.step(states, drive) - replace(stepper, substeps=2 * substeps).step(states, drive)
        if (np.abs(gap) < allowed).all(axis=1).mean() > 0.95:
            break
    return stepper


def converged(shot: Shot[VectorField], rounds: int, most: int | None = None) -> Shot[VectorField]:
    """Rounds of a few iterations, with new weights and a better integrator as the residuals shrink."""
    stiff = isinstance(shot.stepper, StiffField)
    for _ in range(rounds):
        before, shot = shot, with_integrator(shot, most)
        if reached_tolerance(shot):
            break
        size = misfit(before)
        # Near an adaptive integrator's tolerance, spare iterations only try one damping after another.
        shot = shot.improved(1 if stiff and size < TOLERANCES[0] else 3, damping=min(size**2, 1e-6))
        jumps_gain = stiff and plain_misfit(shot) < 0.6 * plain_misfit(before)
        if misfit(shot) > (0.9 if size > 1e-9 else 0.6) * size and not jumps_gain:
            break
    return shot


def unfolded(shot: Shot[VectorField]) -> Shot[VectorField]:
    """Fit steps too long for any first guess: those that the field nearly gets right lead the way.

    With Cauchy's loss at the median residual the others count little, until the field reaches them too.
    """
    tail, stalled = shot.tail, 0
    shot = replace(shot, stepper=replace(shot.stepper, order=4, substeps=8), tail=1).reweighed()
    for number in range(15):
        if (before := misfit(shot)) < 3e-3 or stalled == 2:
            break
        shot = shot.improved(4, damping=1e-4 if number else 1e-2)
        stalled = stalled + 1 if misfit(shot) > 0.96 * before else 0
    return replace(shot, tail=tail).reweighed()


def misfit(shot: Shot) -> float:
    """The geometric mean of the states' scatters, as a share of their spread."""
    return float(np.exp(np.log(shot.scatter / shot.segments.data.spread).mean()))


def is_exact(shot: Shot) -> bool:
    return (misfit(shot) < _EXACT and follows_every_row(shot)) or reached_tolerance(shot)


def reached_tolerance(shot: Shot) -> bool:
    """Whether all that is left is an adaptive integrator's own error, which a jump may magnify tenfold."""
    finest = TOLERANCES[0]
    return isinstance(shot.stepper, StiffField) and misfit(shot) < finest and plain_misfit(shot) < 10 * finest


def follows_every_row(shot: Shot) -> bool:
    """`misfit` passes over a few large residuals, but those may be the jumps that a forecast depends on."""
    return plain_misfit(shot) < 1e-2


def plain_misfit(shot: Shot) -> float:
    """The root mean square of all residuals, in standard deviations of the states."""
    return float(np.sqrt(np.nanmean((shot.residuals / shot.segments.data.spread) ** 2)))


def correlation(shot: Shot) -> float:
    """How far residuals resemble their neighbours, beyond what chance explains, in the worst state."""
    residuals = np.clip(np.nan_to_num(shot.residuals / shot.scatter), -4, 4)
    shared = (residuals[1:] * residuals[:-1]).sum(axis=(0, 1)) / ((residuals**2).sum(axis=(0, 1)) + 1e-300)
    chance = 2.5 / np.sqrt(shot.segments.freedom) - 1 / len(residuals)
    return float((shared - chance).max())


def is_noise(shot: Shot) -> bool:
    """Whether long segments leave nothing but white noise."""
    return len(shot.segments.rows) > 8 and correlation(shot) < 0.005


def lengthened[S: Observed](
    shot: Shot[S], steps: int, most_rows: int, data: Trajectories | None = None
) -> Shot[S]:
    """The same stepper on other segments, which start on its paths where it has any."""
    own = data is None or data is shot.segments.data
    segments = Segments.of(data or shot.segments.data, steps, most_rows)
    begun = Shot.begun(shot.stepper, segments, shot.states if own else None, ridge=shot.ridge)
    # Starts that are only roughly right must not bend the parameters, so they settle first.
    return begun.settled(2) if segments.free else begun


def finished[S: Observed](shot: Shot[S], data: Trajectories) -> S:
    """The stepper with its noise and its error per step, for filters and ensembles."""
    stepper = _with_noise(shot, data) if shot.segments.free else with_error_levels(shot.stepper, data)
    if not isinstance(stepper, StiffField):
        return stepper
    noise = stepper.noise * (not reached_tolerance(shot))  # else it is the integrator's error
    return replace(stepper.with_tolerance(min(stepper.tolerance, 10 * TOLERANCES[0]), spare=4), noise=noise)


def _with_noise[S: Observed](shot: Shot[S], data: Trajectories) -> S:
    """Noise is what changes from one residual to the next; the rest has built up along a segment."""
    residuals = np.ma.masked_invalid(shot.residuals)
    noise = np.minimum(
        np.sqrt((np.ma.diff(residuals, axis=0) ** 2).mean(axis=(0, 1)).filled(np.inf) / 2), shot.scatter
    )
    steps = len(shot.segments.drives) * shot.segments.data.schema.dt / data.schema.dt
    wander = np.maximum(
        shot.scatter**2 - noise**2,
        shot.scatter**2 * len(shot.stepper.law.parameters) / shot.segments.freedom.sum(),
    )
    rough = replace(shot.stepper, noise=noise, process_noise=np.sqrt(3 * wander / steps))
    return replace(with_likeliest_process_noise(rough, data), worst_miss=worst_miss(rough, data))
