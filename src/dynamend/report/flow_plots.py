"""Plots of a flow map's forecasts. Each takes and returns Axes."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from scipy import signal

from dynamend.arrays import Floats
from dynamend.flowmap.skill import FlowSkill
from dynamend.report.page import ESTIMATE, OTHER, RAW, TRUTH
from dynamend.report.plots import colour_of

ALONE, ALONE_COLOUR = "solver alone", "#7b4fa3"
_SPECTRUM_DECADES = 12


def draw_forecast(axes: Axes, leads: Floats, columns: Mapping[str, Floats]) -> Axes:
    """`columns` has one state's "truth", "states", "lower" and "upper"."""
    known = np.isfinite(columns["truth"])
    axes.fill_between(
        leads, columns["lower"], columns["upper"], color=ESTIMATE, alpha=0.18, lw=0, label="90% interval"
    )
    axes.plot(leads[known], columns["truth"][known], color=TRUTH, lw=1.5, label="truth")
    axes.plot(leads, columns["states"], color=ESTIMATE, lw=1, label="forecast")
    axes.margins(x=0.005)
    return axes


def draw_error_by_lead(axes: Axes, skill: FlowSkill, unit: float = 1) -> Axes:
    curves = (
        ("model", skill.error, ESTIMATE),
        *([] if skill.solver is None else [(ALONE, skill.solver, ALONE_COLOUR)]),
        ("persistence", skill.persistence, RAW),
        ("mean", skill.mean, OTHER),
    )
    for label, errors, colour in curves:
        axes.plot(skill.leads / unit, np.maximum(errors, 1e-17), color=colour, marker=".", ms=3, label=label)
    if skill.horizon and not skill.unbeaten:
        axes.axvline(skill.horizon / unit, color=TRUTH, lw=0.8, ls=":", label="horizon")
    axes.set(yscale="log", ylabel="RMSE, in standard deviations")
    return axes


def draw_path(axes: Axes, points: Floats, label: str) -> Axes:
    """(row, 2) points joined in order."""
    axes.plot(*points.T, color=colour_of(label), lw=float(np.clip(25 / np.sqrt(len(points)), 0.3, 1.2)))
    axes.locator_params(nbins=5)
    return axes


def draw_spectra(axes: Axes, times: Floats, series: Mapping[str, Floats]) -> Axes:
    """Welch's estimate for each (time, column) array, averaged over its columns."""
    even = np.linspace(times[0], times[-1], len(times))
    for label, columns in series.items():
        known = [(column, np.isfinite(column)) for column in columns.T]
        filled = np.array([np.interp(even, times[ok], column[ok]) for column, ok in known if ok.any()])
        length = max(len(even) // 3, min(len(even), 32))
        frequencies, power = signal.welch(filled, 1 / (even[1] - even[0]), nperseg=length)
        power = power.mean(axis=0)[1:]
        floor = power.max() * 10.0**-_SPECTRUM_DECADES + 1e-300
        width = 1.8 if label == "truth" else 1
        axes.loglog(frequencies[1:], np.maximum(power, floor), color=colour_of(label), lw=width, label=label)
    return axes
