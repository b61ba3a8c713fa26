"""dynamend on one of the race's tasks. Run in a case's folder, this module prints the warm API's seconds."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import dynamend as dm
from benchmarks.speed import processes


def correct(task, folder, effort):
    """The seconds and the estimate of each test. One output serves them all."""
    words = ["correct", task["simulation"], task["observations"], "--effort", effort, "-o", _output(task)]
    words += [word for path in task["forcing"] for word in ("--forcing", path)]
    if task["at"]:
        seconds = processes.dynamend([*words, "--var", *task["variables"], "--at", task["at"]], folder)
        return [(seconds, pd.read_csv(folder / _output(task))[task["variables"]].to_numpy())]
    seconds = processes.dynamend(words, folder)
    with xr.open_dataset(folder / _output(task)) as output:
        values = np.stack([output[name] for name in task["variables"]], axis=-1)
    return [(seconds, values[mask]) for mask in np.load(folder / "wanted.npy")]


def learn(task, folder, effort):
    """Each test is charged for `learn` and for its own `forecast`."""
    inputs = [word for name in task["inputs"] for word in ("--input", name)]
    learning = processes.dynamend(
        ["learn", task["train"], *inputs, "--effort", effort, "-o", "model.dyn"], folder
    )
    results = []
    for start in task["starts"]:
        seconds = processes.dynamend(["forecast", "model.dyn", start, "-o", "out.csv"], folder)
        table = pd.read_csv(folder / "out.csv", float_precision="round_trip")
        paths = table[task["states"]].to_numpy().reshape(table.run.nunique(), -1, len(task["states"]))
        results.append((learning + seconds, paths[:, task["history"] :]))
    return results


def _output(task):
    return "out.csv" if task["at"] else "out.nc"


def _correct_in_python(task):
    began, simulation = time.perf_counter(), task["simulation"]
    given = {"observations": task["observations"], "forcing": task["forcing"]}
    corrector = dm.fit_corrector(simulation, variables=task["variables"] if task["at"] else None, **given)
    corrector.write(_output(task), simulation, at=task["at"], **given)
    return [time.perf_counter() - began] * len(task["tests"])


def _learn_in_python(task):
    began = time.perf_counter()
    flow = dm.fit_flow_map(task["train"], inputs=task["inputs"])
    learning, seconds = time.perf_counter() - began, []
    for start in task["starts"]:
        began = time.perf_counter()
        dm.save_data(flow.forecast(start), "out.csv")
        seconds.append(learning + time.perf_counter() - began)
    return seconds


if __name__ == "__main__":
    task = json.loads(Path("task.json").read_text())
    call = _learn_in_python if "train" in task else _correct_in_python
    call(task)
    print(json.dumps(dict(zip(task["tests"], call(task), strict=True))))
