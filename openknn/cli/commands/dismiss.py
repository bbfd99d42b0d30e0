"""`openknn dismiss`."""

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@options.group_or_episode
def dismiss(place: str, number: int, episode: bool) -> None:
    """Delete the rows of a group or of an episode.

    NUMBER is from `openknn groups`, or from `openknn episodes`.
    """
    from openknn.cli import models

    with models.changing(place) as model:
        (model.dismiss_episode if episode else model.dismiss)(number)
    say(f"Dismissed {'episode' if episode else 'group'} {number}.")
