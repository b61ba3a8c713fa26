"""Whether held-out values are distributed as their estimates said."""

import numpy as np
from matplotlib.axes import Axes

from dynamend.correction.evidence import TestRows
from dynamend.evaluation.groups import by_size
from dynamend.report import plots
from dynamend.report.page import ESTIMATE, LOSS, TRUTH, Page
from dynamend.report.subject import FEWEST_AT_A_STATION, Subject
from dynamend.report.verdict import POOR_COVERAGE, coverage_of

_BINS = 10


def add(page: Page, subject: Subject, test: TestRows) -> None:
    if len(test.observed) < 3 * _BINS:
        return
    caption = (
        "Left: a mean is smoother than what it estimates, so its top quantiles may fall short. Middle: flat is "
        "reliable; high ends mean intervals that are too narrow, a hump too wide, and a slope a bias. Right: the "
        "90% interval by the rank of the estimate at its place, with the number of values."
    )
    with page.figure(caption, 1, 3, 3.0) as axes:
        sides = {"raw": test.raw, "corrected": test.estimate}
        plots.draw_quantiles(axes[0, 0], test.observed, sides, subject.logarithmic)
        axes[0, 0].set(title="Quantiles", xlabel="observed", ylabel=subject.label)
        _draw_pit(axes[0, 1], test)
        _draw_coverage(axes[0, 2], test)


def _draw_pit(axes: Axes, test: TestRows) -> None:
    counts, edges = np.histogram(test.pit[np.isfinite(test.pit)], _BINS, (0, 1))
    axes.bar(edges[:-1], 100 * counts / max(counts.sum(), 1), 0.94 / _BINS, align="edge", color=ESTIMATE)
    axes.axhline(100 / _BINS, color=TRUTH, lw=0.7)
    axes.set(
        title="Reliability", xlabel="stated chance of less than was observed", ylabel="share of values (%)"
    )


def _draw_coverage(axes: Axes, test: TestRows) -> None:
    classes = by_size(test.estimate, test.points.place)
    classes = {label: rows for label, rows in classes.items() if len(rows) >= FEWEST_AT_A_STATION}
    shares = np.array([coverage_of(test, rows) for rows in classes.values()])
    labels = [f"{label}\n{len(rows):,}" for label, rows in classes.items()]
    bars = axes.bar(labels, 100 * shares, color=np.where(shares < POOR_COVERAGE, LOSS, ESTIMATE))
    axes.bar_label(bars, fmt="%.0f", label_type="center", color="white")
    axes.axhline(90, color=TRUTH, lw=0.7)
    axes.tick_params(axis="x", labelsize="small")
    axes.set(title="Coverage by size", ylabel="inside the interval (%)", ylim=(0, 100))
