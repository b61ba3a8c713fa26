"""The results page."""

import os
import platform
import re
from importlib.metadata import distributions
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from benchmarks.speed import large_grid, race_tables, verbs
from benchmarks.speed.markdown import absence, figure, met, table
from benchmarks.speed.standings import standings

_PACKAGES = {"dynamend", "numpy", "scipy", "pandas", "xarray", "jax", "keras", "tensorflow", "tensorflow_cpu"}
_PACKAGES |= {"lightgbm", "xsdba", "pysindy", "reservoirpy", "diffrax", "numba"}


def page(results):
    heading = "# Speed: results\n\n`make bench` writes this page. [Speed](speed.md) gives the method."
    if not results:
        return f"{heading} Nothing has been measured yet.\n"
    races = standings(results)
    sections = [race_tables.against_the_paper(races), race_tables.against_the_peers(races)]
    sections += [section(results) for section in (_throughput, _grid, _rollouts, _fixed_costs, _verbs)]
    return "\n\n".join([heading, _machine(results), *sections]) + "\n"


def _machine(results):
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    found = {each.name.lower().replace("-", "_"): each.version for each in distributions()}
    versions = ", ".join(f"{name} {found[name]}" for name in sorted(_PACKAGES & set(found)))
    days = " and ".join(sorted({result["day"] for result in results.values()}))
    minutes = sum(result["took"] for result in results.values()) / 60
    return (
        f"Measured on {days}, in {minutes:.0f} minutes, on {cores} cores of {named[1] if named else platform.machine()}"
        f" with {memory:.0f} GB, under {platform.system()} and Python {platform.python_version()}.\n"
        f"Packages: {versions}."
    )


def _throughput(results):
    """Each ratio is between figures of one process."""
    rows = []
    for backend, label, work, target in (
        ("tensorflow", "TensorFlow, as in the paper", "training", 5),
        ("tensorflow", "", "training two at once", None),
        ("tensorflow", "", "prediction", None),
        ("jax", "JAX, at its best settings", "training", 1.5),
        ("jax", "", "training two at once", None),
        ("jax", "", "prediction", 2),
    ):
        result = results.get(f"throughput/{backend}", {})
        cells = [absence(result)]
        if not cells[0]:
            ours, theirs = result[f"dynamend {work}"], result[f"keras {work.split()[0]}"]
            judged = [target, met(ours >= target * theirs)] if target else []
            cells = [*map(figure, (theirs, ours, ours / theirs)), *judged]
        rows.append([label, work, *cells])
    header = ["Keras on", "Work", "Keras", "dynamend", "Ratio", "Target", "Verdict"]
    lead = "Samples a second, for the cavity's network. Keras trains one network in every row."
    return f"## `--method paper`\n\n{lead}\n\n{table(header, rows)}"


def _grid(results):
    result, side, frames = results.get("grid", {}), large_grid.SIDE, large_grid.FRAMES
    heading = "## `apply` on a large grid"
    if absence(result):
        return f"{heading}\n\n{absence(result)}"
    floor, rows = result["xarray"]["seconds"], []
    for name, label in (
        ("xarray", "xarray, read and write"),
        ("apply", "`apply`"),
        ("observed", "`apply --observations`"),
    ):
        seconds = result[name]["seconds"]
        judged = [] if name == "xarray" else [figure(seconds / floor), met(seconds <= 3 * floor)]
        rows.append([label, figure(result[name]["bytes"] / 1e6), figure(seconds), *judged])
    return f"""{heading}

{frames} frames of {side} × {side} cells. The model was fitted with the defaults on {large_grid.STATIONS} stations and
the first {large_grid.FITTED_FRAMES} frames, in {result["fit"]:.0f} s. Each time is the quickest of three.

{table(["Command", "Output, MB", "Seconds", "Ratio", "Target: 3 at most"], rows)}"""


def _rollouts(results):
    result, rows = results.get("rollouts", {}), []
    for what, group in groupby(result.get("rows", []), itemgetter("what")):
        peers = list(group)
        ours = peers[0]
        rows.append([what, "dynamend", *(figure(ours[name], 2) for name in ("error", "first", "warm"))])
        for row in peers:
            ratio, target = row["peer_warm"] / ours["warm"], row["target"]
            cells = [figure(row[f"peer_{name}"], 2) for name in ("error", "first", "warm")]
            judged = (
                [target, met(ratio >= target and row["error"] <= row.get("most_error", 1))] if target else []
            )
            rows.append(["", row["peer"], *cells, figure(ratio), *judged])
    header = ["Run", "By", "Error", "First call, s", "Later call, s", "Ratio, later", "Target", "Verdict"]
    return f"## Rollouts\n\n{absence(result) or table(header, rows)}"


def _fixed_costs(results):
    result = results.get("fixed", {})
    targets = {
        "--help": ("`--help`", 0.3),
        "correct": ("`correct`, a table of 1,000 rows", 5),
        "apply": ("`apply`, the same table", 2),
    }
    rows = [
        [label, figure(result[verb]), limit, met(result[verb] <= limit)]
        for verb, (label, limit) in targets.items()
        if verb in result
    ]
    return f"## Fixed costs\n\n{absence(result) or table(['Command', 'Median seconds', 'Target', 'Verdict'], rows)}"


def _verbs(results):
    columns = [(size, way) for size in verbs.SIZES for way in ("command", "call")]

    def cell(verb, size, way):
        result = results.get(f"verbs/{size}/{way}", {})
        return absence(result) or (figure(result[verb] or "failed", 2) if verb in result else "–")

    rows = [
        [f"`{verb}`", *(cell(verb, *column) for column in columns)]
        for verb in verbs.verbs(verbs.SIZES["large"])
    ]
    sizes = "\n".join(f"- {name.capitalize()}: {size}." for name, size in verbs.SIZES.items())
    return f"""## Every verb

Seconds, for the whole command and for a second Python call in one process. `demo` is heat and the cavity.

{sizes}

{table(["Verb", *(f"{size.capitalize()}, {way}" for size, way in columns)], rows)}"""
