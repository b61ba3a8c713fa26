"""Telling noise in a record from a model's own error."""

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.assimilation.ensemble_filter import Step
from dynamend.flowmap.stepper import History

_NOISIER, _TRIPLES = 3, 7
_UNDONE = 0.15  # pure noise gives a half, and a model's error none or less


def group_means(values: Floats, groups: Ints) -> Floats:
    """(..., state): the mean of the finite values in each state's group, or 0."""
    member = groups[:, None] == np.arange(groups.max() + 1)
    seen = np.isfinite(values)
    return np.asarray((np.where(seen, values, 0) @ member / np.maximum(1.0 * seen @ member, 1))[..., groups])


def noise_of_histories(step: Step, history: History, groups: Ints, usual: Floats) -> Floats:
    """(run, state): the noise of each history in which it is far above the `usual` miss; else 0.

    The latest three complete rows in a row raise the suspicion. Most of the latest such triples must bear it out,
    which a lone spike cannot do.
    """
    found, complete = np.zeros(history.states[:, 0].shape), np.isfinite(history.states).all(axis=2)
    for run, whole in enumerate(complete[:, :-2] & complete[:, 1:-1] & complete[:, 2:]):
        for count in (1, _TRIPLES):
            rows = np.flatnonzero(whole)[-count:, None] + np.arange(3)
            noise = noise_in(step, History(*(part[run, rows] for part in history)), groups)
            if not (noise > _NOISIER * usual).any():
                break
        else:
            found[run] = noise
    return found


def noise_in(step: Step, triples: History, groups: Ints) -> Floats:
    """(state,): the usual size of the noise in stretches of three complete rows, or 0 if there is no sign of any.

    Noise in the middle row is a miss that the next miss undoes, whereas a wrong model repeats its miss.
    """
    if not len(triples.times) or triples.times.shape[1] < 3:
        return np.zeros(len(groups))
    first, middle, last = triples.states.swapaxes(0, 1)
    with np.errstate(all="ignore"):
        near = step(middle, triples.drive(1))
        carried, miss = near - step(step(first, triples.drive(0)), triples.drive(1)), last - near
        moments = group_means(np.array([miss * carried, carried**2, miss**2]), groups)
    shared, size, squares = np.median(moments, axis=1)
    return np.asarray(np.sqrt(squares / 2) * (-shared > _UNDONE * size))
