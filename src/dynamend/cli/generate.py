"""`dynamend generate`."""

from pathlib import Path
from typing import Annotated

import typer

from dynamend.errors import InputError


def generate(
    system: Annotated[
        str,
        typer.Argument(
            help="To correct: heat, cavity, cylinder, oscillator. "
            "To learn: lorenz, hyperbolic, cubic, van-der-pol, hopf, kuramoto."
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Folder for the files.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter. Repeatable.")
    ] = None,
) -> None:
    """Write example data from the built-in solvers, ready for correct or learn."""
    from dynamend.workflows import generate as workflow

    parameters = dict(map(_parameter, settings or []))
    for path in workflow.write_files(workflow.solve(system, parameters).files(), output):
        print(path)


def _parameter(setting: str) -> tuple[str, float]:
    name, _, value = setting.partition("=")
    try:
        return name.strip().replace("-", "_"), float(value)
    except ValueError:
        raise InputError(f"--set {setting}: expected a name and a number, as in --set frames=200.") from None
