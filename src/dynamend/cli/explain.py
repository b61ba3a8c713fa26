"""The verb `explain`."""

from typing import Annotated

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.learn import Prior, Solver
from dynamend.cli.options import Json, with_reading
from dynamend.cli.printing import show
from dynamend.io.reading import Reading


@with_reading("time", "lon", "lat", "x", "y", "z", "mask", "missing", "directions")
def explain(
    source: Annotated[
        str,
        Argument(metavar="MODEL|FIELD", help="A model that `learn` wrote, or a field that `correct` wrote."),
    ],
    prior: Prior = None,
    solver: Solver = None,
    var: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A variable of the field that takes part (default: all)."),
    ] = None,
    forcing: Annotated[
        list[str] | None, Option(metavar="FILE", help="Variables that may drive the field.")
    ] = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Find short equations for a flow map or a corrected field."""
    from dynamend.io.read.functions import read_function

    function = read_function(prior) if prior else None
    step = read_function(solver, "--solver") if solver else None
    found = dm.explain(
        source, prior=function, solver=step, variables=var or (), forcing=forcing or (), reading=reading
    )
    show(found, found.summary(), as_json)
