"""The stages that add quantiles, probabilities and draws to the estimates."""

from dataclasses import dataclass

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import SUFFIXES
from dynamend.correction.pipeline import Block
from dynamend.predictive.copula import Scores
from dynamend.predictive.quantiles import cut_at


@dataclass(frozen=True)
class Describe:
    """Adds columns in the order of `Odds.suffixes`. The distribution is moved as conserving moved the estimate, and
    cut at the `bounds`. `thresholds` are in the units of the fit.
    """

    name: str
    percents: tuple[float, ...]
    thresholds: list[float]
    scores: Scores | None
    bounds: tuple[float, float]
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        odds, shift, (low, high) = block.predictive[self.name], block.shifts.get(self.name, 0.0), self.bounds
        columns = [block.columns[self.name]]
        columns += [(odds.quantile(percent / 100) + shift).clip(low, high)[None] for percent in self.percents]
        for value in self.thresholds:
            chance = odds.exceedance(np.asarray(value - shift))
            columns.append(cut_at(chance, value, low, high)[None])
        if self.scores:
            request = block.request
            draws = odds.at(
                self.scores(request.times, request.place, block.regimes.get(self.name, (1, 0, 0)))
            )
            columns.append(
                draws % 360 if odds.transform.kind == "circular" else (draws + shift).clip(low, high)
            )
        return state, block.noting(self.name, columns=np.concatenate(columns))


@dataclass(frozen=True)
class OrderOdds:
    """Where the simulation has `low` ≤ `high`, so has each of the first `quantiles` and of the last `samples`."""

    low: str
    high: str
    quantiles: int
    samples: int
    start = None

    def step(self, state: None, block: Block) -> tuple[None, Block]:
        if not block.asked:
            return state, block
        low, high = block.columns[self.low].copy(), block.columns[self.high].copy()
        holds = block.simulated[self.low] <= block.simulated[self.high]
        rows: Floats = np.r_[len(SUFFIXES) + np.arange(self.quantiles), -self.samples : 0]
        crossed = holds & (low[rows] > high[rows])
        low[rows], high[rows] = (
            np.where(crossed, high[rows], low[rows]),
            np.where(crossed, low[rows], high[rows]),
        )
        return state, block.noting(self.low, columns=low).noting(self.high, columns=high)
