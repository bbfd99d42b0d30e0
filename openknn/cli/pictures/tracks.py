"""The paths of tracked boxes."""

from pathlib import Path

import numpy as np

from openknn.cli.pictures.canvas import canvas, save

_MOST_LABELS = 100


def draw(rows: np.ndarray, path: Path) -> None:
    """Draw the centre of each track's box, from the rows that `mot.follow` gives."""
    rows = rows[rows[:, 1].argsort(kind="stable")]
    ids, starts = np.unique(rows[:, 1].astype(int), return_index=True)
    paths = np.split((rows[:, 2:4] + rows[:, 4:6]) / 2, starts)[1:]
    with canvas(8, 5.5) as axes:
        for id, centres in zip(ids.tolist(), paths, strict=True):
            (line,) = axes.plot(*centres.T, "-o", linewidth=1.2, markersize=4, markevery=[-1])
            if len(ids) <= _MOST_LABELS:
                end = tuple(centres[-1])
                axes.annotate(str(id), end, (4, 4), textcoords="offset points", color=line.get_color())
        axes.set(xlabel="x", ylabel="y", title="The centre of each track's box; a dot marks its end")
        axes.set_aspect("equal", "datalim")
        axes.invert_yaxis()  # as in a picture
        save(axes, path)
