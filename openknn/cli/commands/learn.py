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
@options.marks
@options.settings
@options.features
def learn(place: str, files: tuple[Path, ...], settings: dict[str, Any], **columns: Any) -> None:
    """Teach MODEL labelled rows. It is made if it is missing.

    A row whose ref MODEL has already takes that example's place.
    """
    from openknn.cli import models
    from openknn.cli.advice import mention_many_rejections
    from openknn.cli.rows import Rows

    with models.changing(place, settings) as model, progress("Learning") as bar:
        rows, count, before = Rows(files, model, **columns), 0, len(model)
        try:
            for lesson in rows.lessons(models.is_live(place)):
                model.learn_many(lesson.X, lesson.labels, **lesson.marks)
                count += len(lesson.labels)
                bar.update(len(lesson.labels))
        except BaseException:
            if count and models.is_live(place):
                say(f"{place} keeps the first {counted(count, 'row')}.")
            raise
        size = models.size_of(model)
        models.mention_replaced(model, before + count)
        mention_many_rejections(model.rates, model.options, f"openknn set {place}")
    say(f"Learned {counted(count, 'row')}. {place} has {size}.")
