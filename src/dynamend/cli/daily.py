"""The verbs `update` and `backtest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.correct import (
    Errors,
    Forcing,
    Method,
    Periods,
    Predictors,
    Screening,
    Variables,
    corrector_in,
    kinds_of,
    period_of,
)
from dynamend.cli.options import Device, Effort, Json, Seed, with_reading
from dynamend.cli.printing import show
from dynamend.io.reading import Reading

Simulation = Annotated[str, Argument(metavar="SIMULATION", help="A file, or a quoted pattern.")]


@with_reading()
def update(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that `correct --save` wrote.")],
    simulation: Simulation,
    observations: Annotated[str, Argument(metavar="OBSERVATIONS", help="The new observations.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Write here, and leave MODEL as it is.")
    ] = None,
    forcing: Forcing = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Bring a saved model up to date with new observations."""
    from dynamend.io.write.saving import check_outputs, side_files, staged

    check_outputs(
        inputs=[simulation, observations, *(forcing or ()), *side_files(reading)], model=output or model
    )
    result = corrector_in(model).update(simulation, observations, forcing=forcing or (), reading=reading)
    with staged(output or model) as scratch:
        result.corrector.save(scratch)
    show(result, result.summary(), as_json)


@with_reading()
def backtest(
    simulation: Simulation,
    observations: Annotated[str | None, Argument(metavar="[OBSERVATIONS]", help="As for `correct`.")] = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="The first issue time (default: two thirds in).")
    ] = None,
    every: Annotated[str | None, Option(metavar="SPAN", help="From one forecast to the next, as 6h.")] = None,
    lead: Annotated[str | None, Option(metavar="SPAN", help="The longest lead, as 48h.")] = None,
    var: Variables = None,
    forcing: Forcing = None,
    predictor: Predictors = None,
    method: Method = "auto",
    effort: Effort = "normal",
    device: Device = "auto",
    period: Periods = None,
    error: Errors = None,
    screening: Screening = True,
    report: Annotated[Path | None, Option(metavar="HTML", help="Plot the skill against lead.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Replay a record forecast by forecast, and score it by lead."""
    from dynamend.io.write.saving import check_outputs, side_files

    check_outputs(None, [report], [simulation, observations, *(forcing or ()), *side_files(reading)])
    with dm.device(device):
        scores = dm.backtest(
            simulation,
            observations,
            start=start,
            every=every,
            lead=lead,
            forcing=forcing or (),
            variables=var,
            predictors=predictor,
            method=method,
            effort=effort,
            periods=[period_of(text) for text in period or ()],
            seed=seed,
            errors=kinds_of(error),
            screening=screening,
            reading=reading,
        )
    if report:
        from dynamend.report.leads import write_report

        write_report(scores, report)
    show(scores, scores.summary(), as_json)
