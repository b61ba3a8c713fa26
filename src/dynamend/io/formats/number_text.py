"""Numbers written with decimal commas, grouped digits or a typographic minus."""

import re

import numpy as np
import pandas as pd

from dynamend.arrays import Floats
from dynamend.errors import InputError

_LOOSE = re.compile(r"(?:[<>≤≥]=? ?)?[+\-−]?[\d.,]*\d(?:[ '’\u00a0\u202f]?\d|[.,])*(?:[eE][+\-−]?\d+)?")
_SPACED = re.compile(r"[+-]?\d{1,3}([ '’\u00a0\u202f]\d{3})+([.,]\d*)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+([.,]\d*)?") for mark in ".,"}


def looks_numeric(cell: str) -> bool:
    return bool(_LOOSE.fullmatch(cell)) and not re.fullmatch(r"\d\d?\.\d\d?\.\d\d(\d\d)?\.?", cell)


def could_be_grouped(values: Floats) -> bool:
    """Whether parsed numbers are such as 1.234 beside 987 would give."""
    whole = values % 1 == 0
    parts = np.abs(values[~whole & np.isfinite(values)])
    return bool(
        len(parts)
        and values[whole].any()
        and parts.min() > 1
        and np.nanmax(np.abs(values)) < 1000
        and np.allclose(1000 * parts, np.round(1000 * parts), rtol=0, atol=1e-6)
    )


def refuse_grouped(cells: pd.Series, mark: str, label: str) -> None:
    """Decimals would not all have three digits while other numbers have none."""
    cells = cells.dropna().str.strip()
    marked = cells.str.contains(mark, regex=False)
    if (~marked & (cells != "0")).any() and cells[marked].str.fullmatch(_GROUPED[mark].pattern).all():
        raise _unclear_mark(label, cells.name, cells[marked].iloc[0])


def _unclear_mark(label: str, name: object, cell: str) -> InputError:
    return InputError(
        f"{label}: in column {name!r}, {cell!r} could have a decimal or a thousands mark. Give the decimal mark, as "
        "--decimal . or --decimal ,"
    )


def as_numbers(column: pd.Series, decimal: str, settled: bool, label: str) -> pd.Series:
    """A text column of numbers, as floats. If a few cells are not, it stays text, spelt plainly."""
    cells = column.dropna()
    sample = [str(cell).strip() for cell in cells.head(200) if not str(cell).strip().isalpha()]
    if 2 * sum(map(looks_numeric, sample)) <= len(sample):
        return column
    group = "." if decimal == "," else ","
    text = {cell: str(cell).strip().replace("−", "-") for cell in cells.unique()}
    marked = [cell for cell in text.values() if group in cell and looks_numeric(cell)]
    grouped = all(_GROUPED[group].fullmatch(cell) for cell in marked)
    if (
        marked
        and grouped
        and not settled
        and not any(decimal in c or c.count(group) > 1 for c in text.values())
    ):
        raise _unclear_mark(label, column.name, marked[0])
    plain = column.map({cell: _plain(spelt, group if grouped else "") for cell, spelt in text.items()})
    try:
        return plain.astype(float)
    except ValueError:
        return plain


def _plain(cell: str, group: str) -> str:
    if not looks_numeric(cell):
        return cell
    if _SPACED.fullmatch(cell):
        cell = re.sub(r"[^\d.,+-]", "", cell)
    return cell.replace(group, "").replace(",", ".")
