"""`openknn metric`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import inert, say

_NAMES = ("auto", "euclidean", "cosine", "manhattan", "hamming", "jaccard", "nca", "lmnn", "lca", "deep")
_MOST_ROWS = 200_000


@click.command()
@options.model
@click.argument("name", type=click.Choice(_NAMES, case_sensitive=False), metavar="NAME")
@options.files
@click.option("--dimensions", type=click.IntRange(1), help="How many a learned metric keeps.")
@options.labels
@options.features
def metric(place: str, name: str, files: tuple[Path, ...], dimensions: int | None, **columns: Any) -> None:
    """Switch MODEL to another metric, keeping every point.

    NAME is euclidean, cosine, manhattan, hamming or jaccard; auto, to leave the choice to the data; or nca,
    lmnn, lca or deep, to learn one from labelled FILEs, or else from MODEL's own points.
    """
    from openknn.cli import models
    from openknn.cli.rows import Rows
    from openknn.cli.sampling import sample_of, stored_sample
    from openknn.metric import LEARNERS

    chosen: Any = None if name == "auto" else name
    if name in LEARNERS:  # before the model is locked, as this may take minutes
        model = models.copy_of(place)
        sample = (
            sample_of(Rows(files, model, **columns), _MOST_ROWS)
            if files
            else stored_sample(model, _MOST_ROWS)
        )
        chosen = LEARNERS[name](sample.X, sample.y, dimensions)
        click.echo("\n".join(map(inert, str(chosen.report).splitlines())))
    elif files or dimensions:
        raise click.UsageError(f"files and --dimensions are for a learned metric: {', '.join(LEARNERS)}")
    with models.changing(place) as model:
        model.set_metric(chosen)
    say(f"The metric of {place} is now {name}.")
