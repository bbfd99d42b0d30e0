"""`openknn observe`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@options.files
@options.writing
@options.settings
@options.features
def observe(
    place: str,
    files: tuple[Path, ...],
    output: Path | None,
    format: str | None,
    settings: dict[str, Any],
    **columns: Any,
) -> None:
    """Recognize unlabelled rows, and group the novel ones.

    MODEL holds the novel rows, and `openknn groups` lists those that recur. It is made if --set is given.
    """
    from openknn.cli import models
    from openknn.cli.answers import answer
    from openknn.cli.rows import Rows
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place, *files)
    with write_table(output, format) as out, models.changing(place, settings or None) as model:
        try:
            tally = answer(Rows(files, model, **columns), model.observe_many, out, observing=True)
        except BrokenPipeError:
            raise click.ClickException(
                "the output was closed before the last row; send it to a file with -o"
            ) from None
        count = len(model.groups())
    say(f"{tally}. {place} has {counted(count, 'group')} of novel rows.")
