"""`openknn set`."""

from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@click.argument(
    "settings", nargs=-1, required=True, callback=options.parsed_settings, metavar="NAME=VALUE..."
)
def set(place: str, settings: dict[str, Any]) -> None:
    """Change some of MODEL's options, and keep its examples.

    They are the Recognizer's, such as false_accept=0.01 or max_points=5000. NAME=none restores a default.
    """
    from openknn.cli import models

    with models.changing(place) as model:
        size = len(model)
        model.set_options(**settings)
        if (left := len(model)) < size:
            say(f"Merged {size:,} points into {left:,}, for good. A merged point has no ref or meta.")
        given = models.options_of(model)
    say(f"The options of {place} are now {' '.join(f'{n}={v}' for n, v in given.items()) or 'the defaults'}.")
