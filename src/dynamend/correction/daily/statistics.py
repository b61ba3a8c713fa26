"""The sums that let a correction take in new observations without the old ones.

An update is a ridge regression of what the fit leaves on the local predictors and on the fit's own correction,
plus a bias for each station.
The fitted record enters through its sums of squares alone, as rows that leave nothing. For a linear
correction that is the refit itself.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dynamend.arrays import Bools, Floats, Ints
from dynamend.correction.blend import Blend
from dynamend.correction.daily.changes import ALL_STATIONS, ChangeDetector, Shift
from dynamend.correction.features.local import near_labels
from dynamend.correction.models.bias import BiasModel
from dynamend.correction.models.pooling import PooledModel
from dynamend.correction.models.regression import LinearError
from dynamend.correction.spatial.coefficients import StationCoefficients
from dynamend.correction.training import ErrorModel, Training
from dynamend.numerics.ridge import Sums
from dynamend.store.schema import storable
from dynamend.validation.splits import FOLDS

_ROWS = 20_000
_MOST_SHARED = 0.9


@storable("sufficient statistics")
class SufficientStatistics:
    """Predictors are less their `centre`, led by a 1 and ended by the fit's correction.

    Rows of one time have `shared` of their noise in common.

    For each station, `totals` sums its predictors and `left` its new residuals, after its `jumps` are taken
    off. `taken` has the time of its last reading, and then that of the other places. `datum` is a jump of
    all. `fitted` has the fit's weights, station weights and offsets, and then those of any fallback.
    """

    centre: Floats
    statics: Floats
    shared: float
    gram: Floats
    cross: Floats
    penalties: Floats
    totals: Floats
    left: Floats
    jumps: Floats
    taken: Floats
    detector: ChangeDetector
    datum: float
    fitted: list[tuple[Floats, Floats, Floats]]

    def told(
        self, times: Floats, station: Ints, near: Floats, residuals: Floats, gate: float, warm: Bools
    ) -> tuple[SufficientStatistics, list[Shift], Bools]:
        """`station` is -1 elsewhere. Also returns the shifts, and the lone rows beyond the `gate`, which are ignored.

        Only rows that are `warm`, with a past behind them, can show a shift.
        """
        fixed, taken = station >= 0, self.taken.copy()
        np.maximum.at(taken, station, times)
        residuals = residuals - np.append(self.jumps, 0)[station] - self.datum
        watched = fixed & warm
        detector, shifts = self.detector.told(times[watched], station[watched], residuals[watched])
        totals, left, jumps = self.totals.copy(), self.left.copy(), self.jumps.copy()
        datum = self.datum
        for shift in shifts:
            own, after = station == shift.station, times >= shift.time
            if shift.station == ALL_STATIONS:
                residuals[after] -= shift.size
                datum += shift.size
                continue
            # Its bias starts afresh.
            residuals[own & after] -= shift.size
            jumps[shift.station] += shift.size
            fixed &= ~own | after
            totals[shift.station] *= (shift.readings - (own & after).sum()) / totals[shift.station, 0]
            left[shift.station] = 0
        sound = np.abs(residuals) <= gate
        # What two sensors saw at once did happen.
        side = np.unique(np.c_[times, residuals > 0][~sound], axis=0, return_inverse=True)[1]
        sound[~sound] = np.bincount(side)[side] > 1
        table = np.c_[np.ones(len(near)), near - self.centre, residuals]
        sums, white = _summed(table[fixed & sound], station[fixed & sound], len(left)), table[sound]
        white = _whitened(white, times[sound], self.shared)
        return (
            replace(
                self,
                gram=self.gram + white[:, :-1].T @ white[:, :-1],
                cross=self.cross + white[:, :-1].T @ white[:, -1],
                totals=totals + sums[:, :-1],
                left=left + sums[:, -1],
                jumps=jumps,
                taken=taken,
                datum=datum,
                detector=detector,
            ),
            shifts,
            ~sound,
        )

    def applied(self, model: Blend, share: float = 1.0) -> Blend:
        """The fit's models and two more, which count by `share`. A station's bias is not spread to other places."""
        assert model.analysis
        sums = Sums(self.gram[None], self.cross[None], np.zeros(1))
        weights, gate = sums.solve(self.penalties), model.analysis.gate
        linear = LinearError(float(weights[0] - self.centre @ weights[1:]) + self.datum, weights[1:-1])
        bias = (self.left - self.totals @ weights) / np.maximum(self.totals[:, 0], 1) + self.jumps
        added: list[ErrorModel] = [
            PooledModel(linear, np.arange(0), None, self.datum - gate, self.datum + gate, self.statics)
        ]
        if len(bias):
            added.append(
                BiasModel(StationCoefficients(model.stations, bias[:, None], [model.analysis.kernel]))
            )
        gain, shares = 1 + share * weights[-1], share * np.array([[1, 1], [1, 0]])[: len(added)]

        def extended(blend: Blend, overall: Floats, at_stations: Floats, offsets: Floats) -> Blend:
            return replace(
                blend,
                models=[*blend.models[: len(overall)], *added],
                weights=np.vstack([gain * overall, shares]),
                station_weights=np.c_[gain * at_stations, np.tile(shares[:, 0], (len(bias), 1))],
                offsets=offsets + share * bias,
            )

        fallback = model.fallback and extended(model.fallback, *self.fitted[1])
        return replace(extended(model, *self.fitted[0]), fallback=fallback)


def fit_statistics(training: Training, model: Blend, left: Floats) -> SufficientStatistics:
    """`left` is what the blend leaves of the sample's errors, held out."""
    sample, labels, near = training.sample, near_labels(training.inputs), training.rows.near
    station = np.where(sample.sensors.fixed, np.searchsorted(training.stations, sample.place), -1)
    moments, moment = np.unique(sample.times, return_inverse=True)
    rows = np.flatnonzero(moment % min(1 + len(sample) // _ROWS, len(moments)) == 0)
    own = sample.error - left
    centre, shared = np.r_[near.mean(axis=0, dtype=float), own.mean()], _shared_noise(moment, left)
    table = np.c_[
        np.ones(len(rows)), np.c_[near[rows], own[rows]] - centre, sample.error[rows] - sample.error.mean()
    ]
    white = _whitened(table, sample.times[rows], shared) * np.sqrt(len(training.every) / len(rows))
    sums = Sums.of(white[:, 1:-2], white[:, -1:], training.folds.tuning[rows], FOLDS)
    penalties = training.tune([sums], labels).halves
    fixed, count = station >= 0, len(training.stations)
    totals = _summed(table[fixed[rows], :-1], station[rows][fixed[rows]], count)
    readings = np.bincount(training.every.place, minlength=len(training.places))[training.stations]
    totals *= (readings / np.maximum(totals[:, 0], 1))[:, None]
    totals[:, 0] = readings
    statics, watched = near[:, : labels.count(["static"])], fixed & training.seen
    return SufficientStatistics(
        centre=centre,
        statics=np.array([statics.min(axis=0), statics.max(axis=0)]),
        shared=shared,
        gram=white[:, :-1].T @ white[:, :-1],
        cross=np.zeros(1 + len(centre)),
        penalties=np.c_[np.zeros(2), penalties, np.full(2, white[:, -1] @ white[:, -1] / training.evidence)],
        totals=totals,
        left=np.zeros(count),
        jumps=np.zeros(count),
        taken=np.full(count + 1, training.every.times.max()),
        detector=ChangeDetector.of(sample.times[watched], station[watched], left[watched], count),
        datum=0.0,
        fitted=[
            (each.weights, each.station_weights, each.offsets) for each in (model, model.fallback) if each
        ],
    )


def _summed(table: Floats, group: Ints, count: int) -> Floats:
    return (
        sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (count, len(group))) @ table
    )


def _shared_noise(moment: Ints, residuals: Floats) -> float:
    sizes, total = np.bincount(moment), residuals @ residuals
    pairs, products = sizes @ (sizes - 1), (np.bincount(moment, residuals) ** 2).sum() - total
    return float(np.clip(products / pairs * len(moment) / total, 0, _MOST_SHARED)) if pairs and total else 0.0


def _whitened(table: Floats, times: Floats, shared: float) -> Floats:
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    strength = 1 - np.sqrt((1 - shared) / (1 - shared + sizes * shared))
    return table - (_summed(table, moment, len(sizes)) * (strength / sizes)[:, None])[moment]
