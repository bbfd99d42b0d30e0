"""`openknn relabel`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@click.argument("words", nargs=-1, metavar="[POINT... LABEL]")
@click.option("--from", "file", type=options.TABLE, help="A table of points and their labels.")
@click.option("--label", metavar="COLUMN", help="Its column of labels.  [default: label, class or target]")
@options.by
@options.reading
def relabel(
    place: str, words: tuple[str, ...], file: Path | None, label: str | None, by: str | None, **reading: Any
) -> None:
    """Move examples to another class, or give observations their labels.

    A POINT is a ref or an id. The table of --from has a column ref or id, as `openknn examples` writes it.
    A list from before a wrong merge splits the class again.
    """
    from openknn.cli import models
    from openknn.cli.labelling import Spelling
    from openknn.cli.points import keys_of, moves_in

    if bool(words) if file else len(words) < 2:
        raise click.UsageError("give some points and then their label, or --from FILE")
    with models.changing(place) as model:
        spelling = Spelling(model.classes)
        if file:
            moves = moves_in(file, model, spelling, label, by, reading)
        else:
            moves = {spelling.label(words[-1]): keys_of(model, words[:-1], by)}
        for meant, keys in moves.items():
            model.relabel(keys, meant)
        size = models.size_of(model)
    spelling.mention_slips()
    say(f"Relabelled {counted(sum(map(len, moves.values())), 'point')}. {place} has {size}.")
