"""The modal method: each station's error from the whole field's leading modes, spread in space by kriging."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import ClassVar

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.frames import between, bracket
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.correction.models.modal_terms import ModalTerms, NoveltyTaper
from dynamend.correction.spatial.coefficients import StationCoefficients, fit_coefficients
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.training import Fitted, Training
from dynamend.effort import by_effort
from dynamend.numerics.gaps import FEWEST_SERIES, completed
from dynamend.numerics.memory import Memory
from dynamend.numerics.periods import find_periods
from dynamend.numerics.pod import triangle
from dynamend.numerics.ridge import Penalties, Sums, Whitening, tune
from dynamend.numerics.threads import in_threads
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT, FOLDS

_TUNING_RECORDS = (2, 8, 8)  # by effort
_TUNING_OUTPUTS = 12
# O1, K1, N2, M2, MS4 and M4; the day's own harmonics are always there.
_TIDE_HOURS = np.array([25.819342, 23.934470, 12.658348, 12.420601, 6.103339, 6.210301])
_MOST_GAPS, _LONGEST_GAP = 0.15, 5  # as a share, and in readings
_SIMPLE_MODES = 3
_ERROR_MODES = 4
_NOISELESS = 0.02  # share of the variance left, below which what drifts is signal
_LOW_NOISE = 0.3
_WORTHWHILE = 0.85  # terms that extrapolate boldly must bring the held-out squares below this share


@storable("modal model")
class ModalModel:
    """Terms less their `centre`, turned by `rotation`, times coefficients spread from the stations."""

    reads: ClassVar[tuple[str, ...]] = ()
    terms: ModalTerms
    centre: Floats
    rotation: Floats
    novelty: NoveltyTaper
    coefficients: StationCoefficients

    def patterns(self, inputs: Inputs, places: Places) -> Floats:
        return self.coefficients.at(places)

    def series(self, inputs: Inputs, frames: Frames) -> Floats:
        series = (self.terms(inputs, frames)[0] - self.centre) @ self.rotation
        return self.novelty(series, frames.times < inputs.start)

    def predict(self, patterns: Floats, series: Floats, rows: Rows) -> Floats:
        return rows.product(series, patterns)


@dataclass(frozen=True)
class _Record:
    """Stations that were observed at the same times, and so share one regression. `errors` are (time, station).

    The slow drift of earlier residuals is whitened away, so that no term is fitted to it.
    """

    stations: Ints
    times: Floats
    errors: Floats
    block: Ints
    group: Ints
    whitenings: tuple[Whitening, ...] = ()

    def design(self, training: Training, series: Floats) -> Floats:
        return between(series, *bracket(training.frames.times, self.times, training.inputs.step)[:2])

    def sums(self, design: Floats) -> Sums:
        table = np.c_[design, self.errors]
        for whiten in self.whitenings:
            whiten.in_place(table)
        terms, errors = np.hsplit(table, [design.shape[1]])
        return Sums.of(terms, errors, self.block, FOLDS)

    def whitened(self, training: Training, residuals: Floats) -> _Record:
        short = Whitening.of(residuals, training.chunks(self.times), most=0.8)
        long = Whitening.of(short(residuals), training.chunks(self.times, frames=480), most=0.7)
        return replace(self, whitenings=(short, long))

    def compressed(self, weights: Floats) -> _Record:
        """For tuning: by each place's `weights`, and of many stations a few combinations, which tell the same."""
        errors = self.errors * np.sqrt(weights[self.stations])
        if len(self.stations) <= _TUNING_OUTPUTS:
            return replace(self, errors=errors)
        errors = errors[:, :: 1 + len(self.stations) // 500]
        return replace(self, errors=errors @ np.linalg.eigh(errors.T @ errors)[1][:, -_TUNING_OUTPUTS:])


@dataclass(frozen=True)
class _Trial:
    """Terms with their tuned penalties, and the fit of each record that tuned them."""

    terms: ModalTerms
    series: Floats
    centre: Floats
    penalties: Penalties
    weights: list[Floats]
    residuals: list[Floats]


def fit_modal(training: Training) -> Fitted:
    records = _records(training)
    by_size = sorted(records, key=lambda record: -record.errors.size)
    stride = 1 + (len(records) - 1) // by_effort(training.effort, *_TUNING_RECORDS)
    tuning = [record.compressed(training.place_weights) for record in by_size[::stride]]
    trial = _try(training, tuning, ModalTerms(_spans(training.inputs, long=False), np.empty(0)), None)
    if drifting := _share_left(tuning, trial) > _NOISELESS:
        tuning = [
            record.whitened(training, left) for record, left in zip(tuning, trial.residuals, strict=True)
        ]
        trial = _try(training, tuning, trial.terms, trial)
    else:  # weights are for noise, and without it the strongest signals tell the most
        tuning = [record.compressed(np.ones(len(training.places))) for record in by_size[::stride]]
        trial = _try(training, tuning, trial.terms, None)
    trial = _with_richer_terms(training, tuning, trial)
    models, terms = _fit_stations(training, records, trial, drifting), trial.terms
    note = f"{len(training.inputs.driver_modes)} modes with memory" + ", and their products" * (
        terms.feedback is not None
    )
    note += f"; periods found in the error: {len(terms.periods)}" * bool(len(terms.periods))
    return Fitted(models[-1], [*models[:-1]], note)


def _records(training: Training) -> list[_Record]:
    every, folds = training.every, training.every_fold
    fixed = np.flatnonzero(every.sensors.fixed)
    fixed = fixed[np.lexsort((every.times[fixed], every.place[fixed]))]
    each: list[Ints] = np.split(fixed, np.flatnonzero(np.diff(every.place[fixed])) + 1) if len(fixed) else []
    merged, each = _merged(training, each)
    alike: dict[int, list[Ints]] = {}
    for rows in each:
        alike.setdefault(hash(every.times[rows].tobytes()), []).append(rows)
    return merged + [
        _Record(
            every.place[rows[0]],
            every.times[rows[:, 0]],
            every.error[rows],
            folds.block[rows[:, 0]],
            folds.group[rows[0]],
        )
        for rows in (np.stack(columns, axis=1) for columns in alike.values())
    ]


def _merged(training: Training, each: list[Ints]) -> tuple[list[_Record], list[Ints]]:
    """One record of the stations that only lack a reading here and there, if there are many, and the others' rows."""
    every, folds = training.every, training.every_fold
    if len(each) < FEWEST_SERIES or len({len(rows) for rows in each}) == 1:
        return [], each
    times, first = np.unique(every.times, return_index=True)
    slots = [np.searchsorted(times, every.times[rows]) for rows in each]
    near = [
        len(own) > (1 - _MOST_GAPS) * len(times)
        and np.diff(own, prepend=-1, append=len(times)).max() <= _LONGEST_GAP + 1
        for own in slots
    ]
    if sum(near) < FEWEST_SERIES:
        return [], each
    errors = np.full((len(times), int(sum(near))), np.nan)
    heads = np.array([rows[0] for rows in compress(each, near)])
    for column, (rows, own) in enumerate(compress(zip(each, slots, strict=True), near)):
        errors[own, column] = every.error[rows]
    record = _Record(every.place[heads], times, completed(errors), folds.block[first], folds.group[heads])
    return [record], [rows for rows, merged in zip(each, near, strict=True) if not merged]


def _spans(inputs: Inputs, long: bool) -> Floats:
    spans, length = inputs.step * 3.0 ** np.arange(7), inputs.end - inputs.start
    return spans[spans <= max(length if long else min(30 * inputs.step, length / 20), inputs.step)]


def _share_left(records: list[_Record], trial: _Trial) -> float:
    bias_alone = tune([record.sums(np.ones((len(record.times), 1))) for record in records], [[]], 1)
    return trial.penalties.loss / bias_alone.loss


def _with_richer_terms(training: Training, records: list[_Record], best: _Trial) -> _Trial:
    """Long memory, products and periods each have to earn their place."""
    inputs = training.inputs
    # Noise would hide what these terms can add.
    if _share_left(records, best) < _LOW_NOISE:
        longer = replace(best.terms, spans=_spans(inputs, long=True), spin_up=True)
        starts = [best, *_from_simple_sources(inputs, best)]
        tried = min(
            (_try(training, records, longer, start) for start in starts), key=lambda t: t.penalties.loss
        )
        best = _better(best, tried, _WORTHWHILE)
        products = replace(best.terms, feedback=_feedback(training, best))
        best = _better(best, _try(training, records, products, best), _WORTHWHILE)
    left = [(record.times, residuals) for record, residuals in zip(records, best.residuals, strict=True)]
    periods = find_periods(left, inputs.step, 3600 * _TIDE_HOURS if inputs.year else np.empty(0))
    if len(periods):
        best = _better(best, _try(training, records, replace(best.terms, periods=periods), best), 1.0)
    return best


def _from_simple_sources(inputs: Inputs, trial: _Trial) -> list[_Trial]:
    """A start that leans on the sources with few modes. The search settles near where it starts, and many modes
    can mimic a true cause inside the record."""
    rich = {
        source.name: rank > _SIMPLE_MODES
        for source, rank in zip(inputs.sources, inputs.ranks, strict=True)
        if rank
    }
    if len(set(rich.values())) < 2:
        return []
    logs = {"": np.full(2, -14.0), "spin-up": np.full(2, 8.0)} | {
        name: np.full(2, 12.0 * many) for name, many in rich.items()
    }
    return [replace(trial, penalties=replace(trial.penalties, logs=logs))]


def _better(first: _Trial, second: _Trial, share: float) -> _Trial:
    return second if second.penalties.loss < share * first.penalties.loss else first


def _try(training: Training, records: list[_Record], terms: ModalTerms, start: _Trial | None) -> _Trial:
    series, labels = terms(training.inputs, replace(training.frames, memory=Memory()))
    centre = np.r_[0, records[0].design(training, series[:, 1:]).mean(axis=0)]
    series -= centre
    designs = [record.design(training, series) for record in records]
    sums = in_threads(lambda k: records[k].sums(designs[k]), range(len(records)))
    penalties = training.tune(sums, labels, start.penalties if start else None)
    weights = [each.solve(penalties.halves) for each in sums]
    residuals: list[Floats] = [
        r.errors - design @ w for r, design, w in zip(records, designs, weights, strict=True)
    ]
    return _Trial(terms, series, centre, penalties, weights, residuals)


def _feedback(training: Training, trial: _Trial) -> Floats:
    """From the linear terms, uncentred, to the leading modes of the error that `trial` predicts."""
    times = training.frames.times
    observed = (times >= training.inputs.start) & (times <= training.every.times.max())
    weights = np.hstack(trial.weights)
    predicted = trial.series[observed] @ weights
    weights[0] -= trial.centre @ weights / trial.terms.bias_scale
    _, sizes, directions = np.linalg.svd(predicted, full_matrices=False)
    sizes = np.maximum(sizes[:_ERROR_MODES], 1e-9 * sizes[0] + 1e-150)
    return weights @ directions[:_ERROR_MODES].T * np.sqrt(observed.sum() / (sizes * sizes[0]))


def _fit_stations(
    training: Training, records: list[_Record], trial: _Trial, drifting: bool
) -> list[ModalModel]:
    """A model for each fold, then the one from all rows."""
    rotation = _live_directions(training, trial)
    series = trial.series @ rotation
    penalties = [rotation.T * trial.penalties.for_fold(k)[:, None] @ rotation for k in EACH_FIT]
    coefficients = np.zeros((FOLDS + 1, len(training.stations), series.shape[1]))
    group = np.zeros(len(training.stations), int)

    def fit(record: _Record) -> None:
        design = record.design(training, series)
        stations = np.searchsorted(training.stations, record.stations)
        sums, group[stations] = record.sums(design), record.group
        if drifting:
            sums = record.whitened(training, record.errors - design @ sums.solve(penalties[-1])).sums(design)
        for k, without in enumerate(EACH_FIT):
            coefficients[k, stations] = sums.solve(penalties[k], without).T

    in_threads(fit, records)
    places = training.places.take(training.stations)
    novelty = NoveltyTaper.of(series[training.frames.times >= training.inputs.start], coefficients[-1])
    gram = series.T @ series / len(series)
    spread = fit_coefficients(training.space, places, [*coefficients], [group == k for k in EACH_FIT], gram)
    return [ModalModel(trial.terms, trial.centre, rotation, novelty, each) for each in spread]


def _live_directions(training: Training, trial: _Trial) -> Floats:
    """The bias, and the combinations of terms that the penalties do not crush: far fewer than the terms."""
    freedom = 1 / np.sqrt(trial.penalties.halves.min(axis=0)[1:])
    scaled = trial.series[training.frames.times >= training.inputs.start, 1:] * freedom
    _, sizes, directions = np.linalg.svd(triangle(scaled), full_matrices=False)
    live = directions[sizes > 0.1].T * freedom[:, None] / sizes[sizes > 0.1] * np.sqrt(len(scaled))
    rotation = np.zeros((1 + len(live), 1 + live.shape[1]))
    rotation[0, 0], rotation[1:, 1:] = 1, live
    return rotation
