"""What a method is fitted on, and what it must return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import bracket
from dynamend.core.sites import Sites
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import LocalFeatures, Rows
from dynamend.correction.spatial.kernel_space import KernelSpace, Places, fit_kernel_space
from dynamend.effort import by_effort
from dynamend.numerics.memory import Memory
from dynamend.numerics.ridge import Penalties, Sums, tune
from dynamend.validation.splits import Folds, Sensors

_SAMPLE_ROWS, _MOST_ROWS = (15_000, 60_000, 60_000), 180_000  # by effort
_ROWS_FOR_A_SCALE = 20
_BLOCK_MOMENTS = 10
_ALIKE = 0.4  # in the logarithm of a variance
_QUIETEST = 0.01  # of the mean variance: a sensor where nothing happens must not rule the fit
PILOT_FOLD = 2


class ErrorModel(Protocol):
    """A fitted, storable model of the simulation's error.

    `patterns` is called once for a set of places, `series` once for each block in turn, and `predict` for
    rows inside that block. `reads` names what it needs beyond the drivers: "near" and "wide" of `Rows`.
    """

    reads: ClassVar[tuple[str, ...]]

    def patterns(self, inputs: Inputs, places: Places) -> Any: ...

    def series(self, inputs: Inputs, frames: Frames) -> Any: ...

    def predict(self, patterns: Any, series: Any, rows: Rows) -> Floats: ...


@dataclass(frozen=True)
class Fitted:
    """A method's model from all rows, and one for each fold, fitted without that fold's rows.

    All have the same `series`. A method that has their `estimates` of the sample at hand passes them on.
    """

    final: ErrorModel
    folds: list[ErrorModel]
    note: str = ""
    estimates: Floats | None = None


@dataclass(frozen=True)
class Errors:
    """Row by row: the `error` g(observed) - g(simulated), where `simulated` is already transformed."""

    times: Floats
    place: Ints
    observed: Floats
    simulated: Floats
    error: Floats
    sensors: Sensors

    def __len__(self) -> int:
        return len(self.error)

    def take(self, rows: Ints | Bools) -> Errors:
        return Errors(
            self.times[rows],
            self.place[rows],
            self.observed[rows],
            self.simulated[rows],
            self.error[rows],
            self.sensors.take(rows),
        )


@dataclass(frozen=True)
class Training:
    """`every` error, and local inputs (`rows`) for the `sampled` ones, which are all unless there are many.

    The sample holds every sensor at some times (where `whole`), so that it shows errors in space too.
    `frames` has the drivers from the first frame on. `rival` is the least weighted mean square that the cheaper
    learners left on the pilot fold.
    """

    inputs: Inputs
    space: KernelSpace
    places: Places
    frames: Frames
    every: Errors
    every_fold: Folds
    sampled: Ints
    whole: Bools
    rows: Rows
    seed: int
    effort: str
    rival: float = np.inf

    @cached_property
    def sample(self) -> Errors:
        return self.every.take(self.sampled)

    @cached_property
    def folds(self) -> Folds:
        return self.every_fold.take(self.sampled)

    @cached_property
    def stations(self) -> Ints:
        """The places that hold a fixed sensor."""
        return np.flatnonzero(np.bincount(self.every.place[self.every.sensors.fixed], minlength=1))

    @cached_property
    def unseen(self) -> Bools:
        """Rows whose fold left out both their time and their place."""
        folds = self.folds
        return (folds.tuning >= 0) & ((folds.group == folds.tuning) | ~self.sample.sensors.fixed)

    @cached_property
    def seen(self) -> Bools:
        """Rows whose fold left out their time, but knew their station."""
        return (self.folds.tuning >= 0) & ~self.unseen

    def clusters(self, unseen: bool) -> Ints:
        """Labels of rows whose errors go together: stretches of time, or sensors if the question is their places."""
        sensors = self.sample.sensors
        if unseen:
            return np.unique(sensors.cluster[sensors.sensor], return_inverse=True)[1] % 40
        moments, rank = np.unique(sensors.moment, return_inverse=True)
        return rank * int(np.clip(self.blocks, 3, 20)) // len(moments)

    def place_means(self, values: Floats, rows: Bools | None = None) -> Floats:
        """Of those rows of the sample, or of all. Zero at places that have no record in time."""
        rows = self.sample.sensors.fixed & self.folds.by_time & (True if rows is None else rows)
        place, count = self.sample.place[rows], len(self.places)
        return np.bincount(place, values[rows], count) / np.bincount(place, minlength=count).clip(1)

    @cached_property
    def place_weights(self) -> Floats:
        """1 / (the variance of a station's errors + that of a quiet one), with a mean of 1 over the rows.

        Variances near the median count as equal, since weighing by their noise would cost more than it gains.
        """
        every, weights = self.every, np.ones(len(self.places))
        counts = np.bincount(every.place, minlength=len(weights))
        known = self.stations[counts[self.stations] >= _ROWS_FOR_A_SCALE]
        if len(known) > 1:
            mean = np.bincount(every.place, every.error, len(weights)) / counts.clip(1)
            squares = np.bincount(every.place, (every.error - mean[every.place]) ** 2, len(weights))
            variance = squares[known] / counts[known] + 1e-12 * np.mean(every.error**2) + 1e-300
            logs = np.log(variance + max(np.quantile(variance, 0.25), _QUIETEST * variance.mean()))
            logs -= np.median(logs)
            inverse = np.exp(logs.clip(-_ALIKE, _ALIKE) - logs)
            weights[known] = inverse
        return weights / np.average(weights, weights=counts)

    @cached_property
    def weights(self) -> Floats:
        return self.place_weights[self.sample.place]

    @cached_property
    def blocks(self) -> float:
        """About how many stretches of time do not repeat each other."""
        return len(np.unique(self.sample.sensors.moment)) / _BLOCK_MOMENTS

    @property
    def evidence(self) -> float:
        """About how many independent rows there are: sensors at one time, and times close by, repeat each other."""
        return float(max(self.blocks, np.sqrt(len(self.sample))))

    def tune(
        self, problems: Sequence[Sums], labels: Sequence[Sequence[str]], start: Penalties | None = None
    ) -> Penalties:
        """A longer search would fit the held-out blocks, and carry worse into the future."""
        return tune(problems, labels, self.evidence, start, steps=by_effort(self.effort, 8, 25, 25))

    def chunks(self, times: Floats, frames: int = 48) -> Ints:
        """Stretches of time within which errors drift together."""
        length = min(frames * self.inputs.step, (self.inputs.end - self.inputs.start) / 20) or 1.0
        return ((times - self.inputs.start) // length).astype(int)

    def only(self, kept: Bools) -> Training:
        every, inside = self.every.take(kept), kept[self.sampled]
        return replace(
            self,
            every=every,
            every_fold=Folds.of(every.sensors, np.random.default_rng(self.seed)),
            sampled=(np.cumsum(kept) - 1)[self.sampled[inside]],
            whole=self.whole[inside],
            rows=self.rows.take(inside),
        )

    def predictions(self, models: Sequence[ErrorModel]) -> Floats:
        """(model, row of the sample), for models of one `Fitted`."""
        series = models[0].series(self.inputs, replace(self.frames, memory=Memory()))
        return np.array([m.predict(m.patterns(self.inputs, self.places), series, self.rows) for m in models])


def gather_training(
    inputs: Inputs, given: Mapping[str, Field], places: Sites, errors: Errors, seed: int, effort: str
) -> Training:
    """One pass over the fields. `errors` lie at `places`."""
    aligned = inputs.prepared(given)
    rng, times = np.random.default_rng(seed), np.asarray(aligned[inputs.variable].times)
    sampled, whole = _sample(errors, by_effort(effort, *_SAMPLE_ROWS), rng)
    frame, share, _ = bracket(times, errors.times[sampled])
    local = LocalFeatures(inputs, places, near=True, wide=True)
    drivers, parts, order = [], [], []
    last = bracket(times, errors.times.max(keepdims=True))[0]
    for start, frames, rows in inputs.stream(aligned, np.r_[frame, last]):
        filtered = local.filtered(frames)
        drivers.append(frames.drivers[start > 0 :])
        rows = rows[rows < len(frame)]
        for some in local.portions(rows):
            found = local.rows(
                frames, filtered, frame[some] - start, share[some], errors.place[sampled[some]]
            )
            parts.append(replace(found, frame=frame[some]))
            order.append(some)
    joined = Rows(
        *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Rows))
    )
    arrival = np.concatenate(order)
    series = np.vstack(drivers)
    space = replace(fit_kernel_space(inputs, places, local.corners), hasty=effort == "quick")
    return Training(
        inputs=inputs,
        space=space,
        places=space.describe(inputs, places, local.corners),
        frames=Frames(times[: len(series)], series, Memory(), {}, {}),
        every=errors,
        every_fold=Folds.of(errors.sensors, np.random.default_rng(seed)),
        sampled=sampled[arrival],
        whole=whole[arrival],
        rows=joined,
        seed=seed,
        effort=effort,
    )


def _sample(errors: Errors, rows: int, rng: np.random.Generator) -> tuple[Ints, Bools]:
    """All sensors during ten short stretches of time, and as many rows again at random."""
    size = int(np.clip(40 * errors.sensors.sensor.max(), rows, _MOST_ROWS))
    if len(errors) <= size:
        return np.arange(len(errors)), np.ones(len(errors), bool)
    share, moments = size / len(errors) / 2, np.unique(errors.sensors.moment)
    length = max(1, int(share * len(moments) / 10))
    starts = ((np.arange(10) + 0.5) / 10 * (len(moments) - length)).astype(int)
    starts = starts[:: int(np.ceil(10 * length / max(2 * share * len(moments), 1)))]
    chosen = np.zeros(len(moments), bool)
    chosen[starts[:, None] + np.arange(length)] = True
    whole = chosen[np.searchsorted(moments, errors.sensors.moment)]
    sampled = np.flatnonzero(whole | (rng.random(len(errors), np.float32) < share))
    return sampled, whole[sampled]
