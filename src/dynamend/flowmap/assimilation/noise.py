"""Telling noise in a record from a model's own error."""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.assimilation.ensemble_filter import Step
from dynamend.flowmap.stepper import History

_UNDONE = 0.15  # pure noise gives a half, and a model's error none or less


def group_means(values: Floats, groups: Ints) -> Floats:
    """(..., state): the mean of the finite values in each state's group, or 0."""
    member = groups[:, None] == np.arange(groups.max() + 1)
    seen = np.isfinite(values)
    return np.asarray((np.where(seen, values, 0) @ member / np.maximum(1.0 * seen @ member, 1))[..., groups])


def noise_in(step: Step, triples: History, groups: Ints, pooled: bool = False) -> Floats:
    """(run, state): the size of the noise in three rows, or 0 if there is no sign of any; perhaps `pooled` over runs.

    Noise in the middle row is a miss that the next miss undoes, whereas a wrong model repeats its miss.
    """
    found = np.zeros(triples.states[:, 0].shape)
    whole = np.flatnonzero(np.isfinite(triples.states).all(axis=(1, 2)) & (triples.times.shape[1] == 3))
    if not len(whole):
        return found
    triples = History(*(part[whole] for part in triples))
    first, middle, last = triples.states.swapaxes(0, 1)
    with np.errstate(all="ignore"):
        near = step(middle, triples.drive(1))
        carried, miss = near - step(step(first, triples.drive(0)), triples.drive(1)), last - near
        moments = group_means(np.array([miss * carried, carried**2, miss**2]), groups)
    shared, size, squares = np.median(moments, axis=1, keepdims=True) if pooled else moments
    found[whole] = np.sqrt(squares / 2) * (-shared > _UNDONE * size)
    return found
