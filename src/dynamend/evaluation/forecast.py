"""What one side says of each true value, and the scores of that as a distribution."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from dynamend.arrays import Floats
from dynamend.evaluation import metrics

_LEVELS = 200  # at which the CRPS of quantiles is integrated


@dataclass(frozen=True, eq=False)
class Forecast:
    """`members` are (row, member). `quantiles` are keyed by level, from 0 to 1, and `chances` by threshold.

    What is not stated comes from the members, or else from the quantiles, or else the `value` is taken as certain.
    """

    value: Floats
    members: Floats | None
    quantiles: dict[float, Floats]
    chances: dict[float, Floats]

    @classmethod
    def of(cls, columns: Mapping[str, Floats], side: str) -> Forecast:
        def keyed(prefix: str, unit: float) -> dict[float, Floats]:
            keys = {float(key.removeprefix(prefix)) / unit: key for key in columns if key.startswith(prefix)}
            return {number: columns[keys[number]] for number in sorted(keys)}

        quantiles = {level: values for level, values in keyed(f"{side}_q", 100).items() if 0 < level < 1}
        return cls(columns[side], columns.get(f"{side} members"), quantiles, keyed(f"{side}_above_", 1))

    @property
    def certain(self) -> bool:
        return self.members is None and len(self.quantiles) < 2

    def quantile(self, level: float) -> Floats:
        """Between and beyond stated quantiles it is linear in Φ⁻¹(level), which is exact for a Gaussian."""
        if level in self.quantiles:
            return self.quantiles[level]
        if self.members is not None:
            return _member_quantile(self.members, level)
        if self.certain:
            return self.value
        levels = list(self.quantiles)
        after = int(np.clip(np.searchsorted(levels, level), 1, len(levels) - 1))
        low, high = levels[after - 1], levels[after]
        share = (ndtri(level) - ndtri(low)) / (ndtri(high) - ndtri(low))
        return self.quantiles[low] + share * (self.quantiles[high] - self.quantiles[low])

    def chance(self, threshold: float) -> Floats:
        """The probability of a value above the threshold."""
        if threshold in self.chances:
            return self.chances[threshold]
        if self.members is not None:
            return (self.members > threshold).sum(axis=-1) / np.isfinite(self.members).sum(axis=-1).clip(1)
        if self.certain:
            return (self.value > threshold).astype(float)
        scores, values = ndtri(list(self.quantiles)), np.array(list(self.quantiles.values()))
        after = (values <= threshold).sum(axis=0).clip(1, len(scores) - 1)
        low, high = (np.take_along_axis(values, index[None], 0)[0] for index in (after - 1, after))
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.where((low == high) & (low == threshold), np.inf, (threshold - low) / (high - low))
        share += 1e-9  # a threshold that equals the median gives no warning
        return ndtr(-scores[after - 1] - share * (scores[after] - scores[after - 1]))

    def crps(self, truth: Floats) -> Floats:
        """For each row. Of quantiles it is 2 ∫ quantile loss d(level)."""
        if self.members is not None:
            return metrics.crps_of_rows(self.members, truth)
        if self.certain:
            return np.abs(self.value - truth)
        return 2 * self.quantile_loss(truth, ((np.arange(_LEVELS) + 0.5) / _LEVELS).tolist())

    def quantile_loss(self, truth: Floats, levels: Collection[float]) -> Floats:
        """For each row, the mean over the levels."""
        total = np.zeros(len(truth))
        for level in levels:
            total += metrics.pinball(self.quantile(level), truth, level)
        return total / len(levels)


def forecasts_of(columns: Mapping[str, Floats]) -> dict[str, Forecast]:
    return {side: Forecast.of(columns, side) for side in ("estimate", "baseline") if side in columns}


def thresholds_of(forecasts: Iterable[Forecast], above: Iterable[float]) -> list[float]:
    """Those that a side has probabilities for, and those `above`."""
    return sorted({*above, *(threshold for each in forecasts for threshold in each.chances)})


def distribution_scores(columns: Mapping[str, Floats], side: str, above: Iterable[float]) -> dict[str, float]:
    """Those that either side calls for, so that the two can be compared."""
    truth, sides = columns["truth"], forecasts_of(columns)
    own, found = sides[side], {}
    if not all(each.certain for each in sides.values()):
        found["crps"] = metrics.known_mean(own.crps(truth))
    if levels := next((each.quantiles for each in sides.values() if each.quantiles), None):
        found["quantile_loss"] = metrics.known_mean(own.quantile_loss(truth, levels))
    for threshold in thresholds_of(sides.values(), above):
        chance, happened = own.chance(threshold), (truth > threshold).astype(float)
        scores = {"events": int(happened.sum())} | {
            m.__name__: m(chance, happened) for m in metrics.OF_EVENTS
        }
        found |= {f"{key}_above_{threshold:.12g}": value for key, value in scores.items()}
    return found


def _member_quantile(members: Floats, level: float) -> Floats:
    """The inverse of the distribution that the members with a value make up."""
    rank = np.ceil(level * np.isfinite(members).sum(axis=-1, keepdims=True) - 1e-9).astype(int) - 1
    return np.take_along_axis(np.sort(members, axis=-1), rank.clip(0), -1)[..., 0]
