"""A forecast's quantiles, probabilities and draws."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.core.odds import Odds
from dynamend.core.trajectories import Forecast
from dynamend.flowmap.error_process import ErrorProcess
from dynamend.predictive.quantiles import Predictive, cut_at


def predictive_of(forecast: Forecast, bounds: Floats) -> Predictive:
    """The normal distribution that has the forecast's interval. A bound that cut the interval takes the rest."""
    assert forecast.std is not None
    lower, upper = np.asarray(forecast.lower), np.asarray(forecast.upper)
    cut_below, cut_above = lower <= bounds[0], upper >= bounds[1]
    half = np.maximum((upper - lower) / 2, Z90 * forecast.std * (cut_below | cut_above))
    median = (lower + upper) / 2 + (half - (upper - lower) / 2) * (1.0 * cut_above - cut_below)
    return Predictive(median, half, half)


def scores_of(departures: Floats, odds: Predictive, noise: Floats) -> Floats:
    """(sample, row, state) normal scores, from the ensemble's (member, row, state) departures from its mean.

    The members, scaled, give the variance that the forecast gains as it runs, as far as they are that wide. The
    rest is `noise`.
    """
    width = departures.std(axis=0) + 1e-300
    half = odds.above + 1e-300
    share = np.minimum(Z90 * width / half, np.sqrt(1 - (half.min(axis=0) / half) ** 2))
    return np.asarray(share * departures[: len(noise)] / width + np.sqrt(1 - share**2) * noise)


def with_odds(
    forecast: Forecast,
    odds: Odds,
    thresholds: Mapping[str, Floats],
    bounds: Floats,
    process: ErrorProcess | None,
    seed: int,
) -> Forecast:
    """`thresholds` has each state's, in the model's units, for each suffix of a probability."""
    if forecast.more:  # the paths of a random process have answered
        return forecast
    law = predictive_of(forecast, bounds)
    values = [law.quantile(percent / 100).clip(*bounds) for percent in odds.quantiles]
    if odds.samples and forecast.members and process:
        leads, departures = forecast.members
        values += [*law.at(scores_of(departures, law, process(leads, odds.samples, seed))).clip(*bounds)]
    elif odds.samples:  # nothing is forecast
        values += [forecast.states] * odds.samples
    more = dict(zip(replace(odds, above=()).suffixes(""), values, strict=True))
    for suffix, threshold in thresholds.items():
        more[suffix] = cut_at(law.exceedance(threshold), threshold, *bounds)
    return replace(forecast, more=more, thresholds=thresholds, members=None)
