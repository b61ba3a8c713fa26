"""Whole jobs on the project's own systems, from the solver to the report."""

from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path

import dynamend as dm
from dynamend.errors import InputError
from dynamend.evaluation.metrics import rmse
from dynamend.progress import log
from dynamend.systems import cavity, heat
from dynamend.workflows.generate import claim, generate, made_folder, write_files


def demo(name: str, directory: str | PathLike[str]) -> list[str]:
    """Write the data, the result and report.html, and return the lines to print."""
    if name not in DEMOS:
        raise InputError(f"There is no demo {name!r}. Choose from: {', '.join(DEMOS)}.")
    folder = made_folder(directory)
    claim(folder, ["report.html"])
    return [*DEMOS[name](folder), f"Open {folder / 'report.html'}"]


def _correction(system: str, folder: Path) -> list[str]:
    from dynamend.report.correction import write_report

    log.info("Solving the %s twice: as it is, and with the wrong model.", system)
    case = generate(system)
    files = case.files()
    write_files(files, folder)
    observations = files["observations.csv"]
    corrector = dm.fit_corrector(case.simulation, observations, forcing=case.forcing)
    corrected = corrector.apply(case.simulation, forcing=case.forcing, observations=observations)
    write_files({"corrected.nc": corrected}, folder)
    write_report(corrector, case.simulation, observations, folder / "report.html", forcing=case.forcing)
    lines = [*_solver_check(system), str(corrector), "Against the truth, which the fit never saw:"]
    for label, truth in (("unobserved points", files["local.nc"]), ("the future", files["future.nc"])):
        after, before = (
            rmse(
                side[list(truth)].sel(time=truth["time"]).to_dataarray().to_numpy(),
                truth.to_dataarray().to_numpy(),
            )
            for side in (corrected, case.simulation)
        )
        lines.append(f"  {label}: RMSE {after:.3g} (raw {before:.3g})")
    return lines


def _solver_check(system: str) -> list[str]:
    if system == "cavity":
        gap, limit = cavity.ghia_gap(), cavity.GHIA_TOLERANCE
        verdict = "passed" if gap < limit else "FAILED"
        return [
            f"Solver check {verdict}: within {gap:.3f} lid speeds of Ghia's table at Re 100 (limit {limit})."
        ]
    if system == "heat":
        gap = abs(heat.solve(15, frames=100)[-1] - heat.fourier_series(15, heat.centres(), 1.2e-3)).max()
        return [f"Solver check: within {gap:.2g} of the Fourier series."]
    return []


def _flow(module: str, name: str, folder: Path) -> list[str]:
    return getattr(import_module(f"dynamend.workflows.{module}"), name)(folder)


DEMOS = {
    **{name: partial(_correction, name) for name in ("cavity", "heat", "cylinder")},
    **{name: partial(_flow, "flow_demos", name) for name in ("lorenz", "oscillator")},
    "plankton": partial(_flow, "solver_demo", "plankton"),
}
