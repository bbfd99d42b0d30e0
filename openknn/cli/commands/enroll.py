"""`openknn enroll`."""

import os
from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, listed, say


@click.command()
@options.model
@click.argument("label", metavar="[LABEL]")
@options.files
@options.settings
@options.features
def enroll(place: str, label: str, files: tuple[Path, ...], settings: dict[str, Any], **columns: Any) -> None:
    """Add a class to MODEL from a few examples.

    The rows are examples of LABEL, which may be new or not. Without LABEL, each class of a gallery is
    enrolled in turn. MODEL is made if it is missing.
    """
    from openknn.cli import models
    from openknn.cli.rows import Rows

    has_label = not _is_source(label, files)
    with models.changing(place, settings) as model:
        if has_label:
            rows = Rows(files, model, of_class=label, **columns)
        else:
            rows = Rows([Path(label), *files], model, label=None, **columns)
        classes = _classes(rows, place, label)
        if has_label:
            classes = _only(rows.spelling.label(label), classes)
        reports = [model.enroll(name, lesson.X) for name, lesson in classes.items()]
        size = models.size_of(model)
    if has_label:
        rows.spelling.mention_slips()
    for report in reports:
        _mention_doubts(report, "" if has_label else f" of {report.label!r}")
    enrolled = repr(reports[0].label) if len(reports) == 1 else counted(len(reports), "class", "classes")
    count = sum(len(report.ids) for report in reports)
    say(f"Enrolled {enrolled} from {counted(count, 'example')}. {place} has {size}.")


def _is_source(word: str, files: tuple[Path, ...]) -> bool:
    """A label may well be the name of a folder that holds its examples."""
    from openknn.cli.sources import has_classes

    if os.path.isfile(word):  # noqa: PTH113, as a label may be too long for a path
        return not files or "." in word
    return os.path.isdir(word) and (os.sep in word or (not files and has_classes(Path(word))))  # noqa: PTH112


def _classes(rows: Any, place: str, word: str) -> dict[Any, Any]:
    from openknn.cli.labelling import NoLabelsError
    from openknn.cli.models import is_address
    from openknn.errors import LimitError

    lessons = rows.lessons(is_address(place))
    try:
        lesson = next(lessons)
    except NoLabelsError as error:
        raise click.UsageError(
            f"{error.source} names no classes; give the label first, as in `enroll {place} ada {word}`"
        ) from None
    if next(lessons, None):
        raise LimitError("these are too many rows for one enrolment; `openknn learn` takes any number")
    members: dict[Any, list[int]] = {}
    for row, label in enumerate(lesson.labels):
        members.setdefault(label, []).append(row)
    return {label: lesson.take(rows) for label, rows in members.items()}


def _only(label: Any, classes: dict[Any, Any]) -> dict[Any, Any]:
    """Other people's examples must not become this one's."""
    if len(classes) == 1:
        return {label: next(iter(classes.values()))}
    if label not in classes:
        raise click.UsageError(
            f"these are examples of {listed(list(classes))}, not of {label!r}; "
            "leave out the label to enrol them all, or give the files of one class"
        )
    say(f"Passing over the examples of {listed([other for other in classes if other != label])}.")
    return {label: classes[label]}


def _mention_doubts(report: Any, of: str) -> None:
    for other in report.lookalikes[:3]:
        say(f"{other.share:.0%} of the examples{of} would have been taken for {other.label!r}.")
    if report.odd:
        odd = listed([row + 1 for row in report.odd])
        say(f"Unlike the others{of}, so worth a second look: example {odd}.")
