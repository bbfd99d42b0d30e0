"""Draw a history: each row's novelty in the colour of its verdict, with the episodes shaded."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from openknn.cli.pictures.canvas import VERDICT_COLOURS, canvas, footnote, save, short
from openknn.cli.pictures.history import History
from openknn.cli.terminal import counted, inert
from openknn.recognition.verdict import Status

_PANELS = 6
_CELLS = 600, 100  # of a panel. One dot stands for all of a verdict's rows in a cell.
_SHADE, _INK = "#fde3c8", "#222222"
_LETTER = 0.009  # the share of a panel's width that one takes


def draw_timeline(history: History, title: str, path: Path) -> None:
    alerts = np.bincount([each.source for each in history.episodes], minlength=len(history.sessions))
    shown = np.sort(np.argsort(-alerts, kind="stable")[:_PANELS]).tolist()
    with canvas(8.4, 1.6 + 1.6 * len(shown), len(shown)) as top:
        for axes, source in zip(top.figure.axes, shown, strict=True):
            _draw_source(axes, history, source)
        top.set_title(inert(title), loc="left")
        top.figure.axes[-1].set_xlabel("row")
        counts = np.bincount(history.rows["status"], minlength=len(Status))
        dots = (
            Line2D([], [], marker=".", linestyle="", color=colour, label=f"{status} ({count:,})")
            for status, colour, count in zip(Status, VERDICT_COLOURS, counts, strict=True)
        )
        handles = [
            *dots,
            Line2D([], [], color=_INK, linestyle="--", linewidth=0.7, label="threshold"),
            Patch(facecolor=_SHADE, label=f"episode ({len(history.episodes):,})"),
            Line2D([], [], marker="v", linestyle="", color=_INK, markersize=4, label="alert"),
        ]
        top.figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), columnspacing=1)
        if len(shown) < len(history.sessions):
            everything = counted(len(history.sessions), "source")
            footnote(top, f"Of {everything}, these have the most episodes. The counts are of all.")
        save(top, path)


def _draw_source(axes: Axes, history: History, source: int) -> None:
    places = np.flatnonzero(history.rows["source"] == source)
    rows, width = history.rows[places], max(places[-1] - places[0], 1)
    levels = np.append(rows["novelty"], history.threshold)
    levels = levels[np.isfinite(levels)] if np.isfinite(levels).any() else np.zeros(1)
    # A copy of an example has a novelty so low that it would flatten all the others.
    low, high = max(levels.min(), np.median(levels) - 5), levels.max()
    height = high - low or 1
    novelties = rows["novelty"].clip(low, high)
    cells = (places - places[0]) * _CELLS[0] // width, ((novelties - low) / height * _CELLS[1]).astype(int)
    for status, colour in enumerate(VERDICT_COLOURS):
        own = np.flatnonzero(rows["status"] == status)
        own = own[np.unique(cells[0][own] * (_CELLS[1] + 1) + cells[1][own], return_index=True)[1]]
        axes.scatter(places[own] + 1, novelties[own], s=4, c=colour, linewidths=0, zorder=2)
    if np.isfinite(history.threshold):
        axes.axhline(history.threshold, color=_INK, linestyle="--", linewidth=0.7)

    free_from, roof = -np.inf, high + 0.12 * height
    for episode in (each for each in history.episodes if each.source == source):
        last = places[-1] if episode.last is None else episode.last
        axes.axvspan(episode.first + 0.5, last + 1.5, color=_SHADE, linewidth=0, zorder=0)
        axes.plot(episode.alert + 1, roof, "v", color=_INK, markersize=4)
        if episode.features and episode.alert >= free_from:
            name = episode.features[0]
            text = short(name if isinstance(name, str) else f"feature {name}")
            axes.annotate(text, (episode.alert + 1, roof), (5, -2), textcoords="offset points", fontsize=7.5)
            free_from = episode.alert + _LETTER * (len(text) + 2) * width
    session = history.sessions[source]
    axes.set(ylim=(low - 0.05 * height, high + 0.22 * height))
    axes.set_ylabel("novelty" if session is None else f"{short(session)}\nnovelty")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
