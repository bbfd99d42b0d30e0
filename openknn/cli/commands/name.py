"""`openknn name`."""

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@options.group_or_episode
@click.argument("label")
def name(place: str, number: int, episode: bool, label: str) -> None:
    """Make a class of a group of novel rows, or of an episode.

    NUMBER is from `openknn groups`, or from `openknn episodes`. If a class is called LABEL already, the rows
    join it.
    """
    from openknn.cli import models
    from openknn.cli.labelling import Spelling

    with models.changing(place) as model:
        spelling = Spelling(model.classes)
        (model.name_episode if episode else model.name)(number, meant := spelling.label(label))
        size = models.size_of(model)
    spelling.mention_slips()
    say(f"{'Episode' if episode else 'Group'} {number} is now {meant!r}. {place} has {size}.")
