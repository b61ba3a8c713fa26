"""Plots of estimates against the truth. Each takes and returns Axes, and draws a bounded number of marks."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from dynamend.arrays import Bools, Floats, Ints
from dynamend.io.calendars import to_dates
from dynamend.report.page import ESTIMATE, RAW, TRUTH

COLOURS = {"raw": RAW, "baseline": RAW, "observed": TRUTH, "truth": TRUTH}
_MOST_DOTS, _MOST_BINS = 3000, 150


def colour_of(label: str) -> str:
    return COLOURS.get(label, ESTIMATE)


def with_units(name: str, units: str | None) -> str:
    return f"{name} ({units})" if units and units != "1" else name


def some_rows(count: int, most: int) -> Ints:
    """All rows, or a repeatable random choice of them, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def draw_agreement(axes: Axes, truth: Floats, estimates: Mapping[str, Floats], log: bool = False) -> Axes:
    rows = some_rows(len(truth), _MOST_DOTS)
    size = 3 if len(rows) > 1500 else 5 if len(rows) > 100 else 9
    for label, values in estimates.items():
        axes.plot(
            truth[rows], values[rows], ".", ms=size, mew=0, alpha=0.6, color=colour_of(label), label=label
        )
    axes.legend(markerscale=9 / size, handletextpad=0)
    return _diagonal(axes, truth[rows], log)


def draw_quantiles(axes: Axes, truth: Floats, estimates: Mapping[str, Floats], log: bool = False) -> Axes:
    levels = 1 / (1 + np.exp(-np.linspace(-1, 1, 61) * np.log(np.clip(len(truth), 2, 1000))))
    true = np.nanquantile(truth, levels)
    for label, values in estimates.items():
        axes.plot(true, np.nanquantile(values, levels), ".-", ms=4, color=colour_of(label), label=label)
    axes.legend()
    return _diagonal(axes, true, log)


def draw_reliability(axes: Axes, happened: Bools, chances: Mapping[str, Floats]) -> Axes:
    """The share of events against the mean chance, in tenths of the chance."""
    for label, chance in chances.items():
        known = np.isfinite(chance)
        _, tenth, counts = np.unique((10 * chance[known]).astype(int).clip(0, 9), False, True, True)
        stated, seen = (np.bincount(tenth, values[known]) / counts for values in (chance, happened))
        axes.plot(stated, seen, color=colour_of(label), label=label)
        axes.scatter(stated, seen, 6 + 90 * np.sqrt(counts / max(known.sum(), 1)), colour_of(label))
    axes.set(xlabel="stated chance", ylabel="share that happened", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    axes.legend()
    return _diagonal(axes, np.zeros(1))


def _diagonal(axes: Axes, truth: Floats, log: bool = False) -> Axes:
    if log:
        axes.set(xscale="log", yscale="log")
        axes.axline(*[(end, end) for end in (truth.max(), truth.max() / 2)], color=TRUTH, lw=0.7)
    else:
        axes.locator_params(nbins=5)
        axes.axline((truth[0], truth[0]), slope=1, color=TRUTH, lw=0.7)
    return axes


def rms_by(group: Ints, errors: Floats, groups: int) -> Floats:
    """NaN for a group without values."""
    known = np.isfinite(errors)
    with np.errstate(invalid="ignore"):
        total = np.bincount(group[known], errors[known] ** 2, groups)
        return np.sqrt(total / np.bincount(group[known], minlength=groups))


def draw_error_in_time(axes: Axes, times: Floats, errors: Mapping[str, Floats], calendar: str | None) -> Axes:
    """RMSE in stretches of time."""
    bins = int(np.clip(len(times) // 20, 1, _MOST_BINS))
    stretch = ((times - times.min()) / (np.ptp(times) or 1) * bins).astype(int).clip(max=bins - 1)
    filled, stretch = np.unique(stretch, return_inverse=True)
    middles = np.bincount(stretch, times) / np.bincount(stretch)
    sizes = {label: rms_by(stretch, values, len(filled)) for label, values in errors.items()}
    for label, size in sizes.items():
        axes.plot(*broken(middles, size, calendar), ".-", ms=3, color=colour_of(label), label=label)
    typical = [np.nanmedian(size) for size in sizes.values()]
    if 0 < 15 * min(typical) < max(typical):
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.legend()
    return time_axis(axes, calendar)


def broken(times: Floats, values: Floats, calendar: str | None) -> tuple[np.ndarray, Floats]:
    """Dates and values for a line that does not cross gaps."""
    steps = np.diff(times)
    gaps = 1 + np.flatnonzero(steps > 5 * np.median(steps)) if len(steps) else np.zeros(0, int)
    return to_dates(np.insert(times, gaps, times[gaps]), calendar), np.insert(values, gaps, np.nan)


def unbroken(times: Floats, near: float) -> Ints:
    """The rows nearest to a time that have no long gap between them, which would take up the plot."""
    parts = np.split(np.arange(len(times)), 1 + np.flatnonzero(np.diff(times) > np.ptp(times) / 8))
    parts = [rows for rows in parts if len(rows) >= 20] or [np.arange(len(times))]
    return next((rows for rows in parts if times[rows[-1]] >= near), parts[-1])


def time_axis(axes: Axes, calendar: str | None, narrow: bool = False) -> Axes:
    if calendar is None:
        axes.set_xlabel("time")
    elif narrow:
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.tick_params(axis="x", labelsize="small")
    return axes


def draw_series(
    axes: Axes,
    times: Floats,
    columns: Mapping[str, Floats],
    observed: tuple[Floats, Floats],
    calendar: str | None,
) -> Axes:
    """`columns` has "raw", "value", "lower" and "upper" at `times`; `observed` is (times, values)."""
    dates, lower = broken(times, columns["lower"], calendar)
    axes.fill_between(
        dates, lower, broken(times, columns["upper"], calendar)[1], color=ESTIMATE, alpha=0.2, lw=0
    )
    axes.plot(*broken(times, columns["raw"], calendar), color=RAW, lw=1, label="raw")
    axes.plot(*broken(times, columns["value"], calendar), color=ESTIMATE, lw=1.2, label="corrected")
    size = 4 if len(observed[0]) < 150 else 2.5
    axes.plot(to_dates(observed[0], calendar), observed[1], ".", color=TRUTH, ms=size, label="observed")
    axes.margins(x=0.005)
    return axes


def finish_series(column: Sequence[Axes], label: str, calendar: str | None) -> None:
    column[0].legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    column[0].figure.supylabel(label, size="medium")
    time_axis(column[-1], calendar)
