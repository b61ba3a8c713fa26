"""The options that say what is unknown in a prior."""

from typing import Annotated, Any

from typer import Option

from dynamend.errors import InputError

Starts = Annotated[
    list[str] | None,
    Option(
        "--parameter", metavar="NAME=START[,LOW,HIGH]", help="A prior's parameter; any part may be empty."
    ),
]
Fixed = Annotated[
    list[str] | None, Option("--fix", metavar="NAME[=VALUE]", help="A prior's parameter that is not fitted.")
]
Hidden = Annotated[
    list[str] | None,
    Option(
        "--hidden", metavar="NAME[=VALUE]", help="A prior's state that is not measured, and a rough value."
    ),
]


def unknowns_of(
    starts: list[str] | None, fixed: list[str] | None, hidden: list[str] | None
) -> dict[str, Any]:
    """The keywords of `fit_flow_map`."""
    return {
        "parameters": dict(_named(word, "--parameter", "k=2 or k=2,0,10", (1, 3)) for word in starts or ()),
        "fixed": dict(_named(word, "--fix", "g or g=9.81", (1,)) for word in fixed or ()),
        "hidden": dict(_named(word, "--hidden", "speed or speed=2", (1,)) for word in hidden or ()),
    }


def _named(word: str, option: str, examples: str, counts: tuple[int, ...]) -> tuple[str, Any]:
    name, _, rest = word.partition("=")
    try:
        numbers = tuple(map(_number, rest.split(",")))
    except ValueError:
        numbers = ()
    if not name.strip() or len(numbers) not in counts:
        raise InputError(f"{option} {word}: write it as in {examples}.")
    return name.strip(), numbers if len(numbers) > 1 else numbers[0]


def _number(text: str) -> float | None:
    if not text.strip():
        return None
    return int(text) if text.strip().isdecimal() else float(text)
