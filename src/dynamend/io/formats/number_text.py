"""Numbers written with decimal commas, grouped digits or a typographic minus."""

import re

import pandas as pd

from dynamend.errors import InputError

_LOOSE = re.compile(r"[+\-−]?[\d.,]*\d(?:[ '’\u00a0\u202f]?\d|[.,])*(?:[eE][+\-−]?\d+)?")
_SPACED = re.compile(r"[+-]?\d{1,3}([ '’\u00a0\u202f]\d{3})+([.,]\d*)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+([.,]\d*)?") for mark in ".,"}


def looks_numeric(cell: str) -> bool:
    return bool(_LOOSE.fullmatch(cell)) and not re.fullmatch(r"\d\d?\.\d\d?\.\d\d(\d\d)?\.?", cell)


def as_numbers(column: pd.Series, decimal: str, label: str) -> pd.Series:
    """A text column of numbers, as floats. If a few cells are not, it stays text, spelt plainly."""
    cells = column.dropna()
    sample = [str(cell).strip() for cell in cells.head(200)]
    if 2 * sum(map(looks_numeric, sample)) <= len(sample):
        return column
    group = "." if decimal == "," else ","
    text = {cell: str(cell).strip().replace("−", "-") for cell in cells.unique()}
    marked = [cell for cell in text.values() if group in cell and looks_numeric(cell)]
    grouped = all(_GROUPED[group].fullmatch(cell) for cell in marked)
    if marked and grouped and not any(decimal in cell or cell.count(group) > 1 for cell in text.values()):
        raise InputError(
            f"{label}: in column {column.name!r}, {marked[0]!r} could be a decimal or a thousands mark. "
            "Save the table without thousands marks, and with one kind of decimal mark."
        )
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
