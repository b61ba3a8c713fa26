"""CSV, TSV and blank-separated text, as people really save them."""

import csv
import gzip
import io
import re
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.formats.headers import (
    MISSING_WORDS,
    Header,
    find_header,
    is_date,
    is_number,
    is_value,
    text_columns,
    tidied,
)
from dynamend.io.formats.number_text import as_numbers, could_be_grouped, refuse_grouped
from dynamend.io.reading import Reading

_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 2**23
_BLANKS = " "
_COMMENT = re.compile(r"(?m)^[ \t]*#(?!N/A).*$")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": _BLANKS}


def read_text_table(path: Path, reading: Reading) -> pd.DataFrame:
    from charset_normalizer import from_bytes

    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    fitting = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf)
    text = str(min(fitting, key=lambda match: match.encoding == "cp1252", default="\0"))  # any bytes fit that
    if "\0" in text:
        raise InputError(
            f"{path}: is not plain text: it is damaged, or in another format. Check its extension."
        )
    return parse_table(text.replace("\r\n", "\n").replace("\r", "\n"), reading, str(path))


def parse_table(text: str, reading: Reading, label: str, separator: str | None = None) -> pd.DataFrame:
    lines = text[:_SAMPLE_CHARACTERS].split("\n")[: _SAMPLE_LINES + (reading.header_row or 0)]
    separator = separator or _separator(lines, reading.separator)
    rows = [_cells(line, separator) for line in lines]
    header = find_header(rows, reading, label)
    sample = [row for row in rows[header.first_row :] if row[:1] != ["#"]]
    if separator == _BLANKS:
        header = _with_clock(header, sample)
    width = max(len(header.names), *map(len, sample), 0)
    texts = text_columns(header.names, sample, reading)
    gaps = [*MISSING_WORDS, *(str(code) for code in reading.missing if not is_number(str(code)))]
    body = text[sum(len(line) + 1 for line in lines[: header.first_row]) :]
    body = _without_comments(body, separator, 0 in texts) if "#" in body else body
    if named := next((line for line, row in zip(lines, rows, strict=True) if row == header.names), None):
        body = body.replace(f"\n{named}\n", "\n\n")  # files that were joined end to end repeat their header
    decimal = _decimal(body, separator, reading.decimal)
    read = partial(_parsed, body.encode(), separator, decimal, width, gaps, header.first_row, label)
    table = read(texts)
    if separator == _BLANKS and table[width - 1].isna().any():
        _refuse_short_rows(body, width, header.first_row, label)
    kinds = [dtype.kind for dtype in table.dtypes][: len(header.names)]
    integers, doubtful = [], set()
    for k, (name, kind) in enumerate(zip(header.names, kinds, strict=True)):
        if kind == "O" and k not in texts:
            table[k] = as_numbers(table[k].rename(name), decimal, reading.decimal == decimal, label)
        elif kind == "f" and not reading.decimal and could_be_grouped(table[k].to_numpy()):
            doubtful.add(k)
        if kind in "if" and _are_whole(sample, k):
            integers.append(name)
    for k, cells in read(doubtful)[list(doubtful)].items() if doubtful else ():
        refuse_grouped(cells.rename(header.names[k]), decimal, label)
    table = tidied(table, header, label)
    table.attrs |= {"integers": integers} if integers else {}
    return table


def _are_whole(sample: list[list[str]], index: int) -> bool:
    cells = (row[index] for row in sample if index < len(row) and row[index] not in MISSING_WORDS)
    return all(cell.lstrip("-").isdigit() for cell in cells)


