"""`openknn examples`."""

from pathlib import Path

import click

from openknn.cli import options


@click.command()
@options.model
@click.argument("label", required=False)
@click.option("--session", metavar="NAME", help="Only those of this session.")
@click.option(
    "--origin",
    type=str.lower,
    metavar="ORIGIN",
    help="Only those of this origin, such as merged, denied or observed.",
)
@options.writing
def examples(
    place: str,
    label: str | None,
    session: str | None,
    origin: str | None,
    output: Path | None,
    format: str | None,
) -> None:
    """List MODEL's examples, or those of one class.

    Denials, observations and a pruned model's reserve are listed only by their --origin. `openknn export`
    gives the vectors too.
    """
    from openknn.cli import listing, models
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place)
    with models.consulting(place) as model, write_table(output, format) as out:
        listing.write(model, out, is_export=False, origin=origin, **listing.filters(model, label, session))
