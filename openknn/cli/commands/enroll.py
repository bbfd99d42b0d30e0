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
@options.marks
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
        before = len(model)
        reports = [_enroll(model, name, lesson) for name, lesson in classes.items()]
        count = sum(len(report.ids) for report in reports)
        models.mention_replaced(model, before + count)
        size = models.size_of(model)
    if has_label:
        rows.spelling.mention_slips()
    for report, lesson in zip(reports, classes.values(), strict=True):
        _mention_doubts(report, lesson.marks.get("refs"), "" if has_label else f" of {report.label!r}")
    enrolled = repr(reports[0].label) if len(reports) == 1 else counted(len(reports), "class", "classes")
    say(f"Enrolled {enrolled} from {counted(count, 'example')}. {place} has {size}.")


def _is_source(word: str, files: tuple[Path, ...]) -> bool:
    """A label may well be the name of a folder that holds its examples."""
    from openknn.cli.sources import has_classes

    if os.path.isfile(word):  # noqa: PTH113, as a label may be too long for a path
        return not files or "." in word
    return os.path.isdir(word) and (os.sep in word or (not files and has_classes(Path(word))))  # noqa: PTH112


def _classes(rows: Any, place: str, word: str) -> dict[Any, Any]:
    from openknn.cli.labelling import NoLabelsError
    from openknn.cli.models import is_live
    from openknn.errors import LimitError

    lessons = rows.lessons(is_live(place))
    try:
        lesson = next(lessons)
    except NoLabelsError as error:
        raise click.UsageError(
            f"{error.source} names no classes; give the label first, as in `enroll {place} ada {word}`"
        ) from None
    if next(lessons, None):
        raise LimitError("these are too many rows for one enrolment; `openknn learn` takes any number")
    return {label: lesson.take(rows) for label, rows in _grouped(lesson.labels).items()}


def _grouped(keys: Any) -> dict[Any, list[int]]:
    rows: dict[Any, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    return rows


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


def _enroll(model: Any, label: Any, lesson: Any) -> Any:
    """`enroll` takes one session, so each goes in turn. Their reports are joined."""
    from msgspec.structs import replace

    if set(lesson.marks.get("weights", ())) - {1}:
        raise click.UsageError("an enrolment takes no weights; `openknn learn` keeps them")
    sessions = _grouped(lesson.marks.get("sessions") or [None] * len(lesson.labels))
    ids, odd, reports = [], [], []
    for session, rows in sessions.items():
        part = lesson.take(rows)
        reports.append(model.enroll(label, part.X, part.marks.get("refs"), part.marks.get("metas"), session))
        ids += reports[-1].ids
        odd += [rows[row] for row in reports[-1].odd]
    return replace(reports[0], ids=ids, odd=sorted(odd))


def _mention_doubts(report: Any, refs: list[str | None] | None, of: str) -> None:
    for other in report.lookalikes[:3]:
        say(f"{other.share:.0%} of the examples{of} would have been taken for {other.label!r}.")
    if report.odd:
        odd = listed([(refs and refs[row]) or row + 1 for row in report.odd])
        say(f"Unlike the others{of}, so worth a second look: example {odd}.")