def _parsed(
    body: bytes,
    separator: str,
    decimal: str,
    width: int,
    gaps: list[str],
    first_row: int,
    label: str,
    texts: set[int],
) -> pd.DataFrame:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop a long row's last cells
            return pd.read_csv(
                io.BytesIO(body),
                sep=r"\s+" if separator == _BLANKS else separator,
                names=range(width),
                index_col=False,
                dtype=dict.fromkeys(texts, "str"),
                keep_default_na=False,
                na_values={k: [""] if k in texts else gaps for k in range(width)},
                decimal=decimal,
                skipinitialspace=separator != "\t",
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        cause = re.sub(r"line (\d+)", lambda m: f"line {int(m[1]) + first_row}", str(error).split(": ")[-1])
        raise InputError(
            f"{label}: is not a regular table ({cause.strip()}). Mend that line, or give --separator or --header-row."
        ) from error


def _without_comments(body: str, separator: str, named: bool) -> str:
    """In a table whose rows begin with a name, #1001 is one, unless 1001 is: that row was commented out."""
    first = r"\S+" if separator == _BLANKS else f"[^{re.escape(separator)}\n]+"
    names = set(re.findall(f"(?m)^{first}", body)) if named else set()

    def kept(line: re.Match[str]) -> str:
        cell = _cells(line[0], separator)[0]
        return line[0] if named and cell != "#" and cell[1:] not in names else ""

    return _COMMENT.sub(kept, body)


def _refuse_short_rows(body: str, width: int, first_row: int, label: str) -> None:
    for number, line in enumerate(body.split("\n"), first_row + 1):
        if 0 < len(line.split()) < width:
            raise InputError(
                f"{label}: line {number} has fewer than {width} cells, and blanks do not show which is "
                "missing. Write NaN in the gaps."
            )


def _cells(line: str, separator: str) -> list[str]:
    """A comment's first cell is "#"."""
    line = line.replace("\t", " ").strip() if separator == _BLANKS else line
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        cells = [line]
    if not _COMMENT.match(line):
        return cells
    hashed_name = re.fullmatch(r"#[^\s#]+( \S+)?", cells[0]) and not is_date(cells[0][1:])
    if hashed_name and sum(map(is_value, cells[1:])) > 1:
        return cells
    return ["#", *_cells(line.lstrip("# \t"), separator)]


def _separator(lines: list[str], given: str | None) -> str:
    """The first separator that splits most lines alike. Commas come late, since they may be decimal marks."""
    marks = ("\t", ";", "|", ",", _BLANKS)
    lines = [line for line in lines if line.strip()]
    lines = [s for s in lines if not _COMMENT.match(s) or any(_cells(s, m)[0] != "#" for m in marks[:-1])][
        -60:
    ]
    if given and len(given := _SEPARATOR_NAMES.get(given, given)) != 1:
        raise InputError(f"--separator {given}: give one character, or tab or space.")
    if given and 2 * sum(len(_cells(line, given)) > 1 for line in lines) > len(lines):
        return given
    counts = {
        mark: Counter(len(row) * (row[0] != "#") for row in (_cells(s, mark) for s in lines))
        for mark in marks
    }
    for mark, count in counts.items():
        if sum(n for width, n in count.items() if width > 1) > len(lines) / 2:
            decimal_commas = mark == "," and all(
                re.search(r"\d,\d+ +-?\d|\d +-?\d+,\d+$", s) for s in lines[-3:]
            )
            if not (decimal_commas and _only_numbers_between_blanks(lines[-3:])):
                return mark
    return ","


def _only_numbers_between_blanks(lines: list[str]) -> bool:
    return all(cell.count(",") == 0 or is_number(cell) for line in lines for cell in line.split())


def _decimal(body: str, separator: str, given: str | None) -> str:
    """Only semicolons go with a comma that could as well group thousands."""
    if given not in (None, ".", ","):
        raise InputError(f"--decimal {given}: give . or ,")
    if separator == ",":
        quoted = r'"-?[\d.]+,\d+"' if given else r'"-?\d+,(\d\d?|\d{4,})"'
        return "," if given != "." and re.search(quoted, body) else "."
    edge = r"\s" if separator == _BLANKS else re.escape(separator) + r'\s"'
    if given or not re.search(rf",\d+(?:[eE][+-]?\d+)?(?:[{edge}]|$)", body):
        return given or "."
    sure = separator == ";" or re.search(
        r"(?<![\d.,])(0|\d{4,}|\d+\.\d{3}),\d|\d,(\d\d?|\d{4,})(?!\d)|,\d+[eE]", body
    )
    return "," if sure else "."


def _with_clock(header: Header, sample: list[list[str]]) -> Header:
    """Blanks split "2020-01-01 12:00" into two cells under one name."""
    row = next((row for row in sample if row), [])
    clocks = [k for k, cell in enumerate(row) if k and re.match(r"\d\d?:\d\d", cell)]
    if len(row) != len(header.names) + 1 or len(clocks) != 1:
        return header
    at = clocks[0]
    return header._replace(names=[*header.names[: at - 1], "date", "time", *header.names[at:]])
