"""A forecast field beside the truth."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import Layer
from dynamend.report import maps
from dynamend.report.page import Page
from dynamend.report.plots import with_units

_TITLES = ("truth", "forecast", "forecast − truth")
_FRAMES = 3


def add_field(page: Page, layer: Layer, leads: Floats, truth: Floats, states: Floats, lead_name: str) -> None:
    """`truth` and `states` are (lead, cell)."""
    index, sites = maps.plan(layer.sites)
    panels = [layer.on_sites(values)[:, index] for values in (truth, states, states - truth)]
    values, differences = maps.scale(panels[0]), maps.scale(panels[2], kind="differences")
    colours, label = (values, values, differences), with_units(layer.name, layer.units)
    if len(sites.axes) < 2:
        along = sites.positions[:, 0] if sites.axes else np.arange(len(sites))
        order = np.argsort(along)
        with page.figure(f"One test forecast of {layer.name}.", 3, 1, 1.9, sharex=True) as axes:
            for row, panel, colour, title in zip(axes[:, 0], panels, colours, _TITLES, strict=True):
                row.pcolormesh(leads, along[order], panel[:, order].T, norm=colour.norm, cmap=colour.cmap)
                row.set(title=title, ylabel=sites.axes[0] if sites.axes else "site")
                maps.colour_bar(row, colour, label)
            axes[-1, 0].set_xlabel(lead_name)
        return
    frames = np.unique(np.geomspace(1, len(leads), _FRAMES).round().astype(int) - 1)
    caption = f"One test forecast of {layer.name}, at {len(frames)} leads."
    with page.figure(
        caption, len(frames), 3, 0.85 * maps.row_height(sites, 3), sharex=True, sharey=True
    ) as axes:
        for row, frame in zip(axes, frames, strict=True):
            for cell, panel, colour, title in zip(row, panels, colours, _TITLES, strict=True):
                maps.draw_map(cell, sites, panel[frame], colour).set_title(
                    f"{title}, {lead_name} = {leads[frame]:.4g}"
                )
            maps.colour_bar(row[:2], values, label)
            maps.colour_bar(row[2], differences)
