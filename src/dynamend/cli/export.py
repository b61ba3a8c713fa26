"""The verb `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.options import Json
from dynamend.cli.printing import show


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that `learn` wrote.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="Where to write it.")],
    batch: Annotated[int, Option(metavar="N", help="How many systems one call steps.")] = 1,
    as_json: Json = False,
) -> None:
    """Write one step of a flow map as ONNX."""
    from dynamend.io.write.saving import check_outputs

    check_outputs(None, [output], [model])
    gap = dm.export_onnx(dm.load(model), output, batch)
    text = f"Wrote {output}. In ONNX Runtime its step is within {gap:.1g} standard deviations of the model's."
    show(text, {"output": str(output), "difference": gap}, as_json)
