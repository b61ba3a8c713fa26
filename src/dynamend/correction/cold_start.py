"""What a start without memory costs, measured by starting afresh inside the fitted run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import BLOCK_VALUES
from dynamend.core.observations import Points
from dynamend.correction.blend import Blend, Predictor
from dynamend.correction.models.modal import ModalModel
from dynamend.correction.pipeline import Pipeline
from dynamend.correction.stages import Compare, ReadFeatures
from dynamend.correction.target import AtPoints
from dynamend.correction.training import Training
from dynamend.numerics.memory import Memory
from dynamend.predictive.conformal import independent_values, small_sample_factor

_ROWS = 20_000
_STARTS = (3, 24)


def with_cold_start(blend: Blend, training: Training, fields: Mapping[str, Field]) -> Blend:
    """Its variance gains the mean square change of the correction, in octaves of the time since the start."""
    inputs = blend.inputs
    spans = [model.terms.spans.max() for model in blend.models if isinstance(model, ModalModel)]
    longest = 4 * max([*spans, inputs.step * inputs.memory_steps.max() * blend.reads("near")])
    if not longest or not training.folds.by_time or not (runs := _restarts(blend, training, fields, longest)):
        return blend
    age, change = np.hstack(runs)
    octave = np.unique(np.log2(1 + age.clip(0) / inputs.step).astype(int), return_inverse=True)[1]
    ages, squares = (np.bincount(octave, values) / np.bincount(octave) for values in (age, change**2))
    first_changes = np.array([run[1, 0] for run in runs])
    squares *= small_sample_factor(independent_values(first_changes, np.zeros(len(runs), int))) ** 2
    falling = np.maximum.accumulate(squares[::-1])[::-1]
    cold = np.array([np.r_[ages, max(longest, 2 * ages[-1]) + inputs.step], np.r_[falling, 0]])
    return replace(blend, variance=replace(blend.variance, cold=cold))


def _restarts(blend: Blend, training: Training, fields: Mapping[str, Field], longest: float) -> list[Floats]:
    """For each start: the age of some rows after it, and the change of their correction."""
    inputs, sample = blend.inputs, training.sample
    rows = np.flatnonzero((sample.place - sample.place[0]) % (1 + len(sample) // _ROWS) == 0)
    points = Points(sample.times[rows], sample.place[rows], training.places.sites)
    target = AtPoints.of(fields[inputs.variable], points, {})
    first, last = int(target.frame[0]), target.end
    length = (
        int(min(longest / inputs.step, (last - first) / 2, max(8 * BLOCK_VALUES // inputs.width, 32))) + 1
    )
    count = np.clip(4 * BLOCK_VALUES // (inputs.width * length), *_STARTS)
    starts = np.unique(np.linspace(first, last, count + 2)[1:-1].astype(int))
    used = target.index[
        ((target.frame[:, None] >= starts) & (target.frame[:, None] < starts + length)).any(axis=1)
    ]
    predictor, warm = Predictor(blend, training.places), np.zeros(len(rows))
    series = predictor.series(replace(training.frames, memory=Memory()))
    if len(used):
        warm[used] = predictor.corrections(series, training.rows.take(rows[used]))[0]
    features = ReadFeatures(blend, fields, training.places.sites, None)
    pipeline = Pipeline(target, inputs.width, [features], [Compare(features, warm, local=False)])
    runs = [
        [
            np.array([block.request.times - target.times[start], block.columns[inputs.variable][0]])
            for _, block in pipeline.run(None, start, min(start + length, last))
            if block.asked
        ]
        for start in starts
    ]
    return [np.hstack(run) for run in runs if run]
