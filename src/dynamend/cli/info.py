"""The verb `info`."""

import zipfile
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
    if file.endswith(".dyn") or (zipfile.is_zipfile(file) and zipfile.Path(file, "model.json").exists()):
        model = dm.load(file)
        show(model, model.summary(), as_json)
        return
    from dynamend.io.description import as_text, describe

    found = describe(file, reading)
    show(as_text(found), found, as_json)
