"""The verb `reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynamend.cli.options import Json
from dynamend.cli.printing import show


def reproduce(
    system: Annotated[
        str | None,
        Argument(
            metavar="[SYSTEM]",
            help="heat, cavity or cylinder (default: all three), or a study: noise, sparsity, wrongness, oscillator.",
        ),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Fits already in this folder are reused.")
    ] = Path("dynamend-paper"),
    quick: Annotated[
        bool, Option("--quick", help="Few epochs and a coarser cylinder: a few minutes.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rerun the paper "Bridging the Gap", beside the default method."""
    from dynamend.workflows.reproduce import reproduce
    from dynamend.workflows.studies import STUDIES, as_text, study

    if system is not None and system in STUDIES:
        rows = study(system, output, quick)
        return show(f"{as_text(rows)}\nThe page is in {output}.", {system: rows}, as_json)
    results = reproduce(output, system, quick)
    lines = [f"{'MSE':18}{'raw':>10}{'paper':>10}{'auto':>10}"]
    for name, found in results.items():
        for part in ("local", "future"):
            errors = "".join(f"{scores[part]['mse']:10.2e}" for scores in found["scores"].values())
            lines.append(f"{name:10}{part:8}{errors}")
    return show("\n".join([*lines, f"The pages are in {output}."]), results, as_json)
