"""The verb `info`."""

from typing import Annotated

from typer import Argument

import dynamend as dm
from dynamend.cli.options import Json, with_reading
from dynamend.cli.printing import show
from dynamend.io.reading import Reading


@with_reading()
def info(
    file: Annotated[str, Argument(metavar="FILE", help="A data file, a quoted pattern, or a saved model.")],
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Show how a file is understood, or what a model was fitted on."""
    from dynamend.io.read.description import as_text, describe, describe_input
    from dynamend.store.archive import is_model

    if is_model(file):
        model = dm.load(file)
        inputs = {name: describe_input(then) for name, then in getattr(model, "expected", {}).items()}
        lines = [str(model), *(f"fitted on {name} {about}" for name, about in inputs.items())]
        show("\n".join(lines), model.summary() | ({"fitted_on": inputs} if inputs else {}), as_json)
        return
    found = describe(file, reading)
    show(as_text(found), found, as_json)
