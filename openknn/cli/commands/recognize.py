"""`openknn recognize`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say


@click.command()
@options.model
@options.files
@click.option("--among", multiple=True, metavar="LABEL", help="Know only this class. May be repeated.")
@options.writing
@options.nearest
@options.why
@options.features
def recognize(
    place: str,
    files: tuple[Path, ...],
    among: tuple[str, ...],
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
    from openknn.cli.labelling import Spelling
    from openknn.cli.rows import Rows
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place, *files)
    with models.consulting(place) as model, write_table(output, format) as out:
        rows = Rows(files, model, **columns)
        listed = list(map(Spelling(model.classes).label, among)) if among else None
        judge = partial(model.recognize_many, among=listed)
        tally = answer(rows, judge, out, nearest, explain=model.explain_many if why else None)
    say(f"{tally}.")
    rows.finish()
