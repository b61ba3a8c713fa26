"""Every verb, as a command and as a Python call. Run in a size's folder, this module times the second calls."""

import json
import statistics
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass

import dynamend as dm
from benchmarks.speed import made_up, processes

_LATER_FRAMES = 24


@dataclass(frozen=True)
class Size:
    """What to correct: `frames` of `stations`, on a grid if it has a `side`. What to learn: `runs` of `rows`."""

    frames: int
    stations: int
    side: int | None
    runs: int
    rows: int

    @property
    def suffix(self):
        return ".nc" if self.side else ".csv"

    def __str__(self):
        places = f"a {self.side} × {self.side} grid with " * bool(self.side) + f"{self.stations} stations"
        rows = f"{self.runs * self.rows:,} rows of a noisy Van der Pol oscillator"
        return f"{self.frames:,} frames of {places}, and {rows}"


SIZES = {"small": Size(200, 5, None, 2, 500), "large": Size(1000, 50, 60, 50, 1000)}


def verbs(size):
    """Each verb's arguments, and the Python that does the same. Later ones read what earlier ones wrote."""
    run, later, out = (name + size.suffix for name in ("run", "later", "out"))
    system = {"runs": size.runs, "frames": size.rows, "noise": 0.01}
    settings = " ".join(f"--set {name}={value}" for name, value in system.items())

    def correct():
        corrector = dm.fit_corrector(run, "seen.csv")
        corrector.write(out, run, observations="seen.csv")
        corrector.save("fit.dyn")

    table = {
        "correct": (f"{run} seen.csv -o {out} --save fit.dyn", correct),
        "apply": (f"fit.dyn {run} -o {out}", lambda: dm.load("fit.dyn").write(out, run)),
        "update": (
            f"fit.dyn {later} seen-later.csv -o updated.dyn",
            lambda: dm.load("fit.dyn").update(later, "seen-later.csv").corrector.save("updated.dyn"),
        ),
        "backtest": (f"{run} seen.csv", lambda: dm.backtest(run, "seen.csv")),
        "score": (f"{out} seen.csv", lambda: dm.score(out, "seen.csv")),
        "sensors": ("fit.dyn", lambda: dm.propose_sensors(dm.load("fit.dyn"), 5)),
        "info": (run, None),
        "generate": (f"van-der-pol -o runs {settings}", lambda: dm.generate("van-der-pol", "runs", **system)),
        "learn": (
            "runs/trajectories.csv -o flow.dyn",
            lambda: dm.fit_flow_map("runs/trajectories.csv").save("flow.dyn"),
        ),
        "forecast": (
            "flow.dyn runs/start.csv -o forecast.csv",
            lambda: dm.save_data(dm.load("flow.dyn").forecast("runs/start.csv"), "forecast.csv"),
        ),
        "explain": ("flow.dyn", lambda: dm.explain("flow.dyn")),
        "export": ("flow.dyn -o step.onnx", lambda: dm.export_onnx(dm.load("flow.dyn"), "step.onnx")),
        "demo": (f"{'cavity' if size.side else 'heat'} -o demo", None),
    }
    if not size.side:
        del table["sensors"]  # a table has no site without a sensor
    return table


def _prepared(work, name):
    folder, size = work / f"verbs-{name}", SIZES[name]
    folder.mkdir(parents=True, exist_ok=True)
    simulation, observed = made_up.record(size.frames + _LATER_FRAMES, size.stations, size.side)
    for stems, frames in (
        (("run", "seen"), slice(size.frames)),
        (("later", "seen-later"), slice(size.frames, None)),
    ):
        made_up.save(simulation, folder / f"{stems[0]}{size.suffix}", frames)
        made_up.save(observed, folder / f"{stems[1]}.csv", frames)
    return folder


def fixed_costs(work):
    """Medians of a few runs."""
    folder, small = _prepared(work, "small"), verbs(SIZES["small"])
    commands = {"--help": ("", 7), "correct": (small["correct"][0], 3), "apply": (small["apply"][0], 3)}
    return {
        verb: statistics.median(processes.dynamend([verb, *words.split()], folder) for _ in range(repeats))
        for verb, (words, repeats) in commands.items()
    }


def as_commands(work, name):
    """A verb that failed has None."""
    folder, table = _prepared(work, name), verbs(SIZES[name])
    seconds = dict.fromkeys(table)
    for verb, (words, _) in table.items():
        with suppress(processes.Failed):
            seconds[verb] = processes.dynamend([verb, *words.split()], folder, 90)
    return seconds


def as_calls(work, name):
    return json.loads(processes.module("verbs", [name], _prepared(work, name), 240).printed.splitlines()[-1])


def _second_call(call):
    try:
        call()
        began = time.perf_counter()
        call()
    except Exception:
        traceback.print_exc()
        return None
    return time.perf_counter() - began


if __name__ == "__main__":
    calls = {verb: call for verb, (_, call) in verbs(SIZES[sys.argv[1]]).items() if call}
    print(json.dumps({verb: _second_call(call) for verb, call in calls.items()}))
