"""`openknn rename`."""

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@click.argument("old")
@click.argument("new")
def rename(place: str, old: str, new: str) -> None:
    """Give a class another label, or merge two.

    If a class is called NEW already, OLD becomes part of it.
    """
    from openknn.cli import models
    from openknn.cli.labelling import Spelling

    with models.changing(place) as model:
        before, after = map(Spelling(model.classes).label, (old, new))
        model.rename(before, after)
        size = models.size_of(model)
    say(f"{before!r} is now {after!r}. {place} has {size}.")
