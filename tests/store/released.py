"""Small models of every method as a release saved them, and the calls that must give the same output ever after.

`python tests/store/released.py FOLDER` writes the files with the installed dynamend. It uses the public
interface only, so it runs on the release itself. Files that are already there are never made again.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

sys.path.insert(0, str(Path(__file__).parent.parent))
from flowmap.flow_cases import noisy, spirals
from planted import measured, peninsula, red_noise, stations, weather

import dynamend as dm

FIELD = weather(90, size=(5, 4))
SEEN = measured(
    1.3 * FIELD + 0.2 * FIELD.lon + 0.3 * abs(FIELD) + 0.2 * weather(90, 3, (5, 4)), stations(7), 0.03
)
EARLY = SEEN[SEEN.time < FIELD.time.values[70]]


def plain(method, **options):
    return FIELD, EARLY, {"method": method, **options}


def spiked():
    return FIELD, EARLY.assign(h=EARLY.h + 9 * (EARLY.index == 200)), {"method": "regression"}


def quadratic():
    run = pd.DataFrame({"time": np.arange(400.0), "h": red_noise(400, 0.8, 0)})
    slow = run.h.ewm(alpha=0.1).mean()
    return (
        run,
        run.assign(h=run.h + 3 * slow + slow**2 + 0.1 * np.sin(run.time / 1.3))[:350],
        {"method": "modal"},
    )


def climate(amount):
    time = pd.date_range("2000", periods=1200)
    run, seen = (red_noise(1200, 0.5, seed) + 2 * np.cos(np.arange(1200) / 58.13) for seed in (0, 1))
    run, seen = (run.clip(0), (2 * seen - 2).clip(0)) if amount else (run, 1 + 2 * seen)
    return (
        pd.DataFrame({"time": time, "h": run}),
        pd.DataFrame({"time": time, "h": seen})[:1000],
        {"method": "quantile"},
    )


def travelling():
    time, x, y = np.meshgrid(np.arange(90.0), np.arange(14.0), np.arange(8.0), indexing="ij")
    coords = {"time": time[:, 0, 0], "x": x[0, :, 0], "y": y[0, 0]}
    run = xr.DataArray(np.sin(0.31 * time + x / 9), coords, name="h")
    truth = run.copy(data=np.cos(0.5 * time - 2.2 * x) * np.sin(0.9 * (y - 3.5)))
    seen = truth[:70].where(np.random.default_rng(0).random((14, 8)) < 0.7)
    return run.where(run.time < 82, 3 * run), seen, {"method": "dynamics"}


def archive():
    leads = pd.to_timedelta(6 * np.arange(1, 9), "h")
    frames = xr.DataArray(
        4 * np.arange(20)[:, None] + np.arange(1, 9),
        {"forecast_reference_time": FIELD.time.values[:80:4], "forecast_period": leads},
    )
    return FIELD.isel(time=frames).drop_vars("time"), EARLY, {"method": "regression"}


def ensemble():
    spread = xr.DataArray(red_noise((90, 3), 0, 5), {"time": FIELD.time, "member": range(3)})
    return (FIELD + 0.1 * spread).rename("h"), EARLY, {"method": "bias"}


def velocity():
    x = np.linspace(0, 1, 5)
    strength = xr.DataArray(red_noise(20, 0.8, 0), {"time": np.arange(20.0)})
    flow = xr.Dataset(coords={"x": x, "y": x})
    flow = flow.assign(u=strength * flow.x + 0 * flow.y, v=0 * flow.x - strength * flow.y)
    truth = flow.assign(u=flow.u + flow.x * flow.y, v=flow.v - flow.y**2 / 2)
    return flow, truth.isel(x=[0, 2, 4], y=[1, 2, 4]), {"method": "bias", "conserve": "u,v"}


def direction():
    seen = EARLY.assign(h=(40 * EARLY.h) % 360)
    return (40 * FIELD) % 360, seen, {"method": "regression", "reading": dm.Reading(directions=["h"])}


def echo():
    table = measured(FIELD, stations(4))
    seen = table.assign(h=table.h + 2 * red_noise((90, 4), 0.98, 4).ravel())
    table["latest"], table["height"] = seen.groupby("station").h.shift(), table.lon**2
    return table, seen, {"method": "regression"}


def gauge():
    run = pd.DataFrame({"time": pd.date_range("2020", periods=900, freq="h"), "h": red_noise(900, 0.9, 0)})
    swing = np.convolve(red_noise(900, 0, 1), np.cos(np.arange(30) / 2) * 0.9 ** np.arange(30))[:900]
    return run, run.assign(h=1.5 * run.h + swing / 9)[:860], {"method": "regression"}


def coast():
    run, _, seen = peninsula(12)
    return run[:, ::3, ::3], seen, {"method": "bias"}


CORRECTIONS = {
    **{method: lambda method=method: plain(method) for method in ("auto", "bias", "kernel", "network")},
    "paper": lambda: plain("paper", paper=["epochs=1", "dense=4", "lstm=4", "head=4"]),
    "limits": lambda: plain("bias", bounds={"h": (-1, 1.5)}, conserve="h"),
    "updated": lambda: plain("regression"),
    "regression": spiked,
    "modal": quadratic,
    "quantile-shifted": lambda: climate(amount=False),
    "quantile-scaled": lambda: climate(amount=True),
    "dynamics": travelling,
    **{case.__name__: case for case in (archive, ensemble, velocity, direction, echo, gauge, coast)},
}


def stiff(state):
    return np.array([state[1], -1.2 * state[0]])


def waves():
    time, x = np.arange(40.0), np.arange(12.0)
    return xr.DataArray(np.cos(0.3 * time[:, None] - np.pi * x / 6), {"time": time, "x": x}, name="h")


FLOW_MAPS = {
    **{method: {"method": method} for method in ("basis", "field", "delay", "state-space", "hierarchical")},
    **{method: {"method": method, "widths": [6]} for method in ("network", "neural-field", "lecture")},
    "prior": {"prior": stiff},
    "stencil": {"method": "stencil"},
    "pod": {"method": "pod"},
}


def numbers(result):
    if isinstance(result, pd.DataFrame):
        return result.select_dtypes("float").to_numpy().ravel()
    return np.concatenate([result[name].values.ravel() for name in sorted(result.data_vars)])


def corrected(name, corrector):
    """All that the model gives for its case, as one array."""
    run, seen, _ = CORRECTIONS[name]()
    results = [corrector.apply(run), corrector.apply(run, observations=seen)]
    if name in ("auto", "limits", "paper"):
        points = SEEN.drop(columns=["h", "station"]).assign(
            lon=0.9 * SEEN.lon, time=SEEN.time - pd.Timedelta("1h")
        )
        results.append(corrector.apply(run, observations=seen, at=points[7::5], smooth=True))
    if name == "gauge":
        results.append(corrector.issued_at(run.time[850]).apply(run, observations=seen))
    if name in ("auto", "updated"):
        results.append(corrector.update(FIELD[70:], SEEN).corrector.apply(run))
    return np.concatenate([numbers(result) for result in results])[::3]


def carried_on(corrector, state):
    with corrector.resumed(state) as daily:
        return numbers(daily.apply(weather(640, size=(5, 4))[600:], observations=SEEN))


def forecast(name, flow):
    if name in ("stencil", "pod"):
        return numbers(flow.forecast(waves(), steps=3))
    return flow.forecast(spirals(1, 30, seed=3), steps=10).ravel()


def main(folder):
    folder.mkdir(exist_ok=True)
    outputs = dict(np.load(folder / "outputs.npz")) if (folder / "outputs.npz").exists() else {}
    for name in [name for name in CORRECTIONS if name not in outputs]:
        run, seen, options = CORRECTIONS[name]()
        corrector = dm.fit_corrector(run, seen, **options)
        if name == "updated":
            corrector = corrector.update(FIELD[70:80], SEEN).corrector
        corrector.save(folder / f"{name}.dyn")
        outputs[name] = corrected(name, corrector)
    if "state" not in outputs:
        corrector = dm.load(folder / "updated.dyn")
        with corrector.resumed(folder / "updated.state") as daily:
            daily.apply(weather(640, size=(5, 4))[:600], observations=SEEN)
        outputs["state"] = carried_on(
            corrector, scratch := shutil.copy(folder / "updated.state", folder / "copy")
        )
        scratch.unlink()
    for name, options in [
        (name, options) for name, options in FLOW_MAPS.items() if f"flow-{name}" not in outputs
    ]:
        gridded = name in ("stencil", "pod")
        record, step = (
            (waves(), {}) if gridded else (noisy(spirals(6), 0.003 * (name != "hierarchical")), {"dt": 0.1})
        )
        flow = dm.fit_flow_map(record, effort="quick", **step, **options)
        flow.save(folder / f"flow-{name}.dyn")
        outputs[f"flow-{name}"] = forecast(name, flow)
    np.savez_compressed(folder / "outputs.npz", **outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
