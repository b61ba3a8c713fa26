"""The options that ask for quantiles, probabilities and draws."""

from typing import Annotated, Any

from typer import Option

from dynamend.errors import InputError

Quantiles = Annotated[
    str | None, Option(metavar="5,50,95", help="Add these quantiles, as NAME_q05 and so on.")
]
Above = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]VALUE", help="Add the probability of exceeding it, as NAME_above_VALUE."),
]
Samples = Annotated[int, Option(metavar="N", help="Write N coherent draws along a `sample` axis.")]


def odds_of(quantiles: str | None, above: list[str] | None, samples: int) -> dict[str, Any]:
    """As the keywords of the Python twins, checked."""
    from dynamend.core.odds import Odds

    thresholds: dict[str, list[float]] = {}
    for name, _, value in (word.rpartition("=") for word in above or ()):
        thresholds.setdefault(name, []).append(_number(value, "--above"))
    percents = [] if quantiles is None else [_number(word, "--quantiles") for word in quantiles.split(",")]
    Odds.of(percents, thresholds, samples)
    return {"quantiles": percents, "above": thresholds, "samples": samples}


def _number(word: str, option: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(f"{option}: {word!r} is not a number. See --help.") from None
