"""`openknn plot`."""

import copy
from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say

_MOST_ROWS = 500


@click.command()
@options.model
@options.files
@click.option("-o", "--output", type=options.NEW_FILE, required=True, help="A .png, .svg or .pdf file.")
@click.option(
    "--axes",
    nargs=2,
    metavar="X Y",
    help="Two features to draw.  [default: the plane that best parts the classes]",
)
@click.option("--prune", is_flag=True, help="Show what `openknn prune` would leave, and cross out the rest.")
@options.keep
@click.option("--title", help="[default: the model's size]")
@options.features
def plot(
    place: str,
    files: tuple[Path, ...],
    output: Path,
    axes: tuple[str, str] | None,
    prune: bool,
    keep: float | None,
    title: str | None,
    **columns: Any,
) -> None:
    """Draw a map of MODEL's classes and of the unknown.

    It shows the points, each class's region, and the groups of novel rows. Rows of any FILEs are marked by
    their verdict. MODEL does not change.
    """
    from openknn.cli import models
    from openknn.cli.pictures.canvas import format_of
    from openknn.cli.pictures.chart import charted
    from openknn.cli.pictures.map import draw_map
    from openknn.cli.rows import Rows
    from openknn.cli.sampling import sample_of

    options.spare_inputs(output, place, *files)
    format_of(output)
    model, pruned = models.copy_of(place), None
    rows = sample_of(Rows(files, model, **columns), _MOST_ROWS).X if files else None
    if prune or keep is not None:
        (pruned := copy.deepcopy(model)).prune(keep)
    chart = charted(model, rows, axes or (), pruned)
    draw_map(chart, models.size_of(pruned or model) if title is None else title, output)
    say(f"Wrote {output}.")
