"""`openknn name`."""

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@click.argument("group", type=click.IntRange(0, 2**63 - 1))
@click.argument("label")
def name(place: str, group: int, label: str) -> None:
    """Make a class of a group of novel rows.

    GROUP is a number from `openknn groups`. If a class is called LABEL already, the group joins it.
    """
    from openknn.cli import models
    from openknn.cli.labelling import Spelling

    with models.changing(place) as model:
        spelling = Spelling(model.classes)
        model.name(group, meant := spelling.label(label))
        size = models.size_of(model)
    spelling.mention_slips()
    say(f"Group {group} is now {meant!r}. {place} has {size}.")
