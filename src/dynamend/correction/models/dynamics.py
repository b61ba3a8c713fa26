"""The dynamics method: the observed field carries on by its own decays and oscillations.

The simulation only gives way to that estimate, so it does not matter how wrong it is. The estimate is one for
the run that was observed: see `fallback`.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.frames import usual_step
from dynamend.core.stencil import Corners, gather
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.correction.features.local import Rows
from dynamend.correction.spatial.coefficients import Spatial, fit_coefficients
from dynamend.correction.spatial.kernel_space import Places
from dynamend.correction.spatial.waves import WavesBetween, fit_waves
from dynamend.correction.training import Fitted, Training
from dynamend.numerics.exponentials import Pencil, exponentials, least_squares
from dynamend.numerics.gaps import bridged, completed
from dynamend.numerics.pod import triangle
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT

Patterns = tuple[Floats, Floats, Ints, Floats]

_FEWEST_TIMES = 32
_SEARCH_TIMES, _SEARCH_STATIONS = 1000, 200
_PATTERNS = 12
_ORDERS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40)
_FORETOLD = 0.25  # of the record, on which the order is chosen
_MOST_LEFT = 0.25  # of the error's variance, which a forecast of that part may leave
_NEAR_RIVALS = 4.0  # their squares come from interpolating, which is easier
_LIKE_THE_SIMULATION = 0.25  # of the variance among stations, left when its mean is taken away
_REFILLS = 5
_FREE_ROW = 0.8  # the leverage above which a fit can do as it likes in a row
_FEWEST_FOR_WAVES = 50
_CLEARLY = 0.8  # of kriging's squared error at stations left out, which waves must beat
_HEADROOM = 2.0  # observed ranges by which an estimate may leave that range


@storable("dynamics model")
class DynamicsModel:
    """Exponentials of the `step`s since `start`, less their `centre`, times coefficients spread from stations.

    They stand for the truth less `kept` times the simulation's mean, and are held inside `limits`.
    """

    reads: ClassVar[tuple[str, ...]] = ()
    start: float
    step: float
    rates: Floats
    centre: Floats
    coefficients: Spatial
    kept: float
    limits: tuple[float, float]

    def patterns(self, inputs: Inputs, places: Places) -> Patterns:
        corners, found = _corners(inputs, places), self.coefficients.at(places)
        usual = corners(inputs.target.mean)
        found[:, 0] += self.kept * usual
        return found, usual, corners.site, corners.weight

    def series(self, inputs: Inputs, frames: Frames) -> tuple[float, Floats | None]:
        """The scale of the simulation's anomalies, and the part of them that `Rows` leave out, if any."""
        name, scale = inputs.variable, inputs.target.scale
        return scale, np.asarray(frames.unheld) - frames.anomalies[name] if name in frames.beyond else None

    def predict(self, patterns: Patterns, series: tuple[float, Floats | None], rows: Rows) -> Floats:
        (coefficients, usual, site, weight), (scale, excess), place = patterns, series, rows.place
        times, which = np.unique(rows.times, return_inverse=True)
        terms = exponentials(self.rates, ((times - self.start) / self.step).clip(0)) - self.centre
        truth = replace(rows, frame=which, share=np.zeros(which.shape)).product(terms, coefficients)
        beyond = 0 if excess is None else gather(excess, rows.frame, rows.share, site[place], weight[place])
        return truth.clip(*self.limits) - usual[place] - scale * (rows.anomaly + beyond)


@dataclass(frozen=True)
class _Table:
    """What was observed as (evenly spaced time, station), with NaN in the gaps, and each one's fold."""

    start: float
    step: float
    observed: Floats
    block: Ints
    group: Ints
    error_variance: float

    def sizes(self, rates: Floats, rows: Ints) -> Floats:
        return least_squares(exponentials(rates, rows), self.observed[rows])

    @property
    def usable(self) -> Bools:
        return np.isnan(self.observed).mean(axis=1) < 0.5


