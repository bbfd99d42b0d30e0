"""`openknn forget`."""

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@click.argument("label")
def forget(place: str, label: str) -> None:
    """Delete a class, and all that was measured on it."""
    from openknn.cli import models
    from openknn.cli.labelling import Spelling

    with models.changing(place) as model:
        meant = Spelling(model.classes).label(label)
        count, size = model.forget(meant), models.size_of(model)
    say(f"Forgot {meant!r} and its {counted(count, 'point')}. {place} has {size}.")
