"""The modal method: each station's error from the whole field's leading modes, spread in space by kriging.

A linear response is a sum of exponential memories of the drivers. Where the dynamics are quadratic, products
of that first estimate with the simulation force the error in turn, and go through the same memories.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import between, bracket
from dynamend.correction.inputs import Frames, Inputs
from dynamend.correction.landscape import Places, Spread, spread_kernels
from dynamend.correction.probe import Rows
from dynamend.correction.training import Fitted, Training
from dynamend.evaluation.splits import FOLDS
from dynamend.numerics.memory import Memory
from dynamend.numerics.periods import find_periods
from dynamend.numerics.ridge import Sums, Whitening, tune
from dynamend.storable import storable

_LEADING = 6  # modes of each source that get every memory; the others get the two shortest
_TUNING_RECORDS = 8
_TUNING_OUTPUTS = 12
_WORTHWHILE = 0.9  # more terms must bring the held-out squares below this share
_BIAS_SCALE = 30.0  # so large that a station's bias is all but free of penalty


@storable
class ModalTerms:
    """The series that stations regress on.

    `periods` are those found in the error. With `feedback`, which turns the linear terms into the leading
    modes of the error, their products are terms too.
    """

    spans: Floats
    periods: Floats
    feedback: Floats | None = None

    def __call__(self, inputs: Inputs, frames: Frames) -> tuple[Floats, list[list[str]]]:
        """(time, term), and each term's labels."""
        times, drivers = frames.times, frames.drivers
        names = [[source.name, f"mode {int(np.log2(mode + 1))}"] for source, mode in inputs.driver_modes]
        order = np.array([mode for _, mode in inputs.driver_modes], int)
        terms = [(np.full((len(times), 1), _BIAS_SCALE), [["bias"]])]
        terms += self._bands(inputs, frames, "drivers", drivers, names, order < _LEADING)
        age = (times - inputs.start)[:, None]
        terms += [(np.exp(-age.clip(0) / self.spans) * (age >= 0), [["spin-up"]] * len(self.spans))]
        phases = inputs.phases(times)
        terms += [(phases, [["phase"]] * phases.shape[1])]
        modulated = np.flatnonzero(order < 2 * _LEADING)[:24]
        terms += [
            (drivers[:, modulated] * phase[:, None], [["seasonal", *names[j]] for j in modulated])
            for phase in phases.T[:2]
        ]
        terms += [(inputs.phases(times, self.periods), [["period"]] * 2 * len(self.periods))]
        if self.feedback is not None:
            error = np.hstack([values for values, _ in terms]) @ self.feedback
            own = np.c_[error, drivers[:, : min(inputs.ranks[0], 4)]]
            pairs = [(i, j) for i in range(error.shape[1]) for j in range(i, own.shape[1])]
            products = np.stack([own[:, i] * own[:, j] for i, j in pairs], axis=1)
            labels = [["product", f"error {i}", f"factor {j}"] for i, j in pairs]
            terms += self._bands(inputs, frames, "products", products, labels, np.ones(len(pairs), bool))
        return np.hstack([values for values, _ in terms]), [label for _, labels in terms for label in labels]

    def _bands(
        self,
        inputs: Inputs,
        frames: Frames,
        name: str,
        values: Floats,
        labels: list[list[str]],
        leading: np.ndarray,
    ) -> list[tuple[Floats, list[list[str]]]]:
        """The values and their memories."""
        past = frames.memory.smooth(
            f"modal {name}", frames.times, values, self.spans, inputs.target.persistence
        )
        bands = [(values, [[*label, f"{name} now"] for label in labels])]
        for k in range(len(self.spans)):
            kept = np.flatnonzero(leading | (k < 2))
            bands.append((past[:, k, kept], [[*labels[j], f"{name} memory {k}"] for j in kept]))
        return bands


@storable
class ModalMember:
    """Terms less their `centre`, turned by `rotation`, times coefficients spread from the stations."""

    reads: ClassVar[tuple[str, ...]] = ()
    terms: ModalTerms
    centre: Floats
    rotation: Floats
    spread: Spread

    def patterns(self, inputs: Inputs, places: Places) -> Floats:
        return self.spread.at(places)

    def series(self, inputs: Inputs, frames: Frames) -> Floats:
        return (self.terms(inputs, frames)[0] - self.centre) @ self.rotation

    def predict(self, patterns: Floats, series: Floats, rows: Rows) -> Floats:
        return rows.product(series, patterns)


