"""Telling a run that follows real weather from one, such as a climate run, that does not."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.core.periods import DAY
from dynamend.correction.training import Training

_FEWEST_TIMES = 240
_FEWEST_YEARS = 8  # enough even with monthly or yearly values
_SHIFTS = 24
_SURELY_FOLLOWS = 0.6


def could_be_free(training: Training) -> bool:
    """Whether the record is long enough to tell."""
    sample, inputs = training.sample, training.inputs
    times = np.unique(sample.times[sample.sensors.fixed])
    many_years = len(times) >= 24 and np.ptp(times) >= _FEWEST_YEARS * (inputs.year or np.inf)
    varies = not (inputs.target.static or inputs.transform.kind == "circular")
    return bool(varies and (many_years or len(times) >= _FEWEST_TIMES))


def follows(training: Training, estimate: Floats, rows: Bools, least: float, either_way: bool) -> bool:
    """Whether its anomalies correlate with the observed ones by more than `least`, and more than by chance.

    Chance is what the same series give when they are shifted against each other, which allows for persistence.
    A simulation may follow `either_way`; a held-out estimate that runs against the truth is chance.
    """
    found = [
        _correlations(training, estimate, rows & (training.sample.place == place))
        for place in training.stations[:: 1 + len(training.stations) // 40]
    ]
    known = [each for each in found if each is not None]
    if not known:
        return True
    actual, *shifted = np.mean(known, axis=0)
    return bool(
        (abs(actual) if either_way else actual)
        > np.clip(3.5 * np.sqrt(np.mean(np.square(shifted))), least, _SURELY_FOLLOWS)
    )


def _correlations(training: Training, estimate: Floats, own: Bools) -> Floats | None:
    """At one station, as they are and then shifted, without the trend and each time of day's own yearly cycle."""
    inputs, sample = training.inputs, training.sample
    rows = np.flatnonzero(own)[np.argsort(sample.times[own], kind="stable")]
    times, both = sample.times[rows], np.c_[estimate[rows], (sample.simulated + sample.error)[rows]]
    yearly = inputs.year / np.arange(1, 5) if inputs.year and inputs.year in inputs.cycles else np.empty(0)
    hour = (times % DAY // 3600) * (inputs.year is not None and DAY in inputs.cycles)
    if len(rows) <= len(np.unique(hour)) * (4 * len(yearly) + 10):
        return None
    age = (times - inputs.start) / (inputs.end - inputs.start)
    usual = np.c_[np.vander(age, 4 if inputs.year else 2), inputs.phases(times, yearly)]
    anomalies = both.copy()
    for some in (hour == each for each in np.unique(hour)):
        anomalies[some] -= usual[some] @ np.linalg.lstsq(usual[some], both[some])[0]
    if (anomalies.std(axis=0) <= 1e-3 * both.std(axis=0)).any():
        return None
    first, second = (anomalies / np.linalg.norm(anomalies, axis=0)).T
    shifts = np.r_[0, np.linspace(0.1, 0.9, _SHIFTS) * len(rows)].astype(int)
    return np.array([np.roll(first, shift) @ second for shift in shifts])
