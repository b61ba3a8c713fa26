"""Error against time, one panel a problem. Down and left is better in all."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.speed import markdown
from benchmarks.speed.peers.settings import PEERS
from benchmarks.speed.standings import standings

_COLOURS = ["#d55e00", "#009e73", "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#8c510a", "#7b3294", "#a6a600"]
_PEER_STYLES = {
    name: {"color": _COLOURS[number % len(_COLOURS)], "marker": "osD^vP<>Xph"[number], "markersize": 6}
    for number, name in enumerate(PEERS)
}
_EFFORT_STYLES = {
    effort: {
        "color": "black",
        "marker": "*",
        "markersize": 15,
        "markerfacecolor": face,
        "linestyle": "",
        "zorder": 3,
    }
    for effort, face in {"quick": "white", "normal": "black", "thorough": "#aaaaaa"}.items()
}


def figure(results):
    drawing = Figure((14, 12.5), layout="constrained")
    *panels, corner = drawing.subplots(4, 4).flat
    for axes, standing in zip(panels, standings(results), strict=True):
        _panel(axes, standing)
    handles = [
        Line2D([], [], label=f"dynamend, {effort}", **style) for effort, style in _EFFORT_STYLES.items()
    ]
    handles += [Line2D([], [], label=PEERS[name].label, **style) for name, style in _PEER_STYLES.items()]
    corner.legend(handles=handles, loc="center", frameon=False, fontsize=11)
    corner.axis("off")
    drawing.supxlabel("Seconds for the whole command. Down and left is better.")
    return drawing


def _panel(axes, standing):
    axes.set_title(f"{standing.case.job}: {standing.test}")
    curves = [(standing.curve(name), _PEER_STYLES[name]) for name in standing.peers]
    curves += [([point], _EFFORT_STYLES[effort]) for effort, point in standing.efforts.items()]
    shown = [([point for point in curve if np.isfinite(point.error)], style) for curve, style in curves]
    if not any(curve for curve, _ in shown):
        axes.text(0.5, 0.5, markdown.UNMEASURED, ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    for curve, style in shown:
        axes.loglog([point.seconds for point in curve], [point.score for point in curve], **style)
    axes.margins(0.09)
    for axis in (axes.xaxis, axes.yaxis):
        _label(axis)
    axes.set_ylabel(standing.case.metric.label)
    axes.yaxis.set_inverted(standing.case.metric.higher_is_better)
    axes.grid(alpha=0.25)


def _label(axis):
    """Plain numbers, about five of them however few decades the axis spans."""
    low, high = axis.get_view_interval()
    within = "all" if high / low < 4 else (1, 2, 5) if high / low < 300 else (1,)
    axis.set_major_locator(LogLocator(subs=within, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("e-0", "e-")))
    axis.set_minor_formatter(NullFormatter())
