"""Quality flags: which variables hold them, and which of their values reject a reading."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dynamend.arrays import Bools
from dynamend.errors import InputError
from dynamend.io.names import find, listed, plain, station_text
from dynamend.io.reading import Reading

_FLAG = r"(?:qc|qa|qf|qartod|quality|q?flags?)(?:flags?|code|control|level|agg)?"
_REJECTS = re.compile(
    r"(?<!not.)(?<!no.)(?<![a-z])(bad|fail|suspect|missing|invalid|erro|doubt|dubious|question|reject|spike|poor"
    r"|worst|fault|unusable|(non|mal).?function|no.data|low.quality|out(side|.of)|not.(good|valid|usable))"
)
_IOC_GOOD, _IOC_BAD = (0, 1, 2, 5, 7, 8), (3, 4, 9)  # as Argo, OceanSITES and QARTOD count


def flags_by_variable(variables: Mapping[str, Mapping[Any, Any]], reading: Reading) -> dict[str, list[str]]:
    """From each variable's attributes: the flags that it names, that are named after it, or that serve all.

    Under "" are those for all: a bare `quality`, and any other that --keep names.
    """
    found: dict[str, list[str]] = {}
    spelt = {plain(name): name for name in variables}
    for name, attrs in variables.items():
        for other in str(attrs.get("ancillary_variables", "")).split():
            about = variables.get(other, {})
            if "flag_meanings" in about or "flag" in str(about.get("standard_name")):
                found.setdefault(name, []).append(other)
    named = {flag for flags in found.values() for flag in flags}
    for word, name in spelt.items():
        prefix = f"{_FLAG}|q" if name.lower().startswith("q_") else _FLAG
        parts = re.fullmatch(rf"(.+?){_FLAG}|(?:{prefix})(.+)", word)
        if name in named:
            continue
        if parts and (owner := spelt.get(parts[1] or parts[2])) and not re.fullmatch(_FLAG, word):
            found.setdefault(owner, []).append(name)
        elif re.fullmatch(_FLAG, word) or find(name, reading.keep):
            found.setdefault("", []).append(name)
    return found


def rejected(
    flags: np.ndarray, name: str, attrs: Mapping[Any, Any], reading: Reading, label: str, sure: bool
) -> Bools:
    """By --keep, CF's `flag_meanings`, or the words themselves. Bare codes count only in a `sure` flag."""
    codes, distinct = pd.factorize(flags.ravel(), use_na_sentinel=False)
    words = [station_text(value) for value in distinct.tolist()]
    numbers = pd.to_numeric(pd.Series(words, dtype=object), errors="coerce").to_numpy(float)
    known, bad = np.isfinite(numbers), np.array([bool(_REJECTS.search(word.lower())) for word in words], bool)
    given = set(numbers[known])
    if key := find(name, reading.keep):
        kept = {station_text(code).casefold() for code in reading.keep[key]}
        bad = np.array(["all" not in kept and word.casefold() not in kept for word in words], bool)
    elif "flag_meanings" in attrs and attrs.keys() & {"flag_values", "flag_masks"} and given:
        bad[known] = _by_meanings(numbers[known].astype(np.int64), attrs)
    elif (
        bad.any() or not sure or (numbers[known] % 1).any()
    ):  # fractions are measurements, such as cloud water
        pass
    elif (
        given <= {*_IOC_GOOD, *_IOC_BAD} and 1 in given and 0 not in given and (known.all() or len(given) > 1)
    ):
        bad = np.isin(numbers, _IOC_BAD)
    elif 1 < len(words) < 30 and all(len(word) < 3 or word.isdigit() for word in words):
        usual = words[np.bincount(codes).argmax()]
        raise InputError(
            f"{label}: the flag {name} holds {listed(sorted(word or 'blanks' for word in words), 12)}, and does not "
            f"say which mean good. Give those, as in --keep {name}={usual or ','}, or --keep {name}=all."
        )
    return bad[codes].reshape(flags.shape)


def _by_meanings(flags: np.ndarray, attrs: Mapping[Any, Any]) -> Bools:
    """CF 3.5: a meaning holds where flag & mask equals its value, or is not zero if there are only masks."""
    meanings = re.split(r"[\s,]+", str(attrs["flag_meanings"]).strip().lower())
    masks, values = (_integers(attrs.get(key, ())) for key in ("flag_masks", "flag_values"))
    bad = np.zeros(len(flags), bool)
    for k, meaning in enumerate(meanings[: max(len(masks), len(values))]):
        if _REJECTS.search(meaning):
            masked = flags & masks[k] if masks else flags
            bad |= masked == values[k] if values else masked != 0
    return bad


def _integers(stated: Iterable[Any] | str) -> list[int]:
    return list(map(int, re.findall(r"-?\d+", stated) if isinstance(stated, str) else np.atleast_1d(stated)))
