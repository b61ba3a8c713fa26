"""What a variable's values say of its bounds, and which kinds of error those leave to choose among."""

import re
from dataclasses import replace

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import at_frames, sample_frames
from dynamend.core.matching import Matches
from dynamend.core.periods import DAY
from dynamend.core.transforms import Transform
from dynamend.errors import InputError
from dynamend.io.interpret.units import standard_spelling

_SHARE_NAME = (
    r"humid|cover|fraction|ice.?conc|^(ice|clouds?)$|(^|[\W_])(rh\w*|hurs?|clt|[thml]cc|siconc|aice)($|[\W_])"
)
_ZEROS = 0.05


def inferred_bounds(field: Field, matches: Matches, stated: tuple[float, float]) -> Transform:
    """An additive error, inside the `stated` bounds and any that the whole field and the sensors agree on.

    Zero is a bound if neither side goes below it, and the readings lean towards it. So is 1 or 100 for a
    share, which units or a name must suggest unless readings pile up there.
    """
    if field.circular:
        return Transform("circular")
    observed = matches.observed
    simulated = np.r_[matches.simulated, at_frames(field, sample_frames(field)).ravel()]
    spread, units = float(observed.std()), standard_spelling(field.units or "")
    (least, most) = np.quantile(observed, [0.003, 0.997])
    lowest = np.nanmin(simulated)
    highest = np.nanmax(simulated)
    low, high, slack = -np.inf, np.inf, 0.05 * spread
    if min(least, lowest) >= -0.02 * spread and units not in ("degC", "degF"):
        if has_zeros(observed) or (observed.mean() < 3 * spread and np.median(observed) < observed.mean()):
            low = 0.0
        hinted = units == "percent" or (
            units in ("", "1") and re.search(_SHARE_NAME, field.name, re.IGNORECASE)
        )
        for top in (1.0, 100.0):
            if top / 2 < most <= top and highest <= 1.1 * top and (hinted or np.mean(observed == top) > 0.01):
                low, high, slack = 0.0, top, 0.1 * top
    if np.isfinite(stated).any():
        low, high = (
            given if np.isfinite(given) else found for given, found in zip(stated, (low, high), strict=True)
        )
    return Transform("additive", low, high, slack=np.inf if np.isfinite(stated).all() else slack)


def has_zeros(observed: Floats) -> bool:
    return bool(np.mean(observed == 0) >= _ZEROS)


def keeps_zeros(field: Field, matches: Matches) -> bool:
    """Whether the simulation is zero for part of most days, and next to nothing is observed then, as with sunshine."""
    zero, sizes = matches.simulated == 0, np.abs(matches.observed)
    if not field.calendar or zero.mean() < _ZEROS or sizes[zero].mean() >= 0.005 * sizes.mean():
        return False
    day = matches.points.times // DAY
    return bool(np.isin(day[zero], day[~zero]).mean() > 0.5)


def candidate_transforms(name: str, bounds: Transform, matches: Matches, kind: str | None) -> list[Transform]:
    """The simplest first; only the `kind`, if one was asked for."""
    if bounds.kind == "circular" or kind == "additive":
        return [bounds]
    if kind == "bounded" and not np.isfinite([bounds.low, bounds.high]).all():
        raise InputError(f"--error {name}=bounded: needs both bounds. Give them, as in --bounds {name}=0,1.")
    if kind in ("factor", "root"):
        if bounds.high <= 0:
            raise InputError(f"--error {name}={kind}: needs positive values, which its --bounds rule out.")
        if np.quantile(np.r_[matches.observed, matches.simulated], 0.01) < -0.02 * matches.observed.std():
            raise InputError(f"--error {name}={kind}: {name} takes negative values. Use additive.")
        bounds = replace(bounds, low=max(bounds.low, 0))
    kinds = [kind] if kind else ["additive"]
    if not kind and np.isfinite([bounds.low, bounds.high]).all():
        kinds += ["bounded"]
    elif not kind and bounds.low == 0:
        kinds += ["root" if has_zeros(matches.observed) else "factor"]
    return [replace(bounds, kind=each, offset=_offset(matches) * (each == "factor")) for each in kinds]


def _offset(matches: Matches) -> float:
    """A low positive value, so that the logarithm does not magnify zeros and the noise near them."""
    values = np.r_[matches.observed, matches.simulated]
    positive = values[values > 0]
    if not len(positive):
        return 1.0
    return float(positive.mean() / 2 if has_zeros(matches.observed) else np.quantile(positive, 0.05))
