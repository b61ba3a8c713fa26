"""Values drawn at their sites: grids, meshes and station lists."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.sites import Sites
from dynamend.report.page import TRUTH

_MOST_CELLS_ACROSS, _MOST_MARKS = 400, 20_000
_LAND, _EDGE = "#e6e4df", "#8a9099"
_AXIS_NAMES = {"lon": "longitude", "lat": "latitude"}


def scale(*arrays: Floats, kind: str = "values") -> ScalarMappable:
    """Colours for "values", "factors", "differences", "sizes" or "directions", not stretched by outliers."""
    known = np.concatenate([array[np.isfinite(array)] for array in arrays] + [np.zeros(0)])
    known = known[known > 0] if kind == "factors" else known
    low, high = np.quantile(known, [0.003, 0.997]) if len(known) else (0, 1)
    reach = max(-low, high) or 1
    span = (low, high) if high - low > 1e-9 * reach else (low - reach / 10, low + reach / 10)
    if kind == "factors":
        return ScalarMappable(LogNorm(span[0] or 0.1, span[1]), "viridis")
    limits, colours = {
        "values": (span, "viridis"),
        "differences": ((-reach, reach), "RdBu_r"),
        "sizes": ((max(2 * span[0] - span[1], 0), span[1]), "YlOrRd"),
        "directions": ((0, 360), "twilight"),
    }[kind]
    return ScalarMappable(Normalize(*limits), colours)


def percent(part: Floats, whole: Floats) -> Floats:
    return 100 * part / np.where(whole > 0, whole, np.nan)


def plan(sites: Sites, near: Sites | None = None) -> tuple[Ints, Sites]:
    """Few enough sites to draw, and their indices. A 3-D grid gives the layer nearest to most of `near`."""
    index = np.arange(len(sites))
    if sites.shape:
        index = index.reshape(sites.shape)
        if index.ndim == 3:
            heights = sites.positions[:, 2].reshape(-1, sites.shape[2])
            index = index[..., np.abs(np.nanmedian(heights, axis=0) - _usual_height(near)).argmin()]
        across = _MOST_CELLS_ACROSS * (1 if index.ndim == 2 else 3)
        index = index[tuple(slice(None, None, -(-size // across)) for size in index.shape)]
        return index.ravel(), Sites(sites.axes, sites.positions[index.ravel()], index.shape)
    if len(sites.axes) == 3 and len(sites) > 500:
        gap = np.abs(sites.positions[:, 2] - _usual_height(near))
        index = index[gap <= np.quantile(gap, 0.1)]
    index = index[:: -(-len(index) // _MOST_MARKS)]
    return index, sites.take(index)


def _usual_height(places: Sites | None) -> float:
    heights = places.positions[:, 2] if places and len(places.axes) == 3 else np.zeros(0)
    heights = heights[np.isfinite(heights)]
    return float(np.quantile(heights, 0.5, method="nearest")) if len(heights) else 0.0


def draw_map(
    axes: Axes, sites: Sites, values: Floats, colours: ScalarMappable, within: Sites | None = None
) -> Axes:
    """On the first two axes: cells for a 2-D grid, marks for anything else. `within` is the area shown."""
    x, y = _xy(sites, within or sites)
    style: dict[str, Any] = {"norm": colours.norm, "cmap": colours.cmap}
    if len(sites.shape) == 2 and min(sites.shape) > 1 and np.isfinite(x + y).all():
        axes.set_facecolor(_LAND)
        x, y, values = (array.reshape(sites.shape) for array in (x, y, values))
        axes.pcolormesh(*_corners(x, y), values, **style)
    else:
        size = float(np.clip(6000 / max(len(x), 1), 9, 55))
        width = 0.8 if len(x) < 70 else 0.15 if len(x) < 1000 else 0
        axes.scatter(x, y, size, values, edgecolors=_EDGE, linewidths=width, **style)
    return _frame(axes, within or sites)


def _xy(sites: Sites, area: Sites) -> tuple[Floats, Floats]:
    """Longitudes run on across the date line, and follow the area's convention."""
    x, y = sites.positions[:, :2].T
    if area.spherical:
        middle = (
            np.nanmean(area.lines[0])
            if area.lines
            else np.nanquantile(area.positions[:, 0], 0.5, method="nearest")
        )
        x = (x - middle + 180) % 360 - 180 + middle
    return x, y


def draw_outline(axes: Axes, sites: Sites, wet: Bools) -> Axes:
    """A grid's area in white on the colour of land, or a mesh's sites in that colour."""
    if not sites.shape:
        axes.scatter(*_xy(sites, sites), 9, _LAND, linewidths=0)
        return axes
    plain = ScalarMappable(Normalize(0, 1), ListedColormap(["white"]))
    return draw_map(axes, sites, np.where(wet, 0.0, np.nan), plain)


def _corners(*centres: Floats) -> list[Floats]:
    padded = (np.pad(array, 1, "reflect", reflect_type="odd") for array in centres)
    return [(a[1:, 1:] + a[1:, :-1] + a[:-1, 1:] + a[:-1, :-1]) / 4 for a in padded]


def mark_places(axes: Axes, places: Sites, within: Sites) -> Axes:
    x, y = _xy(places, within)
    axes.scatter(x, y, 10 if len(x) < 100 else 1.5 if len(x) < 1000 else 0.3, TRUTH, linewidths=0)
    return axes


def _frame(axes: Axes, sites: Sites) -> Axes:
    cell = axes.get_subplotspec()
    assert cell is not None
    if cell.is_last_row():
        axes.set_xlabel(_AXIS_NAMES.get(sites.axes[0], sites.axes[0]))
    if cell.is_first_col():
        axes.set_ylabel(_AXIS_NAMES.get(sites.axes[1], sites.axes[1]))
    axes.locator_params(nbins=5)
    if stretch := _stretch(sites):
        axes.set_aspect(stretch)
    return axes


def _stretch(sites: Sites) -> float | None:
    """The aspect that keeps shapes true, unless it would leave only a sliver."""
    stretch = 1 / np.cos(np.radians(np.nanmean(sites.positions[:, 1]))) if sites.spherical else 1.0
    width, height = _extent(sites)
    return stretch if sites.axes[1] != "z" and width / 4 < stretch * height < 2.5 * width else None


def _extent(sites: Sites) -> Floats:
    return np.nanmax(sites.positions[:, :2], axis=0) - np.nanmin(sites.positions[:, :2], axis=0)


def row_height(sites: Sites, columns: int) -> float:
    """In inches, for a row of maps across the page."""
    if len(sites.axes) < 2 or not (stretch := _stretch(sites)):
        return 3.0
    width, height = _extent(sites)
    return float(np.clip(8.2 / columns * stretch * height / width + 0.8, 1.9, 4.2))


def is_wide(sites: Sites) -> bool:
    """Whether three maps abreast would be too low to read, as those of a channel are."""
    width, height = _extent(sites)
    return bool((stretch := _stretch(sites)) and 2 * stretch * height < width)


def colour_bar(row: Any, colours: ScalarMappable, label: str = "", side: str = "right") -> None:
    """One bar beside an Axes or a row of them."""
    row = list(np.ravel(row))
    row[0].figure.colorbar(colours, ax=row, label=label, shrink=0.85, pad=0.015, aspect=22, location=side)
