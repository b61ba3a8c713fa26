"""Options that several verbs share."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any

from typer import Option

from dynamend.errors import InputError
from dynamend.io.reading import Reading

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Effort = Annotated[str, Option(metavar="quick|normal|thorough", help="Trade accuracy for time.")]
Device = Annotated[
    str, Option(metavar="auto|cpu|gpu", help="Where compiled code runs; auto takes a GPU if JAX sees one.")
]


def _text(name: str, metavar: str, help: str) -> Any:
    return Annotated[str | None, Option(name, metavar=metavar, help=help)]


def _texts(name: str, metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, Option(name, metavar=metavar, help=help)]


_READING = {
    "time": _text("--time", "NAME", "The column or variable that holds the time."),
    "station": _text("--station", "NAME", "The one that names the station."),
    "lon": _text("--lon", "NAME", "The one that holds the longitude."),
    "lat": _text("--lat", "NAME", "The one that holds the latitude."),
    "x": _text("--x", "NAME", "The one that holds x."),
    "y": _text("--y", "NAME", "The one that holds y."),
    "z": _text("--z", "NAME", "The one that holds the height or depth."),
    "stations": _text("--stations", "FILE", "A table of station names and positions."),
    "units": _texts(
        "--units", "NAME=UNIT", "Units where a file has none; sim:NAME or obs:NAME for one side."
    ),
    "mask": _text("--mask", "[FILE:]NAME[=LAND]", "The land mask and its value on land, or 'none'."),
    "missing": _texts(
        "--missing", "CODE", "A value that means missing, or 'none' if -9999 and the like are real."
    ),
    "day_first": Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2020.")],
    "time_zone": _text("--time-zone", "ZONE", "The zone of tables' times (UTC); obs:ZONE for one side."),
    "calendar": _text("--calendar", "NAME", "A simulation table's calendar: noleap, all_leap or 360_day."),
    "mean_over": _text(
        "--mean-over", "SPAN", "Observations are means from their time (1D) or up to it (-1h)."
    ),
    "level": Annotated[float | None, Option(metavar="Z", help="The depth or height of rows that give none.")],
    "directions": _texts("--direction", "NAME", "A variable that is a compass direction."),
    "statistics": _texts(
        "--statistic",
        "NAME=KIND[,SPAN]",
        "Its values are a point, mean, sum, maximum, minimum or accumulated.",
    ),
    "keep": _texts(
        "--keep", "COLUMN=A,B", "Use only values whose flag or other column is one of these, or 'all'."
    ),
    "separator": _text("--separator", "MARK", "What splits a text table's cells, such as ';', tab or space."),
    "decimal": _text(
        "--decimal", "MARK", "A text table's decimal mark; the other one then groups thousands."
    ),
    "header_row": Annotated[
        int | None, Option(min=1, metavar="N", help="The line that names a table's columns.")
    ],
    "sheet": _text("--sheet", "NAME", "The sheet of a workbook."),
}
_RUN = {"run": _text("--run", "NAME", "The column or axis that tells several runs apart.")}
CASE_OPTIONS = (*_READING, *_RUN)


def with_reading(*chosen: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a verb the options of `Reading` (all but --run, or the `chosen`) in place of `reading`."""
    names = chosen or tuple(_READING)

    def decorate(verb: Callable[..., None]) -> Callable[..., None]:
        @wraps(verb)
        def run(**arguments: Any) -> None:
            given: dict[str, Any] = {
                name: value for name in names if (value := arguments.pop(name)) is not None
            }
            given["units"] = _pairs(given.get("units", []), "--units", "NAME=UNIT, such as level=cm")
            given["statistics"] = _pairs(
                given.get("statistics", []), "--statistic", "NAME=KIND, such as rain=sum"
            )
            kept = _pairs(given.get("keep", []), "--keep", "COLUMN=VALUES, such as qc=1,2")
            given["keep"] = {
                name: [code.strip() for code in codes.split(",")] for name, codes in kept.items()
            }
            verb(**arguments, reading=Reading(**given))

        own = [p for p in inspect.signature(verb).parameters.values() if p.name != "reading"]
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=(_READING | _RUN)[name]
            )
            for name in names
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return run

    return decorate


def _pairs(words: list[str], option: str, form: str) -> dict[str, str]:
    for word in words:
        if not all(word.partition("=")):
            raise InputError(f"{option} {word}: write it as {form}.")
    return dict(word.split("=", 1) for word in words)


def bounds_of(word: str) -> tuple[str, tuple[float | None, float | None]]:
    """From NAME=LOW,HIGH or NAME=LOW:HIGH, where either end may be empty."""
    name, _, ends = word.rpartition("=")
    with suppress(ValueError):
        low, high = (float(end) if end.strip() else None for end in ends.split(":" if ":" in ends else ","))
        if name:
            return name, (low, high)
    raise InputError(f"--bounds {word}: write it as NAME=LOW,HIGH, such as ice=0,1 or depth=0,")