def fit_dynamics(training: Training) -> Fitted | None:
    table = _table(training)
    if table is None:
        return None
    some = slice(None, None, 1 + table.observed.shape[1] // _SEARCH_STATIONS)
    filled = bridged(table.observed[:, some])
    misses, order, lasting = _best_forecast(table, some, filled)
    if not misses.mean() < _MOST_LEFT * table.error_variance:
        return None
    if np.isnan(table.observed).any():
        table, filled = _refilled(table, order, lasting)
        misses, order, lasting = _best_forecast(table, some, filled)
    if np.mean(misses * training.place_weights[training.stations[some]]) > _NEAR_RIVALS * training.rival:
        return None
    leading, trains = _leading(filled), [table.usable & (table.block != fold) for fold in EACH_FIT]
    each = [Pencil(leading, rows).rates(order, lasting) for rows in trains]
    # An oscillation that the readings barely resolve could be any of its aliases on the frames between them.
    if table.step > 1.01 * training.inputs.step and (each[-1][:, 1] > np.pi / 2).any():
        each = [rates[rates[:, 1] <= np.pi / 2] for rates in each]
    models = _models(training, table, each, trains)
    note = f"the observed field's own decays and oscillations: {len(each[-1])}"
    return Fitted(models[-1], [*models[:-1]], note)


def _table(training: Training) -> _Table | None:
    """None unless the stations were read together and at even steps, gaps apart."""
    every, folds, stations = training.every, training.every_fold, training.stations
    fixed = every.sensors.fixed
    times = np.unique(every.times[fixed])
    if len(times) < _FEWEST_TIMES or training.inputs.transform.kind == "circular":
        return None
    length = times[-1] - times[0]
    rows = round(length / usual_step(times)) + 1
    step = length / (rows - 1)
    if (
        rows * len(stations) > 2 * fixed.sum()
        or np.abs(((times - times[0]) / step + 0.5) % 1 - 0.5).max() > 0.01
    ):
        return None
    row = np.round((every.times[fixed] - times[0]) / step).astype(int)
    column, error = np.searchsorted(stations, every.place[fixed]), every.error[fixed]
    observed = np.full((rows, len(stations)), np.nan)
    block = np.full(rows, -1)
    group = np.full(len(stations), -1)
    observed[row, column] = every.simulated[fixed] + error
    block[row], group[column] = folds.block[fixed], folds.group[fixed]
    variance = np.var(error - (np.bincount(column, error) / np.bincount(column))[column])
    return _Table(float(times[0]), float(step), observed, block, group, float(variance))


def _refilled(table: _Table, order: int, lasting: bool) -> tuple[_Table, Floats]:
    """The table with the gaps filled that its exponentials could not bridge, and a copy with all gaps filled."""
    filled, rows = completed(table.observed), np.flatnonzero(table.usable)
    for _ in range(_REFILLS):
        rates = Pencil(_leading(filled), table.usable).rates(order, lasting)
        terms = exponentials(rates, np.arange(len(filled)))
        free = (np.linalg.qr(terms)[0] ** 2).sum(axis=1, keepdims=True) > _FREE_ROW
        table = replace(table, observed=np.where(free, filled, table.observed))
        filled = np.where(np.isnan(table.observed), terms @ table.sizes(rates, rows), table.observed)
    return table, filled


def _leading(filled: Floats) -> Floats:
    some = filled[:, :: 1 + filled.shape[1] // (_SEARCH_STATIONS + 1)]
    anomalies = some - some.mean(axis=0)
    return anomalies @ np.linalg.eigh(anomalies.T @ anomalies)[1][:, -_PATTERNS:]


def _best_forecast(table: _Table, stations: slice, filled: Floats) -> tuple[Floats, int, bool]:
    """The mean squares, order and kind of the simplest sum that foretells the last part about as well as any."""
    split, usable = round((1 - _FORETOLD) * len(filled)), np.flatnonzero(table.usable)
    some = np.random.default_rng(0).permutation(usable)[:_SEARCH_TIMES]
    early, late = some[some < split], some[some >= split]
    if min(len(early), len(late)) < _FEWEST_TIMES // 8:
        return np.full(1, np.inf), 0, False
    leading = _leading(filled)
    pencil = Pencil(leading[:split], table.usable[:split])
    choices = [(order, lasting) for order in _ORDERS for lasting in (True, False)]

    def misses(choice: tuple[int, bool], values: Floats) -> Floats:
        rates = pencil.rates(*choice)
        forecast = exponentials(rates, late) @ least_squares(exponentials(rates, early), values[early])
        squares = (forecast - values[late]) ** 2
        return np.nansum(squares, axis=0) / np.isfinite(squares).sum(axis=0).clip(1)

    scores = np.array([misses(choice, leading).mean() for choice in choices])
    best = choices[int(np.argmax(scores <= 1.02 * scores.min()))]
    return misses(best, table.observed[:, stations]), *best


def _models(
    training: Training, table: _Table, each: list[Floats], trains: list[Bools]
) -> list[DynamicsModel]:
    """A model for each fold, then the one from all rows."""
    places, inputs = training.places.take(training.stations), training.inputs
    centres, coefficients = [], []
    for rates, rows in zip(each, trains, strict=True):
        terms = exponentials(rates, np.arange(len(rows)))
        sizes, centre = table.sizes(rates, np.flatnonzero(rows)), terms.mean(axis=0)
        centres.append(np.r_[0, centre[1:]])
        coefficients.append(np.c_[centre @ sizes, sizes[1:].T])
    usual, means = _corners(inputs, places)(inputs.target.mean), coefficients[-1][:, 0]
    kept = float(np.var(means - usual) < _LIKE_THE_SIMULATION * np.var(means))
    for values in coefficients:
        values[:, 0] -= kept * usual
    upper = triangle(terms - centres[-1]) / np.sqrt(len(terms))
    unseen = [table.group == k for k in EACH_FIT]
    kriged = fit_coefficients(training.space, places, coefficients, unseen, upper.T @ upper)
    spread: list[Spatial] = [*kriged]
    positions, walls, resolution = places.sites.positions, training.space.walls, 2 * np.pi / len(terms)
    oscillates = (each[-1][:, 1] > resolution).any()
    if oscillates and len(places) >= _FEWEST_FOR_WAVES and 0 < len(walls) == len(places.sites.axes):
        out, values = unseen[0] | unseen[1], coefficients[-1]
        waves = fit_waves(positions, values, each[-1], resolution, walls, out)
        known, asked = np.flatnonzero(~out), places.take(np.flatnonzero(out))
        plain = replace(kriged[-1], stations=places.take(known), values=kriged[-1].values[known])
        both = [
            plain.at(asked),
            waves.without(out).at(positions[out]),
        ]
        before, after = (((np.array(both) - values[out]) @ upper.T) ** 2).sum(axis=(1, 2))
        if after < _CLEARLY * before:
            spread = [
                WavesBetween(own, replace(waves, values=fitted, rates=rates).without(gone))
                for own, gone, fitted, rates in zip(kriged, unseen, coefficients, each, strict=True)
            ]
    limits = _limits(table, inputs)
    return [
        DynamicsModel(table.start, table.step, rates, centre, own, kept, limits)
        for rates, centre, own in zip(each, centres, spread, strict=True)
    ]


def _limits(table: _Table, inputs: Inputs) -> tuple[float, float]:
    """Wide enough for the places that only the simulation shows."""
    usual = inputs.target.mean
    low, high = min(np.nanmin(table.observed), usual.min()), max(np.nanmax(table.observed), usual.max())
    return float(low - _HEADROOM * (high - low)), float(high + _HEADROOM * (high - low))


def _corners(inputs: Inputs, places: Places) -> Corners:
    return Corners.of(inputs.target.sites, inputs.target.wet, places.sites)
