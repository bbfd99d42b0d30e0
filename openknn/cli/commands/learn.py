"""`openknn learn`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, progress, say


@click.command()
@options.model
@options.files
@options.labels
@options.settings
@options.features
def learn(place: str, files: tuple[Path, ...], settings: dict[str, Any], **columns: Any) -> None:
    """Teach MODEL labelled rows. It is made if it is missing."""
    from openknn.cli import models
    from openknn.cli.rows import Rows

    with models.changing(place, settings) as model, progress("Learning") as bar:
        rows, count = Rows(files, model, **columns), 0
        try:
            for lesson in rows.lessons(models.is_address(place)):
                model.learn_many(lesson.X, lesson.labels)
                count += len(lesson.labels)
                bar.update(len(lesson.labels))
        except BaseException:
            if count and models.is_address(place):
                say(f"The server keeps the first {counted(count, 'row')}.")
            raise
        size = models.size_of(model)
    say(f"Learned {counted(count, 'row')}. {place} has {size}.")
