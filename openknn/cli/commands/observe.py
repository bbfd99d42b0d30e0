"""`openknn observe`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@options.files
@options.writing
@options.nearest
@options.why
@click.option(
    "--alerts", is_flag=True, help="Write only a line when an episode starts, and one when it ends."
)
@options.marks
@options.settings
@options.features
def observe(
    place: str,
    files: tuple[Path, ...],
    output: Path | None,
    format: str | None,
    nearest: bool,
    why: bool,
    alerts: bool,
    settings: dict[str, Any],
    **columns: Any,
) -> None:
    """Recognize unlabelled rows, group the novel ones, and find episodes.

    MODEL holds the novel rows, and `openknn groups` lists those that recur. A run of them from one --session
    is an episode, which `openknn episodes` lists. MODEL is made if --set is given.
    """
    from openknn.cli import models
    from openknn.cli.alerts import Alerts
    from openknn.cli.answers import answer
    from openknn.cli.rows import Rows
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place, *files)
    if alerts and models.is_address(place):
        raise click.UsageError("a server publishes its alerts itself; start it with `serve --events ADDRESS`")
    with write_table(output, format) as out, models.changing(place, settings or None) as model:
        writer: Any = out
        if alerts:
            writer = Alerts(out)
            model.subscribe(writer.hear)
        try:
            rows = Rows(files, model, is_observed=True, **columns)
            explain = model.explain_many if why else None
            tally = answer(
                rows, partial(_observe, model, set()), writer, nearest, observing=True, explain=explain
            )
        except BrokenPipeError:
            raise click.ClickException(
                "the output was closed before the last row; send it to a file with -o"
            ) from None
        count = len(model.groups())
    if alerts:
        tally += f"; {counted(writer.n_started, 'episode')} started"
    say(f"{tally}. {place} has {counted(count, 'group')} of novel rows.")
    rows.finish()


def _observe(model: Any, told: set[str], X: Any, weights: Any = None, **marks: Any) -> Any:
    """`observe_many`, with a word on ids that do not tell rows apart, as those rows are not all held."""
    verdicts, notices = model.observe_many(X, **marks), set()
    if refs := [ref for ref in marks.get("refs", ()) if ref is not None]:
        if len(set(refs)) < len(refs):
            notices.add(
                "Rows that share a ref take one another's place; give such columns to --meta, not --id."
            )
        oldest = int(verdicts.id.min())
        found = (
            []
            if model.options.get("auto_enroll")
            else model.examples(after=oldest - 1 if oldest else None, limit=1)
        )
        if found and found[0].id == oldest:
            notices.add("Rows that have the ref of an example are judged but not held.")
    for notice in sorted(notices - told):
        say(notice)
    told |= notices
    return verdicts
