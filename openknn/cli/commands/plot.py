"""`openknn plot`."""

import copy
from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say

_MOST_ROWS = 50_000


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
@click.option(
    "--timeline", is_flag=True, help="Draw the novelty, verdicts and episodes of the rows, in order."
)
@options.session
@click.option("--title", help="[default: the model's size]")
@options.features
def plot(
    place: str,
    files: tuple[Path, ...],
    output: Path,
    axes: tuple[str, str] | None,
    prune: bool,
    keep: float | None,
    timeline: bool,
    title: str | None,
    **columns: Any,
) -> None:
    """Draw a map of MODEL's classes and of the unknown, or a timeline.

    The map shows the points, each class's region, and the groups of novel rows. Rows of any FILEs are marked
    by their verdict. MODEL does not change.
    """
    from openknn.cli import models
    from openknn.cli.pictures.canvas import format_of
    from openknn.cli.pictures.chart import charted
    from openknn.cli.pictures.history import history_of
    from openknn.cli.pictures.map import draw_map
    from openknn.cli.pictures.timeline import draw_timeline
    from openknn.cli.rows import Rows
    from openknn.cli.sampling import sample_of

    options.spare_inputs(output, place, *files)
    format_of(output)
    if timeline and (axes or prune or keep is not None):
        raise click.UsageError("--axes, --prune and --keep are for a map; leave them out with --timeline")
    model, pruned = models.copy_of(place), None
    if timeline:
        title = models.size_of(model) if title is None else title
        draw_timeline(history_of(model, Rows(files, model, is_observed=True, **columns)), title, output)
    else:
        sample = sample_of(Rows(files, model, **columns), _MOST_ROWS) if files else None
        if prune or keep is not None:
            (pruned := copy.deepcopy(model)).prune(keep)
        chart = charted(model, sample and sample.X, axes or (), pruned)
        if sample and sample.total > len(sample.X):
            chart.note += f" The counts are of {len(sample.X):,} of the {sample.total:,} rows."
        draw_map(chart, models.size_of(pruned or model) if title is None else title, output)
    say(f"Wrote {output}.")
