"""The verbs `correct` and `apply`."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.odds import Above, Quantiles, Samples, odds_of
from dynamend.cli.options import CASE_OPTIONS, Device, Effort, Json, Seed, bounds_of, with_reading
from dynamend.cli.printing import show
from dynamend.errors import InputError
from dynamend.io.reading import Reading

Output = Annotated[Path, Option("--output", "-o", metavar="OUT", help="Its extension picks the format.")]
Forcing = Annotated[
    list[str] | None, Option(metavar="FILE", help="A field or time series that drives the error.")
]
At = Annotated[str | None, Option(metavar="POINTS", help="Write estimates at this table's rows only.")]
To = Annotated[
    str | None, Option(metavar="GRID", help="Write on this file's sites; its static fields are predictors.")
]
Smooth = Annotated[bool, Option("--smooth", help="Also use observations later than the time corrected.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the passes over the data on this Dask cluster.")
]
Variables = Annotated[
    list[str] | None,
    Option(
        metavar="SIM[=OBS]",
        help="A variable to correct (default: all on both sides). SIM~OBS: OBS is another quantity.",
    ),
]
Predictors = Annotated[list[str] | None, Option(metavar="NAME", help="Use only these predictors.")]
Method = Annotated[str, Option(metavar="NAME", help="auto tries several on held-out data.")]
Periods = Annotated[list[str] | None, Option(metavar="SPAN", help="A known period, such as 12.42h.")]
Errors = Annotated[
    list[str] | None,
    Option(metavar="NAME=KIND", help="Its kind of error: additive, factor, root, bounded or circular."),
]
Screening = Annotated[bool, Option(help="Leave readings that nothing supports out of the fit.")]

_QUOTE = "If the shell expanded a pattern, quote it: 'run_*.nc'."


@with_reading(*CASE_OPTIONS)
def correct(
    files: Annotated[
        list[str],
        Argument(
            metavar="SIMULATION [OBSERVATIONS]", help="Several files for one side are a quoted pattern."
        ),
    ],
    output: Output,
    var: Variables = None,
    forcing: Forcing = None,
    predictor: Predictors = None,
    at: At = None,
    to: To = None,
    quantiles: Quantiles = None,
    above: Above = None,
    samples: Samples = 0,
    method: Method = "auto",
    effort: Effort = "normal",
    period: Periods = None,
    paper: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of --method paper, such as k=5 or lstm=64,32."),
    ] = None,
    bounds: Annotated[
        list[str] | None, Option(metavar="NAME=LOW,HIGH", help="Keep it within limits; either may be empty.")
    ] = None,
    conserve: Annotated[
        list[str] | None, Option(metavar="NAME|U,V", help="Keep its integral, or add no divergence to U,V.")
    ] = None,
    error: Errors = None,
    screening: Screening = True,
    smooth: Smooth = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
    save: Annotated[Path | None, Option(metavar="MODEL", help="Keep the fitted model for `apply`.")] = None,
    report: Annotated[Path | None, Option(metavar="HTML", help="Write a page that shows the skill.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Correct a simulation from observations."""
    from dynamend.core.odds import Odds
    from dynamend.correction.delivery import Delivery
    from dynamend.correction.fit import Fit
    from dynamend.correction.variable_fit import Options
    from dynamend.io.read.twins import look_like_one_side
    from dynamend.io.write.saving import check_outputs, side_files, staged

    if len(files) > 2:
        raise InputError(f"Got {len(files)} files, but takes a simulation and its observations. {_QUOTE}")
    check_outputs(output, [report], [*files, *(forcing or ()), at, to, *side_files(reading)], model=save)
    odds = odds_of(quantiles, above, samples)
    options = Options(
        method,
        effort,
        [period_of(text) for text in period or ()],
        seed,
        paper or (),
        kinds_of(error),
        screening,
    )
    simulation, observations = (*(dm.open_data(file, reading) for file in files), None)[:2]
    if observations is not None and look_like_one_side(files, [simulation, observations], var, reading):
        raise InputError(
            f"{files[0]} and {files[1]} look like two parts of one data set, not a simulation and its "
            f"observations. {_QUOTE} If the second does hold the observations, say --var NAME=NAME."
        )
    limits = dict(map(bounds_of, bounds or ()))
    with dm.device(device), ExitStack() as outputs:  # each gets its name only when all are written
        outputs.enter_context(_cluster(scheduler, output, at))
        fit = Fit(simulation, observations, forcing, var, predictor, options, reading, to)
        delivery = Delivery.of(at, fit.to, Odds.of(**odds), reading)
        fit.check_output(delivery, smooth, conserve or ())
        delivery.require_writable(output, fit.simulation, list(fit.case(fit.parts[0]).observations), reading)
        corrector, seen = fit.run(limits, conserve or ()), fit.observations or fit.simulation
        given: dict[str, Any] = {"forcing": fit.forcing, "reading": reading}
        scratch = outputs.enter_context(staged(output))
        corrector.write(
            scratch,
            fit.simulation,
            observations=seen,
            at=delivery.points,
            to=fit.to,
            smooth=smooth,
            **odds,
            **given,
        )
        if save:
            corrector.save(outputs.enter_context(staged(save)))
        if report:
            from dynamend.report.correction import write_report

            write_report(corrector, fit.simulation, seen, outputs.enter_context(staged(report)), **given)
    show(corrector, corrector.summary(), as_json)