@dataclass(frozen=True)
class _Record:
    """Stations that were observed at the same times, and so share one regression."""

    stations: Ints
    rows: Ints  # (time, station), into `Training.every`

    def problem(
        self, training: Training, series: Floats, compress: bool = False
    ) -> tuple[Floats, Floats, Ints]:
        first, errors = self.rows[:, 0], training.every.error[self.rows]
        if compress and errors.shape[1] > _TUNING_OUTPUTS:
            errors = errors[:, :: 1 + errors.shape[1] // 500]
            errors = errors @ np.linalg.eigh(errors.T @ errors)[1][:, -_TUNING_OUTPUTS:]
        frame, share, _ = bracket(training.frames.times, training.every.times[first], training.inputs.step)
        return between(series, frame, share), errors, training.every_fold.block[first]


@dataclass(frozen=True)
class _Trial:
    """Terms with their tuned penalties, and what they leave on the records used for tuning."""

    terms: ModalTerms
    series: Floats
    centre: Floats
    penalties: Floats
    loss: float
    weights: list[Floats]
    residuals: list[Floats]


def fit_modal(training: Training) -> Fitted | None:
    records = _records(training)
    if not records or not training.every_fold.by_time:
        return None
    inputs, by_size = training.inputs, sorted(records, key=lambda record: -record.rows.size)
    tuning = by_size[:: 1 + (len(records) - 1) // _TUNING_RECORDS]
    frames = (inputs.end - inputs.start) / inputs.step
    spans = inputs.step * 3.0 ** np.arange(int(np.clip(np.log(frames + 1) / np.log(3) + 1.01, 1, 7)))
    plain = _try(training, tuning, ModalTerms(spans, np.empty(0)), None)
    times = [training.every.times[record.rows[:, 0]] for record in tuning]
    periods = find_periods(list(zip(times, plain.residuals, strict=True)), inputs.step)
    best = _try(training, tuning, ModalTerms(spans, periods), plain.residuals)
    if best.loss < 0.5 * _unexplained(training, tuning, best, plain):
        for _ in range(2):
            richer = _try(
                training, tuning, replace(best.terms, feedback=_feedback(training, best)), plain.residuals
            )
            if richer.loss > _WORTHWHILE * best.loss:
                break
            best = richer
    return _fit_stations(training, records, best, dict(zip(map(id, tuning), plain.residuals, strict=True)))


def _unexplained(training: Training, records: list[_Record], best: _Trial, plain: _Trial) -> float:
    """What is left, on the whitened scale, with no terms but a bias."""
    total = 0.0
    for record, residuals in zip(records, plain.residuals, strict=True):
        errors = record.problem(training, best.series[:, :1], compress=True)[1]
        total += (_whitening(training, record, residuals)(errors - errors.mean(axis=0)) ** 2).sum()
    return total


def _records(training: Training) -> list[_Record]:
    every = training.every
    fixed = np.flatnonzero(every.sensors.fixed)
    fixed = fixed[np.lexsort((every.times[fixed], every.place[fixed]))]
    alike: dict[int, list[Ints]] = {}
    for rows in np.split(fixed, np.flatnonzero(np.diff(every.place[fixed])) + 1) if len(fixed) else ():
        alike.setdefault(hash(every.times[rows].tobytes()), []).append(rows)
    tables = [np.stack(rows, axis=1) for rows in alike.values()]
    return [_Record(every.place[rows[0]], rows) for rows in tables]


def _whitening(training: Training, record: _Record, residuals: Floats) -> Whitening:
    return Whitening.of(residuals, training.chunks(training.every.times[record.rows[:, 0]]), most=0.8)


def _try(training: Training, records: list[_Record], terms: ModalTerms, noise: list[Floats] | None) -> _Trial:
    """`noise` holds earlier residuals, whose slow drift is whitened away so that no term is fitted to it."""
    series, labels = terms(training.inputs, replace(training.frames, memory=Memory()))
    centre = np.r_[0, records[0].problem(training, series[:, 1:])[0].mean(axis=0)]
    problems = [record.problem(training, series - centre, compress=True) for record in records]
    sums = []
    for number, (x, y, fold) in enumerate(problems):
        whiten = _whitening(training, records[number], noise[number]) if noise else np.asarray
        sums.append(Sums.of(whiten(x), whiten(y), fold, FOLDS))
    penalties, loss = tune(sums, labels, training.evidence)
    weights = [each.solve(penalties) for each in sums]
    residuals = [y - x @ w for (x, y, _), w in zip(problems, weights, strict=True)]
    return _Trial(terms, series - centre, centre, penalties, loss, weights, residuals)


def _feedback(training: Training, trial: _Trial) -> Floats:
    """From the linear terms, uncentred, to the three leading modes of the error that they predict."""
    linear = replace(trial.terms, feedback=None)(training.inputs, replace(training.frames, memory=Memory()))[
        0
    ]
    observed = (training.frames.times >= training.inputs.start) & (
        training.frames.times <= training.every.times.max()
    )
    weights = np.hstack(trial.weights)
    predicted = (trial.series @ weights)[observed]
    if trial.terms.feedback is not None:
        width = linear.shape[1]
        scaled = np.vstack([linear[observed], np.diag(np.sqrt(trial.penalties[:width]))])
        weights = np.linalg.lstsq(scaled, np.vstack([predicted, np.zeros((width, predicted.shape[1]))]))[0]
    else:
        weights[0] -= trial.centre @ weights / _BIAS_SCALE
    _, sizes, directions = np.linalg.svd(predicted, full_matrices=False)
    sizes = np.maximum(sizes[:3], 1e-9 * sizes[0] + 1e-300)
    return weights @ directions[:3].T * np.sqrt(observed.sum() / (sizes * sizes[0]))


def _fit_stations(
    training: Training, records: list[_Record], trial: _Trial, noise: dict[int, Floats]
) -> Fitted:
    # Directions that the penalties crush are dropped, which makes each station's regression small.
    scaled = trial.series[:, 1:] / np.sqrt(trial.penalties[1:])
    inside = scaled[training.frames.times >= training.inputs.start]
    energy, directions = np.linalg.eigh(inside.T @ inside)
    directions = directions[:, energy > 0.02] / np.sqrt(trial.penalties[1:, None])
    rotation = np.zeros((len(trial.penalties), 1 + directions.shape[1]))
    rotation[0, 0], rotation[1:, 1:] = 1, directions
    series, penalties = trial.series @ rotation, np.r_[trial.penalties[0], np.ones(directions.shape[1])]
    coefficients = np.zeros((FOLDS + 1, len(training.stations), len(penalties)))
    group = np.zeros(len(training.stations), int)
    for record in records:
        x, y, fold = record.problem(training, series)
        residuals = noise.get(id(record))
        if residuals is None:
            residuals = y - x @ Sums.of(x, y, np.full(len(x), -1), 0).solve(penalties)
        whiten = _whitening(training, record, residuals)
        sums, stations = (
            Sums.of(whiten(x), whiten(y), fold, FOLDS),
            np.searchsorted(training.stations, record.stations),
        )
        for k, without in enumerate((*range(FOLDS), None)):
            coefficients[k, stations] = sums.solve(penalties, without).T
        group[stations] = training.every_fold.group[record.rows[0]]
    stations = training.places.take(training.stations)
    kernels = spread_kernels(training.landscape, stations, coefficients[-1], series.T @ series / len(series))
    members = [
        ModalMember(
            trial.terms, trial.centre, rotation, Spread(stations, values, kernels).without(group == k)
        )
        for k, values in enumerate(coefficients)
    ]
    note = f"{len(training.inputs.driver_modes)} modes with memory"
    note += ", and their products" * (trial.terms.feedback is not None)
    note += f"; found {len(trial.terms.periods)} periods in the error" * bool(len(trial.terms.periods))
    return Fitted(members[-1], [*members[:-1]], note)
