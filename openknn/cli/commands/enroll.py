"""`openknn enroll`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, listed, say


@click.command()
@options.model
@click.argument("label")
@options.files
@options.settings
@options.features
def enroll(place: str, label: str, files: tuple[Path, ...], settings: dict[str, Any], **columns: Any) -> None:
    """Add a class to MODEL from a few examples.

    All the rows are examples of LABEL, which may be new or not. MODEL is made if it is missing.
    """
    from openknn.cli import models
    from openknn.cli.labelling import Spelling
    from openknn.cli.rows import Rows
    from openknn.errors import LimitError

    if not files and Path(label).is_file():
        raise click.UsageError(f"{label} is a file; give the label first, as in `enroll {place} ada {label}`")
    with models.changing(place, settings) as model:
        spelling, lessons = (
            Spelling(model.classes),
            Rows(files, model, **columns).lessons(models.is_address(place)),
        )
        X, _ = next(lessons)
        if next(lessons, None):
            raise LimitError("these are too many rows for one enrolment; `openknn learn` takes any number")
        report = model.enroll(spelling.label(label), X)
        size = models.size_of(model)
    spelling.mention_slips()
    for other in report.lookalikes[:3]:
        say(f"{other.share:.0%} of the examples would have been taken for {other.label!r}.")
    if report.odd:
        say(f"Unlike the others, so worth a second look: example {listed([row + 1 for row in report.odd])}.")
    say(f"Enrolled {report.label!r} from {counted(len(report.ids), 'example')}. {place} has {size}.")
