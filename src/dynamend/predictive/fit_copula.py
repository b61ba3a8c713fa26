"""Fitting a copula to the normal scores of held-out errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.predictive.copula import Copula, Correlation
from dynamend.predictive.quantiles import Predictive

_PAIRS = 6000  # for each way of pairing
_FEWEST_PAIRS = 30
_RATIO = 3.0  # between one span or reach and the next
_LARGEST_SCORE = 4.0


@dataclass(frozen=True)
class Scored:
    """Rows at `times` and at a `place` among the `coordinates`.

    A value on a bound has the mean `score` of all that land there, and so only part of the `information`.
    """

    times: Floats
    place: Ints
    coordinates: Floats
    score: Floats
    information: Floats

    @classmethod
    def of(
        cls, times: Floats, place: Ints, coordinates: Floats, odds: Predictive, observed: Floats
    ) -> Scored:
        from scipy.special import ndtr

        score = np.nan_to_num(odds.score(observed)).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        side = 1.0 * (observed >= odds.transform.high) - (observed <= odds.transform.low)
        mass = ndtr(-side * score)
        mean = side * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi) / mass
        lost = np.where(side != 0, 1 + score * mean - mean**2, 0)
        return cls(times, place, coordinates, np.where(side != 0, mean, score), 1 - lost)


class _Moments(NamedTuple):
    """Of pairs of scores: their products, and the products of their information."""

    product: Floats
    information: Floats

    def correlation(self, label: Ints) -> Floats:
        """For each label. Censoring leaves the product ρ v v' at small ρ, and √(v v') at 1; a parabola joins them."""
        product, linear, whole = (np.bincount(label, values) for values in (*self, np.sqrt(self.information)))
        size = np.abs(product)
        found = 2 * size / (linear + np.sqrt(linear**2 + 4 * (whole - linear).clip(0) * size) + 1e-300)
        return np.asarray(np.sign(product) * found.clip(0, 1))


def fit_copulas(variables: Mapping[str, Sequence[Scored | None]]) -> dict[str, Copula]:
    """From each variable's rows in the three regimes of `Correlation`. Those with no rows are left out."""
    variables = {name: regimes for name, regimes in variables.items() if any(regimes)}
    names, correlations = list(variables), [fit_correlation(regimes) for regimes in variables.values()]
    mixing = mixing_of([next(filter(None, regimes)) for regimes in variables.values()])
    return {
        name: Copula([names[k] for k in used], row[used], [correlations[k] for k in used])
        for name, row in zip(names, mixing, strict=True)
        for used in [np.flatnonzero(row)]
    }


def mixing_of(variables: Sequence[Scored]) -> Floats:
    """The Cholesky factor of the correlations between variables, at the rows that they share."""
    matrix, keys = np.eye(len(variables)), [_keys(each) for each in variables]
    for first, second in zip(*np.triu_indices(len(variables), 1), strict=True):
        _, rows, others = np.intersect1d(keys[first], keys[second], return_indices=True)
        if len(rows) >= _FEWEST_PAIRS:
            moments = _moments(variables[first], rows, variables[second], others)
            matrix[first, second] = matrix[second, first] = moments.correlation(0 * rows)[0]
    values, vectors = np.linalg.eigh(matrix)
    factor = np.linalg.cholesky(vectors * values.clip(1e-6) @ vectors.T).round(9)
    return np.asarray(factor / np.linalg.norm(factor, axis=1, keepdims=True))


