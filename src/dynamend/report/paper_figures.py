"""The counterparts of Figures 4 to 9 of "Bridging the Gap"."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from dynamend.core.sites import Sites
from dynamend.report import maps
from dynamend.report.page import ESTIMATE, OTHER, RAW, TRUTH, Page

_COLOURS = {"raw": RAW, "paper": OTHER, "auto": ESTIMATE, "truth": TRUTH}
_TITLES = {"mse": "MSE", "mmsd": "MMSD", "mean_cosine": "Mean cosine similarity"}
_FIGURE_NUMBERS = {"heat": ("4a", "4b", "4c"), "cavity": ("5", "6a-c", "6d"), "cylinder": ("8", "9a-c", "9d")}


def fill(
    page: Page, system: str, fields: Mapping[str, xr.Dataset], seen: slice, results: dict[str, Any]
) -> None:
    picture, errors, modes = _FIGURE_NUMBERS[system]
    page.heading("The field")
    {"heat": _heat, "cavity": _cavity, "cylinder": _cylinder}[system](page, fields, f"Figure {picture}.")
    page.heading("Errors")
    page.text(
        f"Training is on 60% of the points in frames {seen.start + 1} to {seen.stop}. The local set is "
        "another 30% in those frames, and the future set is every point in all later frames."
    )
    _errors(page, results["scores"], f"Figure {errors}.")
    page.table(
        [{"method": method, "seconds to fit and apply": time} for method, time in results["seconds"].items()]
    )
    with page.figure(
        f"Figure {modes}. Cosine similarity to the truth's POD modes, over the whole run."
    ) as axes:
        table = pd.DataFrame(results["cs_pod"]).rename(index=lambda mode: f"mode {mode + 1}")
        _bars(axes[0, 0], table, log=False).set_title("CS-POD")
    if "horizon" in results:
        _horizon(page, pd.DataFrame(results["horizon"]))
    if "peak_frequency" in results:
        _phase(page, fields, results["peak_frequency"])


def _panels(page: Page, caption: str, arrays: Mapping[str, xr.DataArray], label: str) -> Any:
    """A row of fields above a row of their errors. Yields each upper Axes, for more to be drawn on it."""
    truth = arrays["truth"]
    lines = np.meshgrid(*(truth[name] for name in truth.dims), indexing="ij")
    sites = Sites(tuple(map(str, truth.dims)), np.reshape(lines, (2, -1)).T, truth.shape)
    values = {name: array.to_numpy().ravel() for name, array in arrays.items()}
    colours = maps.scale(values["truth"])
    with page.figure(caption, 1, len(arrays), maps.row_height(sites, len(arrays))) as axes:
        for panel, name in zip(axes[0], arrays, strict=True):
            maps.draw_map(panel, sites, values[name], colours).set_title(name)
            yield name, panel
        maps.colour_bar(axes, colours, label)
    errors = {name: values[name] - values["truth"] for name in arrays if name != "truth"}
    with page.figure(
        "The same less the truth, each on its own scale.", 1, 3, maps.row_height(sites, 4)
    ) as axes:
        for panel, (name, error) in zip(axes[0], errors.items(), strict=True):
            colours = maps.scale(error, kind="differences")
            maps.draw_map(panel, sites, error, colours).set_title(name)
            maps.colour_bar(panel, colours)


def _heat(page: Page, fields: Mapping[str, xr.Dataset], figure: str) -> None:
    arrays = {name: field["temperature"].transpose("x", "time") for name, field in fields.items()}
    list(_panels(page, f"{figure} Temperature along the rod and in time.", arrays, "temperature"))


def _speeds(fields: Mapping[str, xr.Dataset], time: float) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    frames = {name: field.sel(time=time, method="nearest") for name, field in fields.items()}
    return frames, {name: np.hypot(frame["u"], frame["v"]) for name, frame in frames.items()}


def _cavity(page: Page, fields: Mapping[str, xr.Dataset], figure: str) -> None:
    frames, speeds = _speeds(
        {name: field.isel(x=slice(1, -1), y=slice(1, -1)) for name, field in fields.items()}, 1.147
    )
    reach = 9 * float(speeds["truth"].max())
    for name, axes in _panels(
        page, f"{figure} The flow at t = 1.147, which is in the future set.", speeds, "speed"
    ):
        arrows = frames[name].thin(2)
        axes.quiver(arrows["x"], arrows["y"], arrows["u"].T, arrows["v"].T, color="white", scale=reach)


def _cylinder(page: Page, fields: Mapping[str, xr.Dataset], figure: str) -> None:
    list(_panels(page, f"{figure} The speed at t = 1390 s.", _speeds(fields, 1390)[1], "speed (m/s)"))


def _errors(page: Page, scores: dict[str, Any], figure: str) -> None:
    parts = list(scores["raw"])
    tables = {
        metric: pd.DataFrame(
            {method: [scores[method][part][metric] for part in parts] for method in scores}, parts
        )
        for metric in scores["raw"]["local"]
    }
    with page.figure(f"{figure} Errors on each set.", 1, len(tables)) as axes:
        for panel, (metric, table) in zip(axes[0], tables.items(), strict=True):
            _bars(panel, table, log=metric != "mean_cosine", legend=panel is axes[0, -1]).set_title(
                _TITLES[metric]
            )
    page.table(
        [
            {"metric": _TITLES[metric], "set": part, **table.loc[part]}
            for metric, table in tables.items()
            for part in parts
        ]
    )


def _bars(axes: Axes, table: pd.DataFrame, log: bool, legend: bool = True) -> Axes:
    for column, method in enumerate(table):
        places = np.arange(len(table)) + 0.27 * (column - 1)
        axes.bar(places, table[method], 0.25, color=_COLOURS[str(method)], label=method, log=log)
    axes.set_xticks(range(len(table)), list(table.index))
    if legend:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def _horizon(page: Page, table: pd.DataFrame) -> None:
    page.heading("How far ahead")
    caption = "Figure 7. Errors in each 250 frames, after training on the first 500, 750 or 1,000."
    dashes = dict(zip(table["trained"].unique(), (":", "--", "-"), strict=True))
    with page.figure(caption, 1, 3) as axes:
        for panel, (metric, title) in zip(axes[0], _TITLES.items(), strict=True):
            for _, rows in table.groupby(["method", "trained"], sort=False):
                method, trained = rows["method"].iloc[0], rows["trained"].iloc[0]
                label, dash = (method, "-") if method == "raw" else (f"{method}, {trained}", dashes[trained])
                panel.plot(rows["to"], rows[metric], "." + dash, color=_COLOURS[method], label=label)
            panel.set(title=title, xlabel="last frame", yscale="linear" if metric == "mean_cosine" else "log")
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1))
    page.table(table.rename(columns=_TITLES).to_dict("records"))


def _phase(page: Page, fields: Mapping[str, xr.Dataset], differences: dict[str, float]) -> None:
    page.heading("Frequency and phase")
    page.cards((difference, f"peak-frequency difference, {name}") for name, difference in differences.items())
    caption = "The cross-stream velocity 10 m behind the cylinder, just after training and at the very end."
    with page.figure(caption, 1, 2, sharey=True) as axes:
        for panel, window in zip(axes[0], (slice(600, 660), slice(-60, None)), strict=True):
            for name, field in fields.items():
                series = field["v"].isel(time=window).sel(x=30, y=20, method="nearest")
                panel.plot(
                    series["time"], series, ":" if name == "truth" else "-", color=_COLOURS[name], label=name
                )
            panel.set_xlabel("time (s)")
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1))
