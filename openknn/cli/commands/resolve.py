from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, listed, say


@click.command()
@options.files
@click.option(
    "--source",
    metavar="COLUMN",
    help="The column that names each row's source, if a source holds each entity once.",
)
@click.option(
    "--features",
    multiple=True,
    metavar="COLUMNS",
    help="The columns to compare, such as a,b or 'name*'.  [default: all but row ids]",
)
@click.option("--ignore", multiple=True, metavar="COLUMNS", help="Columns not to compare, such as a,b.")
@click.option("--threshold", type=float, help="The score from which rows match, up to 1.  [default: learned]")
@options.writing
@options.reading
def resolve(
    files: tuple[Path, ...],
    source: str | None,
    features: tuple[str, ...],
    ignore: tuple[str, ...],
    threshold: float | None,
    output: Path | None,
    format: str | None,
    **reading: Any,
) -> None:
    """Find the rows that describe the same thing.

    Writes the table back with an entity column. Several files become one table with a file column, so
    `--source file` links lists that have no duplicates of their own.
    """
    from openknn.cli.records import Records
    from openknn.cli.tables import write_table
    from openknn.entities import EntityResolver

    options.spare_inputs(output, *files)
    resolver = EntityResolver(threshold=threshold)
    records = Records(files or (Path("-"),), source, features, ignore, reading)
    with write_table(output, format, header=records.has_header) as writer:
        say(f"Comparing {listed(records.compared, 20)}.")
        if records.row_ids:
            say(f"Not comparing row ids: {listed(records.row_ids)}.")
        writer.write(records.resolved(resolver))
    entities = counted(len(resolver.entities()), "entity", "entities")
    say(f"Found {entities} in {counted(len(resolver), 'row')}, at threshold {resolver.threshold:.2f}.")
