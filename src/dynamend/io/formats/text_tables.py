"""CSV, TSV and blank-separated text, as people really save them."""

import csv
import gzip
import io
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from dynamend.errors import InputError
from dynamend.io.formats.headers import MISSING_WORDS, Header, find_header, is_number, is_text_column, tidied
from dynamend.io.formats.number_text import as_numbers
from dynamend.io.reading import Reading

_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 2**23
_BLANKS = " "
_COMMENT = re.compile(r"(?m)^[ \t]*#(?!N/A|\d{1,3}[,;\t]).*$")  # but a station may be called #4


def read_text_table(path: Path, reading: Reading) -> pd.DataFrame:
    return parse_table(_decoded(path), reading, str(path))


def parse_table(text: str, reading: Reading, label: str, separator: str | None = None) -> pd.DataFrame:
    lines = text[:_SAMPLE_CHARACTERS].split("\n")[:_SAMPLE_LINES]
    separator = separator or _separator(lines)
    rows = [_cells(line, separator) for line in lines]
    header = find_header(rows, reading, label)
    sample = [row for row in rows[header.first_row :] if row[:1] != ["#"]]
    if separator == _BLANKS:
        header = _with_clock(header, sample)
    width = max(len(header.names), *map(len, sample), 0)
    texts = {
        k for k, name in enumerate(header.names) if is_text_column(name, header.names, k, sample, reading)
    }
    gaps = [*MISSING_WORDS, *(str(code) for code in reading.missing if not is_number(str(code)))]
    body = text[sum(len(line) + 1 for line in lines[: header.first_row]) :]
    body = _COMMENT.sub("", body) if "#" in body else body
    if named := next((line for line, row in zip(lines, rows, strict=True) if row == header.names), None):
        body = body.replace(f"\n{named}\n", "\n\n")  # files that were joined end to end repeat their header
    decimal = _decimal(body, separator)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop a long row's last cells
            table = pd.read_csv(
                io.BytesIO(body.encode()),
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
        cause = re.sub(
            r"line (\d+)", lambda m: f"line {int(m[1]) + header.first_row}", str(error).split(": ")[-1]
        )
        raise InputError(f"{label}: is not a regular table ({cause.strip()}). Mend that line.") from error
    if separator == _BLANKS and table[width - 1].isna().any():
        _refuse_short_rows(body, width, header.first_row, label)
    for k, name in enumerate(header.names):
        if k not in texts and table[k].dtype.kind == "O":
            table[k] = as_numbers(table[k].rename(name), decimal, label)
    return tidied(table, header, label)


def _refuse_short_rows(body: str, width: int, first_row: int, label: str) -> None:
    for number, line in enumerate(body.split("\n"), first_row + 1):
        if 0 < len(line.split()) < width:
            raise InputError(
                f"{label}: line {number} has fewer than {width} cells, and blanks do not show which is "
                "missing. Write NaN in the gaps."
            )


def _decoded(path: Path) -> str:
    from charset_normalizer import from_bytes

    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    fitting = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf)
    found = min(
        fitting, key=lambda match: match.encoding == "cp1252", default=None
    )  # nearly any bytes fit that
    if found is None or "\0" in str(found):
        raise InputError(
            f"{path}: is not plain text: it is damaged, or in another format. Check its extension."
        )
    return str(found).replace("\r\n", "\n").replace("\r", "\n")


def _cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == _BLANKS else line
    if _COMMENT.match(line):
        return ["#", *_cells(line.lstrip("# \t"), separator)]
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return [line]


def _separator(lines: list[str]) -> str:
    """The first separator that splits most lines alike. Commas come late, since they may be decimal marks."""
    lines = [line for line in lines if line.strip() and not _COMMENT.match(line)][-60:]
    counts = {
        mark: Counter(len(_cells(line, mark)) for line in lines) for mark in ("\t", ";", "|", ",", _BLANKS)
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


def _decimal(body: str, separator: str) -> str:
    if separator == ",":
        return "," if re.search(r'"-?\d+,(\d\d?|\d{4,})"', body) else "."
    edge = r"\s" if separator == _BLANKS else re.escape(separator) + r'\s"'
    return "," if re.search(rf",\d+(?:[eE][+-]?\d+)?(?:[{edge}]|$)", body) else "."


def _with_clock(header: Header, sample: list[list[str]]) -> Header:
    """Blanks split "2020-01-01 12:00" into two cells under one name."""
    row = next((row for row in sample if row), [])
    clocks = [k for k, cell in enumerate(row) if k and re.match(r"\d\d?:\d\d", cell)]
    if len(row) != len(header.names) + 1 or len(clocks) != 1:
        return header
    at = clocks[0]
    return header._replace(names=[*header.names[: at - 1], "date", "time", *header.names[at:]])
