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
    """Write one step of a flow map as ONNX; with a solver, the learned term alone."""
    from dynamend.flowmap.export import exports_term
    from dynamend.io.write.saving import check_outputs

    check_outputs(None, [output], [model])
    gap = dm.export_onnx(flow := dm.load(model), output, batch)
    what = "term" if exports_term(flow) else "step"
    text = (
        f"Wrote {output}. In ONNX Runtime its {what} is within {gap:.1g} standard deviations of the model's."
    )
    if flow.solver:
        text += " Add it to your solver's step." if what == "term" else " It takes the solver's place."
    show(text, {"output": str(output), "difference": gap, "holds": what}, as_json)
