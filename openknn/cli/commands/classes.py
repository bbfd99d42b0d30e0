"""`openknn classes`."""

from pathlib import Path

import click

from openknn.cli import options


@click.command()
@options.model
@options.writing
def classes(place: str, output: Path | None, format: str | None) -> None:
    """List MODEL's classes and their sizes."""
    from openknn.cli import models
    from openknn.cli.answers import label_series
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place)
    with models.consulting(place) as model, write_table(output, format) as out:
        sizes = model.classes
        out.write({"label": label_series(list(sizes)), "points": list(sizes.values())})
