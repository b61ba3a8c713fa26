"""Values that stand for no value: fills, those outside a valid range, and codes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.io.reading import Reading

_DIGITS = (
    ["9" * n for n in range(3, 9)] + [d + "999" for d in "678"] + ["888", "8888", "88888", "7777", "77777"]
)
_USUAL_CODES = (
    *(99, 99.9, 99.99),
    *(code for digits in _DIGITS for shift in (0, 1, 2) if (code := int(digits) / 10**shift) > 700),
    *(32767, 32768, 65535, 1e10, 1e20),
)
_FILL = 1e30  # NetCDF leaves 9.97e36 where nothing was written


def blanked(values: Floats, reading: Reading, attrs: Mapping[Any, Any] = {}) -> Floats:
    """A float64 copy with NaN for infinities, fills, the codes that were declared, and what `attrs` call invalid."""
    values = np.asarray(values)
    result = values.astype(float, order="C")
    if values.size and not -_FILL < np.fmin.reduce(values, None) <= np.fmax.reduce(values, None) < _FILL:
        result[np.abs(result) >= _FILL] = np.nan
    for code in reading.missing:
        try:
            result[values == float(code)] = np.nan
        except ValueError:
            continue  # a word, which the table reader has dealt with
    if "none" not in reading.missing and (limits := valid_range(attrs)):
        slack = 1e-6 * max((abs(end) for end in limits if np.isfinite(end)), default=0)  # single precision
        result[(result < limits[0] - slack) | (result > limits[1] + slack)] = np.nan
    return result


def valid_range(attrs: Mapping[Any, Any]) -> tuple[float, float] | None:
    if not attrs.keys() & {"valid_range", "valid_min", "valid_max"}:
        return None
    stated = attrs.get("valid_range", [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)])
    try:
        low, high = map(
            float, re.split(r"[\s,]+", stated.strip(" []")) if isinstance(stated, str) else np.ravel(stated)
        )
    except ValueError:
        return None
    return (low, high) if low < high else None


def refuse_codes(values: Floats, reading: Reading, what: str) -> None:
    """Stop at a value such as -9999 that lies far from all the others."""
    if "none" in reading.missing:
        return
    for extreme in _coded_extremes(values):
        distinct = np.unique(values[np.isfinite(values)])
        others = distinct[~np.isclose(np.abs(distinct)[:, None], _USUAL_CODES[3:], rtol=1e-7).any(1)]
        others = others[others != extreme]
        # Single precision rounds the longest codes to powers of ten, which are also ordinary constants.
        if not others.size and (abs(extreme) < 999 or extreme in (1e6, 1e7, 1e8)):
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


def _coded_extremes(values: Floats) -> list[float]:
    extremes = (reduce(values, None, initial=np.nan) for reduce in (np.fmin.reduce, np.fmax.reduce))
    return [
        extreme
        for extreme in extremes
        if any(abs(abs(extreme) - code) <= 1e-7 * code for code in _USUAL_CODES)
    ]


@dataclass(frozen=True)
class WithoutCodes:
    """Refuses a code in any frame that is read. The first `context` frames show what is usual."""

    read: Callable[[int, int], Floats]
    context: int
    reading: Reading
    what: str

    def __call__(self, start: int, stop: int) -> Floats:
        block = self.read(start, stop)
        if _coded_extremes(block):
            refuse_codes(np.vstack([block, self.read(0, self.context)]), self.reading, self.what)
        return block
