"""Codes that stand for a missing value."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io.reading import Reading

_USUAL_CODES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 32767, 32768, 1e10, 1e20)
_FILL = 1e30  # NetCDF leaves 9.97e36 where nothing was written


def blanked(values: Floats, reading: Reading) -> Floats:
    """A float64 copy with NaN for infinities, fill values and the codes that were declared."""
    values = np.asarray(values)
    result = values.astype(float, order="C")
    if values.size and not -_FILL < np.fmin.reduce(values, None) <= np.fmax.reduce(values, None) < _FILL:
        result[np.abs(result) >= _FILL] = np.nan
    for code in reading.missing:
        try:
            result[values == float(code)] = np.nan
        except ValueError:
            continue  # a word, which the table reader has dealt with
    return result


def refuse_codes(values: Floats, reading: Reading, what: str) -> None:
    """Stop at a value such as -9999 that lies far from all the others."""
    known = values[np.isfinite(values)]
    if "none" in reading.missing or not known.size:
        return
    for extreme in (known.min(), known.max()):
        if not np.isclose(abs(extreme), _USUAL_CODES, rtol=1e-7).any():
            continue
        others = known[
            ~np.isclose(np.abs(known)[:, None], _USUAL_CODES[3:], rtol=1e-7).any(1) & (known != extreme)
        ]
        if not others.size and abs(extreme) < 999:
            continue
        low, high = (others.min(), others.max()) if others.size else (0, 0)
        if (
            max(low - extreme, extreme - high) > max(high - low, 0.3 * abs(extreme))
            or extreme <= -99 < 0 <= low
        ):
            raise InputError(
                f"{what} holds {extreme:g}, far from its other values ({low:g} to {high:g}). If that means "
                f"missing, pass --missing={extreme:g}; if it is real, pass --missing none."
            )