def fit_correlation(regimes: Sequence[Scored | None]) -> Correlation:
    """Non-negative least squares on the correlations of pairs, binned by lag and distance.

    What goes together only over less than the sensors' spacing cannot be seen, and is given half that reach.
    A regime without rows takes the weights of the one before it, or else of the next.
    """
    from scipy.optimize import nnls
    from scipy.spatial import KDTree

    known = [each for each in regimes if each]
    times = np.unique(np.concatenate([each.times for each in known]))
    places = np.unique(np.vstack([each.coordinates[np.unique(each.place)] for each in known]), axis=0)
    gaps = KDTree(places).query(places, [2])[0] if len(places) > 1 else []
    scales = (
        _scales(np.diff(times), np.ptp(times)),
        _scales(np.ravel(gaps), np.linalg.norm(np.ptp(places, axis=0))),
    )
    spans, reaches = (each.ravel() for each in np.meshgrid(*scales))
    fits: list[Floats | None] = []
    for scored in regimes:
        if not scored:
            fits.append(fits[-1] if fits else None)
            continue
        lag, distance, correlation, weight = _binned(scored, scales[0][0], scales[1][0])
        design = np.exp(-((lag[:, None] / spans) ** 2) - (distance[:, None] / reaches) ** 2)
        total = 100 * weight.max(initial=1)
        weights = nnls(
            np.vstack([design * weight[:, None], np.full(len(spans), total)]),
            np.r_[correlation * weight, total],
        )[0]
        fits.append(weights / weights.sum())
    if len(regimes) == 3 and regimes[2] and fits[1] is not None and len(scales[1]) > 1:
        fits[2] = _between_readings(
            *(np.reshape(np.asarray(each), (len(scales[1]), -1)) for each in fits[1:])
        )
    first = next(each for each in fits if each is not None)
    weights = np.array([first if each is None else each for each in fits])
    used = weights.any(axis=0)
    return Correlation(spans[used], reaches[used], weights[:, used])


def _between_readings(plain: Floats, kriged: Floats) -> Floats:
    """From (reach, span) weights without and with the readings.

    Withheld sensors are kriged from each other, which hides how errors go together in space. Kriging removes what
    is wider than the sensors' spacing, so all but the finest part has about that reach.
    """
    finest = plain[0].sum()
    return np.outer(np.r_[finest, 1 - finest, np.zeros(len(plain) - 2)].clip(0), kriged.sum(axis=0)).ravel()


def _scales(gaps: Floats, extent: float) -> Floats:
    if not len(gaps):
        return np.array([np.inf])
    least = np.median(gaps) / 2
    return np.r_[least * _RATIO ** np.arange(np.log(extent / least) / np.log(_RATIO)), np.inf]


def _binned(scored: Scored, span: float, reach: float) -> tuple[Floats, Floats, Floats, Floats]:
    """For each bin of pairs: the mean lag and distance, the correlation, and a weight."""
    from scipy.spatial import KDTree

    count, rng = len(scored.times), np.random.default_rng(0)
    along = np.argsort(KDTree(scored.coordinates, leafsize=1).indices)[scored.place]  # neighbours stay close
    pairs = [np.empty((2, 0), int)]
    for order in (np.lexsort((scored.times, along)), np.lexsort((along, scored.times))):
        for skip in np.unique(np.geomspace(1, max(count / 2, 1), 24).astype(int)):
            start = (
                np.arange(count - skip) if count - skip <= _PAIRS else rng.integers(count - skip, size=_PAIRS)
            )
            pairs.append(order[[start, start + skip]])
    first, second = np.hstack(pairs)
    lag = np.abs(scored.times[first] - scored.times[second])
    distance = np.linalg.norm(
        scored.coordinates[scored.place[first]] - scored.coordinates[scored.place[second]], axis=1
    )
    octaves = [np.round(np.log2(1 + values)).astype(int) for values in (lag / span, distance / reach)]
    _, label, counts = np.unique(octaves[0] * 1000 + octaves[1], return_inverse=True, return_counts=True)
    moments = _moments(scored, first, scored, second)
    lag, distance = (np.bincount(label, values) / counts for values in (lag, distance))
    return lag, distance, moments.correlation(label), np.sqrt(counts)


def _moments(first: Scored, rows: Ints, second: Scored, others: Ints) -> _Moments:
    """Scores are scaled to the variance that they should have, since intervals are widened for caution."""
    one, other = (
        each.score * np.sqrt(each.information.sum() / (each.score @ each.score + 1e-300))
        for each in (first, second)
    )
    return _Moments(one[rows] * other[others], first.information[rows] * second.information[others])


def _keys(scored: Scored) -> Ints:
    table = np.ascontiguousarray(np.c_[scored.times, scored.coordinates[scored.place]])
    return table.view(f"V{table.itemsize * table.shape[1]}").ravel()
