"""The look that all pictures share, and their way to a file."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from openknn.archive import replacing
from openknn.cli.terminal import inert
from openknn.errors import InputError

VERDICT_COLOURS = "#4a6785", "#e66100", "#a0005a"  # known, novel and ood

# Each format, with the metadata to leave out of it.
_FORMATS = {"png": ["Software"], "svg": ["Date", "Creator", "Format", "Type"], "pdf": ["CreationDate"]}
_LOOK = {
    "font.size": 9,
    "axes.edgecolor": "#bbbbbb",
    "xtick.color": "#555555",
    "ytick.color": "#555555",
    "legend.frameon": False,
    "text.parse_math": False,  # a label with dollar signs is no formula
    "svg.hashsalt": "openknn",
}


def format_of(path: Path) -> str:
    if (format := path.suffix.lower()[1:]) not in _FORMATS:
        raise InputError(f"cannot draw to {path.name}; end the name in .png, .svg or .pdf")
    return format


@contextmanager
def canvas(width: float, height: float, panels: int = 1) -> Iterator[Axes]:
    """The top axes on a figure of this many inches. Save it before the block ends."""
    with mpl.rc_context(_LOOK), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), dpi=130, layout="constrained").subplots(panels, squeeze=False)[0, 0]


def footnote(axes: Axes, text: str) -> None:
    axes.figure.supxlabel(textwrap.fill(inert(text), 125), x=0.01, ha="left", fontsize=7.5, color="#666666")


def short(label: object) -> str:
    text = inert(str(label))
    return text if len(text) <= 28 else text[:27] + "…"


def save(axes: Axes, path: Path) -> None:
    with replacing(path) as file:
        file.write(rendered(axes, format_of(path)))


def rendered(axes: Axes, format: str) -> bytes:
    """The same picture gives the same bytes."""
    figure, file = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format=format, metadata=dict.fromkeys(_FORMATS[format]))
    return file.getvalue()
