"""What a user may ask of a predictive distribution, and the columns that answer it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from dynamend.core.intervals import is_probability
from dynamend.errors import InputError

MOST_SAMPLES = 10_000

type Thresholds = float | Iterable[float] | Mapping[str, float | Iterable[float]]


@dataclass(frozen=True)
class Odds:
    """`quantiles` are in percent. `above` pairs a variable, or "" for all, with a value in its units."""

    quantiles: tuple[float, ...] = ()
    above: tuple[tuple[str, float], ...] = ()
    samples: int = 0

    @classmethod
    def of(cls, quantiles: float | Iterable[float] = (), above: Thresholds = (), samples: int = 0) -> Odds:
        percents = _numbers(quantiles, "--quantiles")
        if wrong := [percent for percent in percents if not 0 < percent < 100]:
            raise InputError(
                f"--quantiles {wrong[0]:g}: give percentages between 0 and 100, such as 5,50,95."
            )
        if len(percents) > 1 and 0.5 <= max(percents) < 1:
            raise InputError(
                f"--quantiles takes percentages: write {100 * max(percents):g} for {max(percents):g}."
            )
        if not (isinstance(samples, Integral) and 0 <= samples <= MOST_SAMPLES):
            raise InputError(f"--samples {samples}: give a whole number up to {MOST_SAMPLES:,}.")
        named = above if isinstance(above, Mapping) else {"": above}
        pairs = [(name, value) for name, values in named.items() for value in _numbers(values, "--above")]
        return cls(tuple(sorted(set(percents))), tuple(pairs), int(samples))

    def __bool__(self) -> bool:
        return bool(self.quantiles or self.above or self.samples)

    def spelt(self, spelling: Callable[[str], str | None]) -> Odds:
        """With the thresholds' variables named as a file has them, where there is such a `spelling`."""
        return replace(
            self, above=tuple((key and (spelling(key) or key), value) for key, value in self.above)
        )

    def thresholds(self, name: str) -> list[float]:
        return sorted({value for key, value in self.above if key.lower() in ("", name.lower())})

    def require(self, names: Iterable[str], directions: Iterable[str] = ()) -> None:
        """That each threshold belongs to one of the variables."""
        names = list(names)
        for key, value in self.above:
            if key and key.lower() not in map(str.lower, names):
                raise InputError(
                    f"--above {key}={value:g}: there is no {key}. Use one of: {', '.join(names)}."
                )
        for name in directions:
            if self.thresholds(name):
                raise InputError(f"--above: {name} is a direction, which exceeds nothing. Write NAME=VALUE.")

    def suffixes(self, name: str) -> list[str]:
        """Of the columns that a variable gains: the quantiles, then the probabilities, then the draws."""
        return [
            *(f"_q{'0' * (percent < 10)}{_plain(percent)}" for percent in self.quantiles),
            *(f"_above_{_plain(value)}" for value in self.thresholds(name)),
            *(f"_sample_{number}" for number in range(self.samples)),
        ]

    def among(self, suffixes: Iterable[str], name: str) -> list[str]:
        """Without the probabilities that were asked of other variables."""
        own = set(self.suffixes(name))
        return [each for each in suffixes if each in own or not is_probability(each)]


NO_ODDS = Odds()


def _numbers(given: float | Iterable[float], option: str) -> list[float]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if wrong := [value for value in values if not (isinstance(value, Real) and np.isfinite(value))]:
        raise InputError(f"{option}: {wrong[0]!r} is not a finite number.")
    return [float(value) for value in values]


def _plain(value: float) -> str:
    return np.format_float_positional(value + 0.0, trim="-")
