"""Kriging of residuals: each station's mean error, and the errors of the same time where there are any."""

import numpy as np

from benchmarks.speed.peers.record import read

_SHAPES = {
    "exponential": lambda r: np.exp(-r),
    "matern": lambda r: (1 + r + r**2 / 3) * np.exp(-r),
    "gaussian": lambda r: np.exp(-(r**2)),
}


def weights(record, known, kernel):
    """(site, known site). `kernel` is a shape, its length as a share of the domain, and a nugget."""
    shape, length, nugget = kernel
    covariance = _SHAPES[shape](
        np.linalg.norm(record.places[:, None] - record.places[known], axis=2) / length
    )
    found = np.linalg.solve(covariance[known] + nugget * np.eye(len(known)), covariance.T).T
    found[known] = np.eye(len(known))
    return found


def spread(record, test, errors_at, kernel):
    """A test's estimate, from a function that gives the (frame, station, variable) errors of some frames."""
    frame, site = record.wanted[test]
    frames, row = np.unique(frame, return_inverse=True)
    everywhere = np.tensordot(weights(record, record.stations, kernel), errors_at(frames), (1, 1))
    return record.corrected(test, everywhere[site, row])


def fit(task, clock, kernel):
    record = read(task)
    errors = record.errors[:, record.stations]
    means = np.nanmean(errors, axis=0)

    def errors_at(frames):
        """A station with no reading gets its mean, and the other stations' departures from theirs."""
        departures = errors[frames] - means
        present = np.isfinite(departures[..., 0])
        patterns, group = np.unique(np.packbits(present, axis=1), axis=0, return_inverse=True)
        for rows in (np.flatnonzero(group == number) for number in range(len(patterns))):
            if not (known := present[rows[0]]).all():
                filling = weights(record, record.stations[known], kernel)[record.stations]
                departures[rows] = filling @ departures[rows][:, known]
        return means + departures

    yield lambda test: spread(record, test, errors_at, kernel)
