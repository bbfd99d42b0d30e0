"""`openknn remove`."""

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@click.argument("points", nargs=-1, required=True, metavar="POINT...")
@options.by
def remove(place: str, points: tuple[str, ...], by: str | None) -> None:
    """Delete examples, denials or observations.

    A POINT is a ref or an id, as `openknn examples` lists them. A class goes with its last example.
    """
    from openknn.cli import models
    from openknn.cli.points import keys_of

    with models.changing(place) as model:
        model.remove(keys := keys_of(model, points, by))
        size = models.size_of(model)
    say(f"Removed {counted(len(keys), 'point')}. {place} has {size}.")