@with_reading(*CASE_OPTIONS)
def apply(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that `correct --save` wrote.")],
    files: Annotated[list[str], Argument(metavar="SIMULATION", help="A file, or a quoted pattern.")],
    output: Output,
    forcing: Forcing = None,
    observations: Annotated[str | None, Option(metavar="FILE", help="Observations of this period.")] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Carry the memory from call to call in this file.")
    ] = None,
    issued: Annotated[
        str | None, Option(metavar="TIME", help="It is a forecast, which knows observations up to then.")
    ] = None,
    at: At = None,
    to: To = None,
    quantiles: Quantiles = None,
    above: Above = None,
    samples: Samples = 0,
    smooth: Smooth = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Correct a simulation with a saved model."""
    from dynamend.io.write.saving import check_outputs, side_files

    if len(files) > 1:
        raise InputError(
            f"Got {len(files)} simulations, but takes one; observations go after --observations. {_QUOTE}"
        )
    check_outputs(
        output, [state], [model, *files, *(forcing or ()), observations, at, to, *side_files(reading)]
    )
    odds = odds_of(quantiles, above, samples)
    corrector = corrector_in(model)
    with (
        dm.device(device),
        _cluster(scheduler, output, at),
        corrector.resumed(state) if state else nullcontext(corrector) as corrector,
    ):
        (corrector.issued_at(issued, reading) if issued else corrector).write(
            output,
            files[0],
            forcing=forcing or (),
            observations=observations,
            at=at,
            to=to,
            reading=reading,
            smooth=smooth,
            **odds,
        )
    show(f"Wrote {output}", {"output": str(output)}, as_json)


def corrector_in(model: Path) -> Any:
    corrector = dm.load(model)
    if not hasattr(corrector, "apply"):
        raise InputError(f"{model}: is a flow map, not a corrector. Run it with `dynamend forecast`.")
    return corrector


def kinds_of(words: list[str] | None) -> dict[str, str]:
    if wrong := [word for word in words or () if "=" not in word]:
        raise InputError(f"--error {wrong[0]}: write it as NAME=KIND, such as flow=factor.")
    return {name: kind for name, _, kind in (word.rpartition("=") for word in words or ())}


def period_of(text: str) -> float:
    """A number in the simulation's own time, or a span such as 12.42h in seconds."""
    from dynamend.io.interpret.timing import span_of

    return abs(span_of(text, "--period"))


def _cluster(address: str | None, output: Path, at: str | None) -> AbstractContextManager[None]:
    from dynamend.io.write.output import require_zarr

    if address and at is None:
        require_zarr(output)
    return dm.cluster(address)
