"""The verb `sensors`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.options import Json
from dynamend.cli.printing import show

_LEGEND = (
    "variance_left is the share of the error variance away from sensors that the model expects to remain."
)


def sensors(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that `correct --save` wrote.")],
    count: Annotated[int, Option("--count", "-n", metavar="K", help="How many sensors to add.")] = 5,
    var: Annotated[
        list[str] | None, Option(metavar="NAME", help="A variable that they will measure (default: all).")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT", help="Write the table too.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Propose where the next sensors would help most."""
    from dynamend.io.write.saving import check_outputs

    check_outputs(output, inputs=[model])
    table = dm.propose_sensors(dm.load(model), count, variables=var or ())
    if output:
        dm.save_data(table, output)
    text = table.to_string(index=False, formatters={"variance_left": "{:.3g}".format})
    show(f"{text}\n{_LEGEND}", {"sensors": table.to_dict("records")}, as_json)
