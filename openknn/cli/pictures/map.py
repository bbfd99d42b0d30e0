"""Draw a chart: regions in pale colours, and points on top."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from openknn.cli.pictures.canvas import VERDICT_COLOURS, canvas, footnote, save, short
from openknn.cli.pictures.chart import UNKNOWN, Chart
from openknn.cli.terminal import inert
from openknn.recognition.verdict import KNOWN, Status

_UNKNOWN_COLOUR, _INK = (0.93, 0.93, 0.93), "#222222"
_PALENESS = 0.7
_NAMED_CLASSES = 40
_MOST_ROWS = 300  # of each verdict
_LETTER = np.array([0.013, 0.04])  # the share of the map's width and height that one takes
_ROW_MARKS = "+", "^", "s"  # known, novel and ood


def draw_map(chart: Chart, title: str, path: Path) -> None:
    colours = _palette(len(chart.labels) + 1)  # the last is for classes too rare to have a point shown
    with canvas(7.2, 5.2) as axes:
        _draw_regions(axes, chart, colours)
        _draw_points(axes, chart, colours)
        _draw_novelties(axes, chart)
        _write_names(axes, chart, colours)
        (left, right), (bottom, top) = (values[[0, -1]] for values in chart.grid)
        axes.set(
            xlim=(left, right), ylim=(bottom, top), xlabel=short(chart.axes[0]), ylabel=short(chart.axes[1])
        )
        if not any(chart.axes):
            axes.set(xticks=[], yticks=[])
        axes.set_title(inert(title), loc="left")
        unknown = Patch(facecolor=_UNKNOWN_COLOUR, edgecolor="#bbbbbb", label="unknown")
        handles = [*axes.get_legend_handles_labels()[0], unknown]
        axes.figure.legend(
            handles=handles,
            loc="outside upper right",
            ncols=min(len(handles), 5),
            handletextpad=0.3,
            columnspacing=1,
        )
        if chart.note:
            footnote(axes, chart.note)
        save(axes, path)


def _palette(count: int) -> np.ndarray:
    """Colours that differ from each other and, having no grey, from the unknown region."""
    families = [mpl.colormaps[name](range(20))[:, :3] for name in ("tab20", "tab20b", "tab20c")]
    colours = np.vstack([families[0][::2], families[1][::2], families[2][:16:4]])
    return np.resize(colours[np.ptp(colours, axis=1) > 0.1], (count, 3))


def _draw_regions(axes: Axes, chart: Chart, colours: np.ndarray) -> None:
    image = _PALENESS + (1 - _PALENESS) * colours[chart.regions]
    image[chart.regions == UNKNOWN] = _UNKNOWN_COLOUR
    if (cells := chart.cells) is not None:
        is_edge = (cells[1:, 1:] != cells[1:, :-1]) | (cells[1:, 1:] != cells[:-1, 1:])
        image[1:, 1:][is_edge] *= 0.8
    xs, ys = chart.grid
    axes.imshow(
        image, origin="lower", extent=(xs[0], xs[-1], ys[0], ys[-1]), aspect="auto", interpolation="bilinear"
    )


def _draw_points(axes: Axes, chart: Chart, colours: np.ndarray) -> None:
    size, gone = float(np.clip(8_000 / (~chart.is_pruned).sum(initial=1), 4, 24)), chart.is_pruned
    if gone.any():
        _mark(
            axes, chart.points[gone], s=7, c=colours[chart.codes[gone]], marker="x", linewidths=0.4, alpha=0.5
        )
        axes.scatter([], [], s=16, c=_INK, marker="x", linewidths=0.6, label="pruned")
    _mark(
        axes,
        chart.points[~gone],
        s=size,
        c=colours[chart.codes[~gone]],
        edgecolors="white",
        linewidths=size / 50,
    )
    axes.scatter([], [], s=16, c=_INK, linewidths=0, label="example")


def _draw_novelties(axes: Axes, chart: Chart) -> None:
    if chart.groups:
        members = np.vstack(list(chart.groups.values()))
        _mark(
            axes,
            members,
            s=14,
            marker="D",
            c="white",
            edgecolors=_INK,
            linewidths=0.6,
            label="novel, in a group",
        )
    for code, (status, marker, colour) in enumerate(zip(Status, _ROW_MARKS, VERDICT_COLOURS, strict=True)):
        if len(rows := chart.rows[chart.statuses == code]):
            look: Any = (
                {"c": _INK} if code == KNOWN else {"c": colour, "edgecolors": "white", "clip_on": False}
            )
            some, label = rows[:: len(rows) // _MOST_ROWS + 1], f"row: {status} ({len(rows):,})"
            _mark(axes, some, s=18, marker=marker, linewidths=0.5, label=label, **look)


def _mark(axes: Axes, points: np.ndarray, **look: Any) -> None:
    axes.scatter(points[:, 0], points[:, 1], **look)


def _write_names(axes: Axes, chart: Chart, colours: np.ndarray) -> None:
    """Each name goes by the most central of its points where it covers no other, or is left out."""
    largest = np.argsort(-np.bincount(chart.codes), kind="stable")[:_NAMED_CLASSES]
    named: list[Any] = [(f"group {group}", members, _INK) for group, members in chart.groups.items()]
    named += [
        (short(chart.labels[code]), chart.points[chart.codes == code], 0.7 * colours[code])
        for code in largest
    ]
    extent, halo = (
        np.array([np.ptp(values) for values in chart.grid]),
        [withStroke(linewidth=2.5, foreground="white")],
    )
    taken: list[tuple[np.ndarray, np.ndarray]] = []
    for text, points, colour in named:
        size = _LETTER * [len(text) + 1, 1]
        places = np.vstack([points / extent + [0, side * size[1] / 2] for side in (1.4, -1.4)])
        for place, other_size in taken:
            places = places[(np.abs(places - place) > (size + other_size) / 2).any(axis=1)]
        if len(places):
            place = places[np.abs(places - np.median(points, axis=0) / extent).sum(axis=1).argmin()]
            taken.append((place, size))
            x, y = place * extent
            axes.annotate(
                text, (x, y), ha="center", va="center", color=colour, weight="bold", path_effects=halo
            )
