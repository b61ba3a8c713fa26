"""The rows of a comparison by station, season, size of event or lead."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dynamend.arrays import Floats, Ints
from dynamend.core.sites import Sites
from dynamend.errors import InputError
from dynamend.evaluation.comparison import Comparison
from dynamend.io.calendars import parts_of

KINDS = ("station", "season", "size", "lead")
SIZES = {"lower half": 0.0, "50-90%": 0.5, "90-99%": 0.9, "top 1%": 0.99}
_SEASONS = ("DJF", "MAM", "JJA", "SON")
_MOST_STATIONS = 10_000
_FEWEST_RANKED = 16  # values at a place, on average, for ranks of its own


def checked_kinds(by: str | Iterable[str]) -> list[str]:
    kinds = [word.strip() for words in ([by] if isinstance(by, str) else by) for word in words.split(",")]
    if wrong := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"--by {wrong[0]}: give some of {', '.join(KINDS)}.")
    return list(dict.fromkeys(kinds))


def groups_of(comparison: Comparison, kind: str, label: str) -> dict[str, Ints]:
    """The rows of each group that has any. `label` is what messages call the truth."""
    points, columns = comparison.points, comparison.columns
    if kind == "station":
        if len(points.places) > _MOST_STATIONS:
            raise InputError(
                f"{label}: has {len(points.places):,} places, and --by station takes {_MOST_STATIONS:,}. "
                "Use --report, which maps the error."
            )
        place, names = pd.factorize(np.array(place_labels(points.places, range(len(points.places)))))
        return _rows(place[points.place], names.tolist())
    if kind == "season":
        if not comparison.calendar:
            raise InputError(f"{label}: its times are not dates, so it has no seasons. Drop --by season.")
        return _rows(parts_of(points.times, comparison.calendar)[1] % 12 // 3, list(_SEASONS))
    if kind == "lead":
        if "lead" not in columns:
            raise InputError("The estimate has no issue times and leads. Drop --by lead.")
        lead, leads = pd.factorize(columns["lead"], sort=True)
        return _rows(lead, [f"{each / 3600:g}h" if comparison.calendar else f"{each:g}" for each in leads])
    if comparison.circular:
        return {}
    foretold = np.mean([columns[side] for side in ("estimate", "baseline") if side in columns], axis=0)
    return by_size(foretold, points.place)


def by_size(foretold: Floats, place: Ints) -> dict[str, Ints]:
    """By the share of a place's foretold values that are smaller, or of all where places have short records.

    Classes of the true value would reward an estimate that always foretells extremes: the forecaster's dilemma.
    """
    return _rows(
        np.searchsorted(list(SIZES.values()), share_below(foretold, place), "right") - 1, list(SIZES)
    )


def share_below(values: Floats, place: Ints) -> Floats:
    own = place if len(values) >= _FEWEST_RANKED * len(np.unique(place)) else 0 * place
    return (pd.Series(values).groupby(own).rank(method="min").to_numpy() - 1) / np.bincount(own)[own]


def rows_by_number(numbers: Ints) -> dict[int, Ints]:
    """The rows that have each number, which ascend."""
    order = np.argsort(numbers, kind="stable")
    distinct, firsts = np.unique(numbers[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False))


def _rows(numbers: Ints, labels: list[str]) -> dict[str, Ints]:
    return {labels[number]: rows for number, rows in rows_by_number(numbers).items()}


def place_labels(places: Sites, chosen: Iterable[int]) -> list[str]:
    """Names, or else positions."""
    digits = _digits(places)

    def position(place: int) -> str:
        pairs = zip(places.axes, places.positions[place], strict=True)
        return ", ".join(f"{axis} {value:.{digits}g}" for axis, value in pairs) or "the series"

    return [(places.names and places.names[place]) or position(place) for place in chosen]


def _digits(places: Sites) -> int:
    """Enough to tell places apart by a thousandth of the area, however far that is from the origin."""
    some = np.nan_to_num(places.positions[:: 1 + len(places) // 100])
    spread = np.ptp(some, axis=0).max(initial=0)
    return int(np.clip(3.5 + np.log10(np.abs(some).max() / spread), 3, 9)) if spread else 6
