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

_FLAG = r"qc|qa|qf|q?flags?|qcflags?|quality(flag|code|control|level)?|status(flag)?"
_REJECTS = re.compile(
    r"(?<!not.)(?<![a-z])(bad|fail|suspect|missing|invalid|erro|doubt|dubious|question|reject|spike|poor|worst"
    r"|unusable|no.data|low.quality|out.of.range|not.(good|valid|usable))"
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
            if "flag_meanings" in variables.get(other, {}):
                found.setdefault(name, []).append(other)
    named = {flag for flags in found.values() for flag in flags}
    for word, name in spelt.items():
        parts = re.fullmatch(rf"(.*?)(?:{_FLAG})|(?:{_FLAG}|q)(.+)", word)
        owner = parts and (parts[1] or parts[2] or "")
        if name in named:
            continue
        if owner and owner in spelt and (parts[1] or re.match(r"(?i)q_|qc|qf|flag|quality", name)):  # type: ignore[index]
            found.setdefault(spelt[owner], []).append(name)
        elif owner == "" or find(name, reading.keep):
            found.setdefault("", []).append(name)
    return found


def rejected(
    flags: np.ndarray, name: str, attrs: Mapping[Any, Any], reading: Reading, label: str, own: bool
) -> Bools:
    """By --keep, CF's `flag_meanings`, the words themselves, or the usual numbers of a variable's `own` flag."""
    codes, distinct = pd.factorize(flags.ravel())
    words = [station_text(value) for value in distinct.tolist()]
    numbers = pd.to_numeric(pd.Series(words, dtype=object), errors="coerce").to_numpy(float)
    if key := find(name, reading.keep):
        kept = {station_text(code).casefold() for code in reading.keep[key]}
        bad = np.array(["all" not in kept and word.casefold() not in kept for word in words], bool)
        return np.append(bad, not kept & {"all", ""})[codes].reshape(flags.shape)
    if (
        "flag_meanings" in attrs
        and ("flag_values" in attrs or "flag_masks" in attrs)
        and np.isfinite(numbers).all()
    ):
        bad = _by_meanings(numbers.astype(np.int64), attrs)
    elif np.isnan(numbers).any() or not (own or re.match(r"q", plain(name))):
        bad = np.array([bool(_REJECTS.search(word.lower())) for word in words], bool)
    elif (
        np.isin(numbers, _IOC_GOOD + _IOC_BAD).all()
        and not {0, 1} <= set(numbers)
        and set(numbers) - {0, 9, 2}
    ):
        bad = np.isin(numbers, _IOC_BAD)
    elif len(words) > 1 and (own or len(words) < 12):
        raise InputError(
            f"{label}: the flag {name} holds {listed(sorted(words), 12)}, and does not say which mean good. Give "
            f"those, as in --keep {name}={words[np.bincount(codes[codes >= 0]).argmax()]}, or --keep {name}=all."
        )
    else:
        bad = np.zeros(len(words), bool)
    return np.append(bad, False)[codes].reshape(flags.shape)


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
