"""Which predictors a correction depends on, whatever its methods."""

from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import BLOCK_VALUES, components
from dynamend.core.matching import Matches
from dynamend.core.observations import Points
from dynamend.correction.application import Application
from dynamend.correction.blend import Blend
from dynamend.correction.estimates import Estimates

_MOST_ROWS, _FEWEST_FRAMES = 2000, 32
_BUDGET = 64 * BLOCK_VALUES  # numbers worked on, over all predictors


@dataclass(frozen=True)
class Importance:
    """For each predictor, RMS(estimate with it held at its usual value - estimate) / RMS(estimate - simulation).

    Both are on the scale of the error, at observed `points`. The usual value is each site's mean over the
    fitted period, or the mean over sites for a static field. The corrected variable is a predictor too.
    """

    shares: dict[str, float]
    points: Points


def importance(application: Application, matches: Matches) -> Importance | None:
    """None for a correction that has no predictors, or changes nothing."""
    if not isinstance(application.correction, Blend):
        return None
    # A held predictor would look like another run, and bring in the fallback.
    blend = replace(application.correction, fallback=None, signature=None)
    alone, rows = replace(application, correction=blend, observations=None), _affordable(application, matches)
    transform, name = blend.inputs.transform, application.name

    def estimate(run: Application) -> Floats:
        return Estimates({name: run}, quiet=True).at({name: rows.points}, {name: rows.simulated})[name]

    def size(values: Floats, others: Floats) -> float:
        return float(np.sqrt(np.nanmean(transform.difference(values, others) ** 2)))

    usual = estimate(alone)
    if not (whole := size(usual, rows.simulated)) > 0:
        return None
    held = {key: _holding(alone, blend, key) for key in application.fields}
    shares = {key: size(estimate(run), usual) / whole if run else 0.0 for key, run in held.items()}
    return Importance(dict(sorted(shares.items(), key=lambda pair: -pair[1])), rows.points)


def _affordable(application: Application, matches: Matches) -> Matches:
    """Each predictor takes a pass up to the last row, so a large run is judged on its first observed frames."""
    frames = max(_BUDGET // (application.width * len(application.fields)), _FEWEST_FRAMES)
    frame = np.searchsorted(application.times, matches.points.times)
    rows = np.flatnonzero(frame < frame.min() + frames)
    return matches.take(np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]))


def _holding(application: Application, blend: Blend, name: str) -> Application | None:
    """With that predictor at its usual value; None if the fit found it constant, and so never reads it."""
    inputs, field = blend.inputs, application.fields[name]
    sources = {source.name: source for source in inputs.sources}
    if field.circular:
        if not all(parts := [sources.get(part.name) for part in components(field)]):
            return None
        sine, cosine = (part.mean for part in parts if part)
        usual = np.degrees(np.arctan2(sine, cosine)) % 360
    elif not (source := sources.get(name)):
        return None
    elif source.static:
        level = _constant(replace(field, times=None), np.full(len(field.sites), source.centre))
        return replace(application, correction=blend.with_inputs(inputs.with_statics({name: level})))
    else:
        usual = (
            inputs.transform.inverse(source.mean) if name in (inputs.variable, inputs.echo) else source.mean
        )
    return replace(application, fields={**application.fields, name: _constant(field, usual)})


def _constant(field: Field, values: Floats) -> Field:
    return replace(field, read=lambda start, stop: np.tile(values, (stop - start, 1)))
