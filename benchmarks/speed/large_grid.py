"""`apply` on a large grid, beside a plain read and write."""

import shutil

from benchmarks.speed import made_up, processes

FRAMES, FITTED_FRAMES, SIDE, STATIONS = 800, 300, 250, 300
_REPEATS = 3


def measure(folder):
    folder.mkdir(parents=True, exist_ok=True)
    try:
        _write_inputs(folder)
        fit = [
            "correct",
            "past.nc",
            "past.csv",
            "--at",
            "points.csv",
            "-o",
            "points-out.csv",
            "--save",
            "grid.dyn",
        ]
        return {"fit": processes.dynamend(fit, folder), **_timings(folder)}
    finally:
        shutil.rmtree(folder)  # two gigabytes


def _write_inputs(folder):
    simulation, observed = made_up.record(FRAMES, STATIONS, SIDE)
    made_up.save(simulation, folder / "simulation.nc")
    made_up.save(observed, folder / "observed.csv")
    made_up.save(simulation, folder / "past.nc", slice(FITTED_FRAMES))
    made_up.save(observed, folder / "past.csv", slice(FITTED_FRAMES))
    made_up.save(observed.drop(columns="level"), folder / "points.csv", slice(1))


def _timings(folder):
    def quickest(output, command):
        seconds = []
        for _ in range(_REPEATS):
            (folder / output).unlink(missing_ok=True)
            seconds.append(command())
        return {"seconds": min(seconds), "bytes": (folder / output).stat().st_size}

    apply = ["apply", "grid.dyn", "simulation.nc", "-o", "out.nc"]
    copy = ["simulation.nc", "out.nc", "copy.nc"]
    return {
        "apply": quickest("out.nc", lambda: processes.dynamend(apply, folder)),
        "xarray": quickest("copy.nc", lambda: processes.module("plain_copy", copy, folder, 120).seconds),
        "observed": quickest(
            "out.nc", lambda: processes.dynamend([*apply, "--observations", "observed.csv"], folder)
        ),
    }
