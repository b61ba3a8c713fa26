"""The verbs `learn` and `forecast`."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.odds import Above, Quantiles, Samples, odds_of
from dynamend.cli.options import Device, Effort, Json, Seed, bounds_of, with_reading
from dynamend.cli.parameters import Fixed, Hidden, Starts, unknowns_of
from dynamend.cli.printing import show
from dynamend.errors import InputError
from dynamend.io.reading import Reading

Prior = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="An imperfect equation f(t, x) or f(t, x, u). It is run.")
]
Solver = Annotated[
    str | None,
    Option(metavar="FILE.py:NAME", help="An imperfect step from one state to the next. It is run."),
]


def _names(help: str, *flags: str, metavar: str = "NAME") -> Any:
    return Option(*flags, metavar=metavar, help=help)


@with_reading()
def learn(
    files: Annotated[
        list[str],
        Argument(metavar="TRAJECTORIES...", help="Each file holds its own runs; or a grid and stations."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    states: Annotated[list[str] | None, _names("A state (default: the other numbers).", "--state")] = None,
    inputs: Annotated[list[str] | None, _names("An input or a constant parameter.", "--input")] = None,
    method: Annotated[str, _names("auto tries several on held-out data.")] = "auto",
    prior: Prior = None,
    parameter: Starts = None,
    fix: Fixed = None,
    hidden: Hidden = None,
    solver: Solver = None,
    run: Annotated[str | None, _names("The column that tells runs apart.")] = None,
    dt: Annotated[
        float | None, _names("The step, if there is no time column, or a solver's on a grid.", metavar="STEP")
    ] = None,
    angle: Annotated[
        list[str] | None, _names("A state that is an angle; NAME=0 if it is not.", metavar="NAME[=PERIOD]")
    ] = None,
    bounds: Annotated[
        list[str] | None, _names("A state's limits; either may be empty.", metavar="NAME=LOW,HIGH")
    ] = None,
    widths: Annotated[str | None, _names("A network's hidden layers.", metavar="10,10")] = None,
    activations: Annotated[str | None, _names("For --method lecture.", metavar="sigmoid,relu")] = None,
    epochs: Annotated[int | None, _names("For --method lecture.", metavar="N")] = None,
    report: Annotated[Path | None, Option(metavar="HTML", help="Write a page that shows the skill.")] = None,
    effort: Effort = "normal",
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Learn a time-stepper from trajectories."""
    from dynamend.io.read.files import paths_of
    from dynamend.io.read.functions import read_function
    from dynamend.io.write.saving import check_outputs, side_files, staged

    check_outputs(None, [report], [*files, *side_files(reading), *_code_files(prior, solver)], model=output)
    unknowns = unknowns_of(parameter, fix, hidden)
    data = [dm.open_data(path, reading) for file in files for path in paths_of(file)]
    with dm.device(device), redirect_stdout(sys.stderr):  # what a solver prints is no result
        flow = dm.fit_flow_map(
            data if len(data) > 1 else data[0],
            states=states or (),
            inputs=inputs or (),
            method=method,
            prior=read_function(prior) if prior else None,
            solver=read_function(solver, "--solver") if solver else None,
            **unknowns,
            dt=dt,
            run=run,
            angles=dict(map(_angle, angle or ())),
            bounds=dict(map(bounds_of, bounds or ())),
            widths=(widths and [_number(word, int, "--widths") for word in widths.split(",")]) or None,
            activations=activations.replace(" ", "").split(",") if activations else None,
            epochs=epochs,
            effort=effort,
            seed=seed,
            reading=reading,
        )
    with ExitStack() as outputs:  # each gets its name only when both are written
        flow.save(outputs.enter_context(staged(output)))
        if report:
            from dynamend.report.flow_map import write_report

            with redirect_stdout(sys.stderr):
                write_report(flow, outputs.enter_context(staged(report)))
    show(flow, flow.summary(), as_json)


@with_reading()
def forecast(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that `learn` wrote.")],
    start: Annotated[
        list[str],
        Argument(
            metavar="START...", help="History rows, then rows with empty states; or a grid and stations."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="Its extension picks the format.")],
    steps: Annotated[int | None, _names("Append this many rows to each run.", metavar="N")] = None,
    members: Annotated[
        int | None, _names("The ensemble's size (16, or 8 for a field); 0 for no intervals.", metavar="N")
    ] = None,
    quantiles: Quantiles = None,
    above: Above = None,
    samples: Samples = 0,
    prior: Prior = None,
    solver: Solver = None,
    device: Device = "auto",
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Forecast with a learned time-stepper."""
    from dynamend.io.read.functions import read_function
    from dynamend.io.write.saving import check_outputs, side_files

    check_outputs(output, inputs=[model, *start, *side_files(reading), *_code_files(prior, solver)])
    odds = odds_of(quantiles, above, samples)
    with redirect_stdout(sys.stderr):
        flow = dm.load(
            model,
            prior=read_function(prior) if prior else None,
            solver=read_function(solver, "--solver") if solver else None,
        )
    if not hasattr(flow, "forecast"):
        raise InputError(f"{model}: is a corrector, not a flow map. Run it with `dynamend apply`.")
    if len(start) > 1 and not hasattr(flow, "layers"):
        raise InputError(f"{start[1]}: only a field starts from several files. Give one table.")
    with dm.device(device), redirect_stdout(sys.stderr):
        forecasts = flow.forecast(
            start if len(start) > 1 else start[0], steps, members=members, reading=reading, **odds
        )
    dm.save_data(forecasts, output, reading)
    show(f"Wrote {output}. {flow.skill.verdict()}", {"output": str(output), "horizon": flow.horizon}, as_json)


def _code_files(prior: str | None, solver: str | None) -> list[Path]:
    from dynamend.io.read.functions import function_file

    return [
        function_file(given, option) for given, option in ((prior, "--prior"), (solver, "--solver")) if given
    ]


def _number(word: str, kind: type, option: str) -> Any:
    try:
        return kind(word)
    except ValueError:
        raise InputError(
            f"{option}: {word!r} is not a {'whole ' * (kind is int)}number. See --help."
        ) from None


def _angle(word: str) -> tuple[str, float]:
    from math import tau

    name, _, period = word.partition("=")
    return name, _number(period, float, "--angle") if period else tau
