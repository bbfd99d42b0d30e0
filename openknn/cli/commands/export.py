"""`openknn export`."""

from pathlib import Path

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@click.argument("file", type=options.NEW_FILE, required=False)
@click.option("-o", "--output", type=options.NEW_FILE, help="The same as FILE.  [default: standard output]")
@click.option(
    "--format",
    type=click.Choice(["csv", "tsv", "jsonl", "parquet"], case_sensitive=False),
    help="[default: by the file's suffix, or else csv]",
)
@click.option("--label", help="Only this class.")
@click.option("--session", metavar="NAME", help="Only this session.")
def export(
    place: str,
    file: Path | None,
    output: Path | None,
    format: str | None,
    label: str | None,
    session: str | None,
) -> None:
    """Write MODEL's examples with their vectors, as `openknn learn` reads them back."""
    from openknn.cli import listing, models
    from openknn.cli.tables import write_table

    if file and output:
        raise click.UsageError("give FILE or --output, not both")
    output = file or output
    is_piped = output is None or str(output) == "-"
    if is_piped and format == "parquet":
        raise click.UsageError("Parquet needs a FILE to go to")
    format = format or (
        "csv" if is_piped else "parquet" if str(output).lower().endswith(".parquet") else None
    )
    options.spare_inputs(output, place)
    with models.consulting(place) as model, write_table(output, format) as out:
        count = listing.write(model, out, is_export=True, **listing.filters(model, label, session))
        is_pruned = bool(model.examples(origin="merged", limit=1))
        has_denials = bool(model.examples(origin="denied", limit=1))
    say(f"Exported {counted(count, 'example')}{', and left out the denials' * has_denials}.")
    if is_pruned:
        say("Some are merged points. A model that learns them as examples will turn too many rows away.")
