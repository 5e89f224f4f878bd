"""A page's figures: each is drawn once, as SVG for the page and as a PDF file for a journal.

They never pass through pyplot.
"""

import base64
import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from fasmtfl.core.parallel import checkpoint
from fasmtfl.io.messages import listing
from fasmtfl.report.axes import INK

MOST_SCORES = 12  # panels in a figure; the tables have every score
WIDTH = 170 / 25.4  # inches: two columns of a journal
NARROW = 130 / 25.4

_SCREEN_DPI, _PRINT_DPI = 210, 300
_STYLE = {
    "font.size": 7.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 8,
    "axes.edgecolor": "#777777",
    "axes.labelcolor": INK,
    "text.color": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "svg.fonttype": "none",  # the browser then has a font for names in any script
    "svg.hashsalt": "fasmtfl",
    "pdf.fonttype": 42,  # TrueType; journals refuse the default, Type 3
}
# A PDF has no browser to find it a font. These TrueType fonts have scripts that DejaVu lacks.
_OTHER_SCRIPTS = (
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI"),
    *("Droid Sans Fallback", "WenQuanYi Micro Hei", "NanumGothic", "FreeSerif"),
)
_MISSING_GLYPH = "Glyph .* missing"
_style_lock = threading.Lock()


@dataclass
class Gallery:
    """The figures of one page, from `open_gallery`.

    Attributes
    ----------
    folder : where each is written as `figure-NAME.pdf`, or None for no files.
    sources : by name, each as a data address, for the page's `img` elements.
    misprinted : the files in which no font had some character.
    """

    folder: Path | None
    sources: dict[str, str] = field(default_factory=dict)
    misprinted: list[str] = field(default_factory=list)

    def add(self, name: str, figure: Figure) -> None:
        """Take a finished figure. Its name must be among the `FIGURES` of `folder.py`."""
        checkpoint()
        stream = io.BytesIO()
        figure.savefig(
            stream, format="svg", dpi=_SCREEN_DPI, metadata={"Date": None, "Creator": None}
        )
        encoded = base64.b64encode(stream.getvalue()).decode()
        self.sources[name] = f"data:image/svg+xml;base64,{encoded}"
        if self.folder is not None:
            self._write(figure, self.folder / f"figure-{name}.pdf")

    def single(
        self, name: str, draw: Callable[..., Any], height: float, width: float = WIDTH
    ) -> None:
        """Add what `draw(ax=)` draws. Sizes are in inches."""
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(ax=figure.subplots())
        self.add(name, figure)

    def panels(
        self, name: str, draw: Callable[..., Any], scores: Sequence[str], shape: float
    ) -> None:
        """Add a panel per score from `draw(score=, ax=)`, `shape` times as high as it is wide."""
        scores = scores[:MOST_SCORES]
        columns = len(scores) if len(scores) < 4 else 2 if len(scores) == 4 else 3
        rows, width = math.ceil(len(scores) / columns), WIDTH / max(columns, 2.4)
        figure = Figure(figsize=(columns * width, rows * width * shape))
        figure.set_layout_engine("constrained", h_pad=0.08)
        for number, score in enumerate(scores, 1):
            draw(score=score, ax=figure.add_subplot(rows, columns, number))
        self.add(name, figure)

    def _write(self, figure: Figure, path: Path) -> None:
        figure.set_layout_engine(None)  # the SVG's layout stands, and is most of the work
        with warnings.catch_warnings(record=True) as missing:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", _MISSING_GLYPH)
            figure.savefig(path, dpi=_PRINT_DPI, metadata={"CreationDate": None})
        if missing:
            self.misprinted.append(path.name)


@contextmanager
def open_gallery(folder: Path | None) -> Iterator[Gallery]:
    """Figures drawn in this block look the same whatever the caller's matplotlib settings."""
    gallery, installed = Gallery(folder), get_font_names()
    fonts = ["sans-serif", *(name for name in _OTHER_SCRIPTS if name in installed)]
    with _style_lock, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"font.family": fonts})  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", f"{_MISSING_GLYPH}|Matplotlib currently does not support")
        yield gallery
    if gallery.misprinted:
        warnings.warn(
            f"Some characters of your names are boxes in {listing(gallery.misprinted)}, for want "
            "of a font. The manual's page on the report lists fonts to install.",
            stacklevel=3,
        )
