"""Fitting a quantile mapping, and taking new observations into one."""

from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.disaggregation import disaggregated
from dynamend.core.field import Field
from dynamend.core.frames import usual_step
from dynamend.core.matching import Matches
from dynamend.core.periods import DAY
from dynamend.core.transforms import Transform
from dynamend.correction.quantile_mapping import QuantileMapping, Seasons, Where
from dynamend.predictive.conformal import central_range
from dynamend.predictive.distribution import Distribution

_LEVELS = np.r_[0.001, 0.004, np.linspace(0.01, 0.97, 33), 0.98, 0.99, 0.995, 0.999]
_WINDOWS = np.array([0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4])  # the seasons, cut at the new year as files are
_TABLE_VALUES = 400
_MOST_FACTOR = 3.0
_ROUNDS = 3


def fit_quantile_mapping(
    field: Field, matches: Matches, transform: Transform, keeps_zeros: bool
) -> QuantileMapping:
    """Each place of `matches` is a station."""
    seasons, scaled = _seasons(field, matches.points.times), transform.kind in ("factor", "root")
    measured = disaggregated(field, matches).frames.observed
    if matches.spans:
        matches = disaggregated(field, _by_rank(matches, seasons)).frames
    points, simulated, observed = matches.points, matches.simulated, matches.observed
    table, window = seasons(points.times)
    where = Where(points.times, table, points.place[:, None], np.ones((len(table), 1)))
    group = np.unique(window * len(points.places) + points.place, return_inverse=True)[1]
    own, pooled = _rows_of_tables(points.place, table, seasons.table.max() + 1)

    def by_window(values: Floats) -> Floats:
        return (np.bincount(group, values) / np.bincount(group))[group]

    def by_table(values: Floats) -> Floats:
        return np.array([[values[rows].mean() for rows in station] for station in own])

    usual, true = by_table(simulated), by_table(observed)
    slope = np.ones(usual.shape)
    if scaled:  # where the run is all but dry, a change is carried over more as a difference than as a ratio
        overall = true.mean(axis=1, keepdims=True) / (usual.mean(axis=1, keepdims=True) + 1e-300)
        slope = np.minimum(true / (usual + 1e-300), _MOST_FACTOR * overall)
    size = np.sqrt(2 * points.places.embedded.var(axis=0).sum())
    readings = np.bincount(points.place).astype(float)
    model = QuantileMapping(
        variable=field.name,
        seasons=seasons,
        stations=points.places,
        size=float(size or np.sqrt(field.sites.embedded.var(axis=0).sum()) or 1),
        scaled=scaled,
        centre=usual * (not scaled),
        simulated=usual,
        observed=usual,
        intercept=true - slope * usual,
        slope=slope,
        jitter=1e-7 * float(np.abs(simulated).mean()),
        most_factor=_MOST_FACTOR,
        std=readings,
        distribution=Distribution(transform, (0, 0)),
        readings=readings,
        total=np.bincount(points.place, observed),
        taken=np.full(len(readings), points.times.max()),
    )
    level, centre = by_window(model.level(simulated, where)), where.of(model.centre)
    dry = np.array([[np.mean(observed[rows] <= 0) * scaled for rows in station] for station in pooled])
    levels = np.sort(
        np.dstack([np.broadcast_to(_LEVELS, (*dry.shape, len(_LEVELS))), dry.clip(*_LEVELS[[0, -1]])])
    )

    def quantiles(values: Floats) -> Floats:
        found = np.empty(levels.shape)
        for station, each in np.ndindex(dry.shape):
            ordered = np.sort(values[pooled[station][each]])
            found[station, each] = ordered[
                np.ceil(levels[station, each] * len(ordered) - 1 - 1e-9).astype(int)
            ]
        return found

    def corrected(model: QuantileMapping) -> Floats:
        mapped = model.mapped(simulated, where, level)
        return model.adjusted(mapped, where, by_window(mapped), by_window(model.wanted(simulated, where)))

    # A month that borrows values takes their shape, and keeps its own mean.
    bias = (true - usual) * (not scaled)
    goal = quantiles(observed - centre - where.of(bias)) + bias[..., None]
    model = replace(model, simulated=quantiles(model.anomalies(simulated, where, level)), observed=goal)
    # The windows' means bring a spread of their own, which the tables must leave room for.
    for _ in range(_ROUNDS):
        values = corrected(model)
        got = quantiles(values - centre - where.of(bias)) + bias[..., None]
        if scaled:
            gain = (true / (by_table(values) + 1e-300)).clip(0.8, 1.25)
            model = replace(model, intercept=gain * model.intercept, slope=gain * model.slope)
            tables = model.observed * (goal / (got * gain[..., None] + 1e-300)).clip(0.8, 1.25)
            tables = np.minimum(tables, goal.max(axis=(1, 2), keepdims=True))
        else:
            tables = model.observed + goal - got
        model = replace(model, observed=np.sort(tables))
    errors = measured - corrected(model)
    std = np.sqrt(np.bincount(points.place, errors**2) / readings) + 1e-300
    bounds = replace(transform, kind="additive")
    distribution = Distribution(bounds, central_range(errors / std[points.place]), keeps_zeros=keeps_zeros)
    return replace(model, std=std, distribution=distribution)


def with_readings(
    model: QuantileMapping, station: Ints, times: Floats, observed: Floats, corrected: Floats
) -> QuantileMapping:
    """Each station's mean follows its new readings. The shape of its distribution stays."""
    count, taken = len(model.readings), model.taken.copy()
    np.maximum.at(taken, station, times)
    readings = model.readings + np.bincount(station, minlength=count)
    total = model.total + np.bincount(station, observed, count)
    left = np.bincount(station, observed - corrected, count)[:, None]
    model = replace(model, readings=readings, total=total, taken=taken)
    if not model.scaled:
        return replace(model, intercept=model.intercept + left / readings[:, None])
    gain = total[:, None] / (total[:, None] - left + 1e-300)
    return replace(
        model,
        intercept=gain * model.intercept,
        slope=gain * model.slope,
        observed=gain[..., None] * model.observed,
    )


def _by_rank(matches: Matches, seasons: Seasons) -> Matches:
    """Each span gets the reading of its own rank, among those of its station and month."""
    group = 12 * matches.points.place + seasons(matches.points.times)[0]
    ranked = np.empty(len(group))
    ranked[np.lexsort((matches.simulated, group))] = matches.observed[np.lexsort((matches.observed, group))]
    return replace(matches, observed=ranked)


def _seasons(field: Field, times: Floats) -> Seasons:
    step, length = usual_step(np.asarray(field.times)), float(np.ptp(times))
    by_month = field.calendar is not None and length > 340 * DAY and step < 73 * DAY
    return Seasons(field.calendar, np.arange(12) * by_month, _WINDOWS * (step < 10 * DAY), length / 8 or 1.0)


def _rows_of_tables(station: Ints, table: Ints, tables: int) -> tuple[list[list[Ints]], list[list[Ints]]]:
    """For each station and table: its own rows, or the nearest months' if it has none; and enough for quantiles."""
    order = np.argsort(station, kind="stable")
    own, pooled = [], []
    for rows in np.split(order, np.flatnonzero(np.diff(station[order])) + 1):
        apart = np.abs((table[rows] - np.arange(tables)[:, None] + tables // 2) % tables - tables // 2)
        own.append([rows[each == each.min()] for each in apart])
        pooled.append([rows[each <= np.sort(each)[min(_TABLE_VALUES, len(rows) - 1)]] for each in apart])
    return own, pooled
