"""`openknn sync`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say

_CHANGES = "added", "changed", "removed", "kept"


@click.command()
@options.model
@click.argument("files", nargs=-1, required=True, type=options.SOURCE, metavar="SOURCE...")
@click.option("--dry-run", is_flag=True, help="Only list what would change.")
@click.option("--name", help="The source's name, if MODEL follows several.")
@options.writing
@options.labels
@options.marks
@options.settings
@options.features
def sync(
    place: str,
    files: tuple[Path, ...],
    dry_run: bool,
    name: str | None,
    output: Path | None,
    format: str | None,
    settings: dict[str, Any],
    **columns: Any,
) -> None:
    """Make MODEL match a source of examples.

    It adds, changes and removes the examples that came from the source, and lists them. Corrections that
    were made elsewhere stay. MODEL is made if it is missing.
    """
    from openknn.cli import models
    from openknn.cli.rows import Rows
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place, *files)
    if not dry_run:
        opened: Any = models.changing(place, settings)
    elif models.is_address(place) or Path(place).exists():
        opened = models.consulting(place)
    else:
        opened = nullcontext(models.new_model(settings))
    with write_table(output, format) as out:
        with opened as model:
            source = Rows(files, model, needs_refs=name or "", **columns).whole()
            marks = {key: cells for key, cells in source.marks.items() if key != "weights"}
            named = {"source": name} if name else {}
            report = model.sync(source.X, source.labels, **marks, **named, dry_run=dry_run)
            size = models.size_of(model)
        out.write(_changes(report, source))
    counts = [len(getattr(report, change)) for change in _CHANGES]
    verbs = ("Would add", "change", "remove") if dry_run else ("Added", "changed", "removed")
    done = "{} {:,}, {} {:,} and {} {:,}".format(
        *(part for pair in zip(verbs, counts, strict=False) for part in pair)
    )
    say(f"{done}; {counts[-1]:,} corrected elsewhere, {report.unchanged:,} unchanged. {place} has {size}.")


def _changes(report: Any, source: Any) -> dict[str, Any]:
    """`label` is the source's, and `was` is the model's before."""
    from openknn.cli.answers import label_series

    rows = {ref: row for row, ref in enumerate(source.marks["refs"])}
    refs = [ref for change in _CHANGES for ref in getattr(report, change)]
    table = {
        "change": [change for change in _CHANGES for _ in getattr(report, change)],
        "ref": refs,
        "label": label_series([source.labels[rows[ref]] if ref in rows else None for ref in refs]),
        "was": label_series([report.labels.get(ref) for ref in refs]),
    }
    if source.values.ndim == 1:
        table["text"] = [source.values[rows[ref]] if ref in rows else None for ref in refs]
    return table
