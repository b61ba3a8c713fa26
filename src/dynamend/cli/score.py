"""The verb `score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dynamend as dm
from dynamend.cli.odds import odds_of
from dynamend.cli.options import Json, with_reading
from dynamend.cli.printing import show
from dynamend.io.reading import Reading


@with_reading()
def score(
    estimate: Annotated[
        str, Argument(metavar="ESTIMATE", help="A corrected field, a forecast or a simulation.")
    ],
    truth: Annotated[str, Argument(metavar="TRUTH", help="Observations or a reference run.")],
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="Score this too, on the same values.")
    ] = None,
    var: Annotated[
        list[str] | None,
        Option(metavar="NAME[=TRUE]", help="A variable to score (default: all on both sides)."),
    ] = None,
    vector: Annotated[str | None, Option(metavar="U,V", help="The components of a velocity.")] = None,
    above: Annotated[
        list[str] | None, Option(metavar="[NAME=]VALUE", help="Score the events of exceeding it.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="KIND", help="Also score by station, season, size or lead.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="HTML", help="Write a page with plots.")] = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Score an estimate against the truth."""
    from dynamend.io.interpret.archives import archive_of
    from dynamend.io.write.saving import check_outputs, side_files

    check_outputs(others=[report], inputs=[estimate, truth, baseline, *side_files(reading)])
    thresholds = odds_of(None, above, 0)["above"]
    estimated = dm.open_data(estimate, reading)
    if not (by or above) and archive_of(estimated, reading):
        by_lead = dm.score_by_lead(estimated, truth, baseline, variables=var, reading=reading)
        if report:
            from dynamend.report import leads

            leads.write_report(by_lead, report)
        return show(by_lead, by_lead.summary(), as_json)
    components = [name.strip() for name in vector.split(",")] if vector else None
    scores = dm.score(
        estimated,
        truth,
        baseline,
        variables=var,
        vector=components,
        above=thresholds,
        by=by or (),
        reading=reading,
    )
    if report:
        from dynamend.report.scores import write_report

        write_report(scores, report, f"{estimate} against {truth}")
    show(scores, scores.summary(), as_json)
