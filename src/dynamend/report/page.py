"""One self-contained HTML page, built from headings, text, tables and figures."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, NamedTuple

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullFormatter

from dynamend.store.atomic import atomic

type Tone = Literal["", "gain", "loss", "doubt"]

RAW, ESTIMATE, TRUTH, OTHER, LOSS = "#d9822b", "#1f6fb5", "#22262b", "#2a9d78", "#b3261e"
MAX_TABLE_ROWS = 200
_WIDTH_INCHES, _DPI = 10.0, 130
_STYLE = {
    "text.parse_math": False,  # names come from users' files
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a9099",
    "axes.prop_cycle": cycler(color=[ESTIMATE, RAW, OTHER, "#b5446e", "#7a5fb5", "#8a9099"]),
    "date.converter": "concise",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}


class Card(NamedTuple):
    """A headline figure, and what it is."""

    value: object
    label: str
    tone: Tone = ""


class Page:
    """Blocks appear in the order they are added. Every string is shown as text."""

    def __init__(self) -> None:
        self.blocks: list[dict[str, Any]] = []

    def heading(self, text: str, level: int = 2) -> None:
        self.blocks.append({"kind": "heading", "text": text, "level": level})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def caution(self, text: str) -> None:
        self.blocks.append({"kind": "caution", "text": text})

    def verdict(self, text: str, tone: Tone) -> None:
        self.blocks.append({"kind": f"verdict {tone}", "text": text})

    def cards(self, cards: Iterable[Card | tuple[object, str]]) -> None:
        full = [Card(*card) for card in cards]
        self.blocks.append({"kind": "cards", "cards": [c._replace(value=shown(c.value)) for c in full]})

    def table(self, rows: Sequence[Mapping[str, object]], losses: Sequence[bool] = ()) -> None:
        """Each row maps column names to values, and may be marked as one of the `losses`.

        Rows past MAX_TABLE_ROWS are counted, not listed.
        """
        if not rows:
            return
        listed = rows[:MAX_TABLE_ROWS]
        columns = list(dict.fromkeys(name for row in listed for name in row))
        self.blocks.append(
            {
                "kind": "table",
                "columns": columns,
                "numeric": [any(isinstance(row.get(name), Real) for row in listed) for name in columns],
                "rows": [[shown(row.get(name)) for name in columns] for row in listed],
                "losses": losses,
                "left_out": len(rows) - len(listed),
            }
        )

    @contextmanager
    def figure(
        self, caption: str, rows: int = 1, columns: int = 1, height: float = 3.2, **subplots: Any
    ) -> Iterator[Any]:
        """Yield a (rows, columns) array of Axes to draw on. `height` is in inches a row, of 10 across."""
        image = io.BytesIO()
        with picture(image, rows, columns, height, **subplots) as axes:
            yield axes
        self.blocks.append(
            {"kind": "figure", "text": caption, "png": base64.b64encode(image.getvalue()).decode()}
        )


@contextmanager
def writing(path: str | PathLike[str], title: str, subtitle: str = "") -> Iterator[Page]:
    """Yield a page to fill, which is written only if the block succeeds."""
    template = resources.files("dynamend.report").joinpath("page.html").read_text(encoding="utf-8")
    page = Page()
    with atomic(path) as scratch:
        yield page
        compiled = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        html = compiled.render(title=title, subtitle=subtitle, blocks=page.blocks)
        scratch.write_text(html, encoding="utf-8", errors="replace")


@contextmanager
def picture(
    file: Any, rows: int = 1, columns: int = 1, height: float = 3.2, **subplots: Any
) -> Iterator[Any]:
    """Yield Axes in the project's style, and save them to `file` as PNG."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH_INCHES, height * rows), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False, **subplots)
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() != "linear" and "Log" in type(axis.get_major_formatter()).__name__:
                    _label_without_mathtext(axis)
        figure.savefig(file, format="png", dpi=_DPI, metadata={"Software": None})


def _label_without_mathtext(axis: Any) -> None:
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    low, high = np.abs(axis.get_view_interval())
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(plain if high < 10 * low else NullFormatter())


def shown(value: object) -> str:
    """A number to three digits, or more before the point or just under 1; a dash for a missing one."""
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value)
        if 1e2 <= abs(number) < 1e7:
            return f"{number:,.0f}"
        return "–" if math.isnan(number) else f"{number:.{5 if 0.99 < number < 1 else 3}g}"
    return "–" if value is None else str(value)
