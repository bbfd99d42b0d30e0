"""The look that all pictures share, and their way to a file."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from openknn.archive import replacing
from openknn.errors import InputError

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
def canvas(width: float, height: float) -> Iterator[Axes]:
    """Axes on a figure of this many inches. Save it before the block ends."""
    with mpl.rc_context(_LOOK), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), dpi=130, layout="constrained").add_subplot()


def save(axes: Axes, path: Path) -> None:
    with replacing(path) as file:
        file.write(rendered(axes, format_of(path)))


def rendered(axes: Axes, format: str) -> bytes:
    """The same picture gives the same bytes."""
    figure, file = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format=format, metadata=dict.fromkeys(_FORMATS[format]))
    return file.getvalue()
