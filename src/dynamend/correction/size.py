"""How large a correction may be, and how a very long record is thinned for the fit."""

import numpy as np

from dynamend.core.case import Case
from dynamend.core.matching import Matches
from dynamend.errors import InputError

MOST_SITES = 5_000_000
MOST_OBSERVATIONS = 50_000_000
FITTED_OBSERVATIONS = 3_000_000
_STRETCHES = 40


def require_within_limits(case: Case) -> None:
    for name, field in case.fields.items():
        if len(field.sites) > MOST_SITES:
            raise InputError(
                f"{name}: has {len(field.sites):,} sites, and the limit is {MOST_SITES:,}. Correct a region or a "
                "level at a time."
            )
    for name, observations in case.observations.items():
        if len(observations.values) > MOST_OBSERVATIONS:
            raise InputError(
                f"{name}: has {len(observations.values):,} observations, and the limit is {MOST_OBSERVATIONS:,}. "
                "Give fewer times or stations."
            )


def thinned(matches: Matches, step: float) -> Matches:
    """Past a few million, more observations add memory and no accuracy. Keep stretches, first to last.

    A reading with a span counts once for each `step` in it.
    """
    count = matches.spans.length.sum() / step if matches.spans else len(matches.observed)
    share, times = FITTED_OBSERVATIONS / count, matches.points.times
    if share >= 1 or len(moments := np.unique(times)) < 2 * _STRETCHES:
        return matches
    kept = (np.linspace(0, _STRETCHES + 0.999 * share, len(moments)) % 1 < share)[
        np.searchsorted(moments, times)
    ]
    return matches.take(kept)
