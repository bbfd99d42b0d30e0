"""`openknn recognize`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@options.files
@options.writing
@options.nearest
@options.why
@options.features
def recognize(
    place: str,
    files: tuple[Path, ...],
    output: Path | None,
    format: str | None,
    nearest: bool,
    why: bool,
    **columns: Any,
) -> None:
    """Say whether each row is known, novel or ood.

    A known row gets its label. MODEL does not change.
    """
    from openknn.cli import models
    from openknn.cli.answers import answer
    from openknn.cli.rows import Rows
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place, *files)
    with models.consulting(place) as model, write_table(output, format) as out:
        rows = Rows(files, model, **columns)
        tally = answer(rows, model.recognize_many, out, nearest, explain=model.explain_many if why else None)
    say(f"{tally}.")
    rows.finish()
