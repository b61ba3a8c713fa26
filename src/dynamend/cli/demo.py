"""The verb `demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def demo(
    name: Annotated[
        str,
        Argument(
            metavar="[NAME]",
            help="To correct: cavity, heat, cylinder. To learn: lorenz, oscillator. To mend a coarse solver: plankton.",
        ),
    ] = "cavity",
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Folder for the data and the report.")
    ] = Path("dynamend-demo"),
) -> None:
    """Run a whole job on a built-in system, and write its report."""
    from dynamend.workflows.demo import demo

    print("\n".join(demo(name, output)))
