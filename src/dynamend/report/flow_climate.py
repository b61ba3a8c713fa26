"""A long run of a field beside the record: its variance, and how that is shared among the scales."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from dynamend.arrays import Floats
from dynamend.core.gridded import columns
from dynamend.flowmap.field_map import FieldMap
from dynamend.flowmap.field_spectra import spectrum
from dynamend.report.flow_plots import ALONE, ALONE_COLOUR
from dynamend.report.page import ESTIMATE, TRUTH, Page

_COLOURS = {"model": ESTIMATE, ALONE: ALONE_COLOUR}
_MOST_LAYERS = 6


def add_climate(page: Page, flow: FieldMap, runs: Mapping[str, Floats], steps: int) -> None:
    """`runs` are (step, cell) states by label. One with fewer than `steps` diverged."""
    page.heading("Long run")
    for label in (label for label, run in runs.items() if len(run) < steps):
        page.caution(f"The run of the {label} diverged after {len(runs[label]):,} of {steps:,} steps.")
    rows = []
    for (layer, part), recorded in list(zip(columns(flow.layers), flow.spectra, strict=True))[:_MOST_LAYERS]:
        anomalies = {label: run[:, part] - flow.extent.mean[part] for label, run in runs.items()}
        variances = {label: (values**2).mean(axis=1) for label, values in anomalies.items()}
        usual = float(flow.extent.spread[part.start] ** 2)
        late = {label: float(values[len(values) // 2 :].mean()) for label, values in variances.items()}
        rows.append({"variance of": layer.name, "record": usual, **late})
        with page.figure(
            f"{layer.name}, left to run {steps:,} steps.", 1, 1 + bool(len(recorded)), 3.0
        ) as axes:
            _draw_variance(axes[0, 0], variances, usual).legend()
            if len(recorded):
                own = {
                    label: spectrum(layer, values[len(values) // 2 :]) for label, values in anomalies.items()
                }
                _draw_spectra(axes[0, 1], own, recorded)
    page.table(rows)
    page.text(
        "Variances are about the record's mean in each cell. The table and the spectra are of a run's second half."
        " Noise in the record adds to its variance, and lifts the right end of its spectrum."
    )


def _draw_variance(axes: Axes, variances: Mapping[str, Floats], usual: float) -> Axes:
    axes.axhline(usual, color=TRUTH, lw=1.8, label="record")
    for label, values in variances.items():
        axes.plot(1 + np.arange(len(values)), values, color=_COLOURS[label], lw=1, label=label)
    axes.set(xlabel="step", ylabel="variance", ylim=(0, min(axes.get_ylim()[1], 10 * usual)))
    return axes


def _draw_spectra(axes: Axes, spectra: Mapping[str, Floats], recorded: Floats) -> Axes:
    waves, floor = np.arange(1, len(recorded)), 1e-12 * recorded.max() + 1e-300
    axes.loglog(waves, np.maximum(recorded[1:], floor), color=TRUTH, lw=1.8)
    for label, power in spectra.items():
        axes.loglog(waves, np.maximum(power[1:], floor), color=_COLOURS[label], lw=1)
    axes.set(xlabel="waves along the longest axis", ylabel="variance")
    return axes
