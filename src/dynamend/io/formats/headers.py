"""Finding the header among a table's first rows, for text files and workbooks alike."""

import re
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

import pandas as pd

from dynamend.errors import InputError
from dynamend.io.names import ROLES, SPELLINGS, date_parts, plain, with_role
from dynamend.io.reading import Reading

MISSING_WORDS = (
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "NaN",
    "nan",
    "NAN",
    "-nan",
    "NULL",
    "null",
    "None",
    "<NA>",
    "#N/A",
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_WORD = re.compile(r"(?!true$|false$|-?inf$)\D+", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}|\d{4}-\d\d$|\d\d?:\d\d")


class Header(NamedTuple):
    names: list[str]
    units: dict[str, str]
    first_row: int


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _filled(row: list[str]) -> int:
    """The width of a row without its trailing separators."""
    return max((k + 1 for k, cell in enumerate(row) if cell), default=0)


def find_header(rows: list[list[str]], reading: Reading, label: str) -> Header:
    """`rows` are the first rows' cells; a comment's first cell is "#". Bare numbers are named c1, c2, ..."""
    cells = {k: row[1:] if row[0] == "#" else row for k, row in enumerate(rows) if any(row)}
    live = [k for k in cells if rows[k][0] != "#"]
    if not live:
        raise InputError(f"{label}: is empty. Check that it is the right file.")
    width = Counter(_filled(rows[k]) for k in live[len(live) // 2 :]).most_common(1)[0][0]
    full = [k for k, row in cells.items() if sum(map(bool, row)) >= max(width - 1, min(width, 2))]
    start = _start_of_data([k for k in full if k in live and _is_data(cells[k], reading)], live, cells, width)
    above = [k for k in cells if k < start and (k in full or (k in live and k + 1 == start and width < 3))]
    # The last row before the data that has usual names; else the last that is not units or a loose comment.
    titles = [k for k in above if not _is_units(cells[k]) and (k in live or _filled(cells[k]) == width)]
    named = [k for k in above if _has_role(cells[k], reading)]
    choices = (
        [k for k in named if not _is_units(cells[k])]
        or named[:1]
        or titles
        or [k for k in above if k in live]
    )
    given = (reading.header_row or 0) - 1
    if (
        given in cells and not is_value(cells[given][0]) and _filled(cells[given]) >= width
    ):  # if it fits this file
        choices, start = (
            [given],
            next((k for k in live if k > given and any(map(is_value, cells[k]))), given + 1),
        )
    if not choices:
        return Header([f"c{k + 1}" for k in range(width)], {}, start)
    top = choices[-1]
    names = cells[top][: _filled(cells[top])]
    between = list(
        takewhile(lambda k: not any(map(is_value, cells[k])), (k for k in cells if top < k < start))
    )
    stated = next((cells[k] for k in between if _is_units(cells[k])), [])
    units = {
        name: cell.strip("[]()") for name, cell in zip(names, stated, strict=False) if cell.strip("-[]()")
    }
    skipped = between if stated or with_role("time", names, reading) else []
    return Header(names, units, max([top, *skipped]) + 1)


def _start_of_data(values: list[int], live: list[int], cells: dict[int, list[str]], width: int) -> int:
    """The first row of values that no row of names follows. Notes may have numbers too."""
    if not values:
        return live[0] + 1
    last = values[-1]
    names = [
        k for k in live if k < last and k not in values and _filled(cells[k]) >= width and _is_names(cells[k])
    ]
    early = [k for k in names if k < 60 and cells[k] != cells[names[0]]] or names[:1]
    later = [k for k in values if not early or k > early[-1] or cells[early[-1]] == cells[live[0]]]
    return later[0]


def _is_names(row: list[str]) -> bool:
    return not any(map(is_value, row)) and not all(cell in MISSING_WORDS for cell in row)


def _has_role(row: list[str], reading: Reading) -> bool:
    return any(with_role(role, row, reading) for role in ROLES if role != "station") or bool(date_parts(row))


def _is_data(row: list[str], reading: Reading) -> bool:
    """A wide table's header may be all station numbers but for its first cell."""
    if with_role("time", row[:2], reading) and len(row[0] + row[-1]) > 2 and not any(map(_DATE.match, row)):
        return False
    return any(map(is_value, row)) and (row[0] != "" or any(map(_DATE.match, row)) or "." in "".join(row))


def _is_units(row: list[str]) -> bool:
    usual = r"[\[(].*[\])]|.*[/°%].*|-|deg.*|m|cm|mm|s|K|C|Pa|hPa|UTC|m s-1|yyyy.*"
    if any(plain(cell) in ("time", "date", "datetime", "timestamp") for cell in row):
        return False
    return not any(map(is_value, row)) and any(re.fullmatch(usual, cell) for cell in row)


def text_columns(names: list[str], sample: list[list[str]], reading: Reading) -> set[int]:
    """Station ids, codes with a leading zero, and words stay as they are written."""
    station = with_role("station", names, reading)

    def is_text(index: int, name: str) -> bool:
        cells = [row[index] for row in sample if index < len(row) and row[index] not in MISSING_WORDS]
        if name == station or plain(name) in SPELLINGS["station"]:
            return not are_measurements(cells) or name == reading.station
        words = bool(cells) and not reading.missing and all(map(_WORD.fullmatch, cells))
        return words or any(cell[0] == "0" and cell[1:].isdigit() for cell in cells)

    return {index for index, name in enumerate(names) if is_text(index, name)}


def are_measurements(cells: list[str]) -> bool:
    """A column called `gauge` or `sensor` may hold what was measured, rather than a name."""
    decimals = [cell for cell in cells if re.fullmatch(r"[+-]?\d*[.,]\d*[1-9]\d*([eE].*)?", cell)]
    return len(set(decimals)) > max(len(cells) / 2, 5)


def tidied(table: pd.DataFrame, header: Header, label: str) -> pd.DataFrame:
    """Name the columns, and drop empty rows and the empty columns that trailing separators leave."""
    names = [*header.names, *[""] * (table.shape[1] - len(header.names))]
    empty = table.isna().all().to_numpy()
    if len(table) and not empty[len(header.names) :].all():
        raise InputError(
            f"{label}: its rows have more cells than the header has names ({len(header.names)}). Name every "
            "column, and quote cells that hold the separator."
        )
    table.columns = pd.Index([name or f"Unnamed: {k}" for k, name in enumerate(names)])
    table = table.loc[:, [bool(name) or not blank for name, blank in zip(names, empty, strict=True)]]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{label}: has two columns named {twice!r}. Rename or remove one.")
    table = table.dropna(how="all").reset_index(drop=True)
    if table.empty:
        raise InputError(f"{label}: has a header but no rows. Check that it is the right file.")
    for name in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
        if any(str(cell).startswith("'") for cell in table[name].unique()):
            table[name] = table[name].str.replace(r"^'(?=[=@+-])", "", regex=True)  # undoes the formula guard
    if header.units:
        table.attrs["units"] = header.units
    return table
