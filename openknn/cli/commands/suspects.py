"""`openknn suspects`."""

from pathlib import Path

import click

from openknn.cli import options


@click.command()
@options.model
@options.writing
def suspects(place: str, output: Path | None, format: str | None) -> None:
    """List the examples whose labels are likely wrong.

    The surest come first. `openknn relabel MODEL --from FILE --label likely` follows such a list.
    """
    from openknn.cli import models
    from openknn.cli.answers import label_series
    from openknn.cli.tables import write_table

    options.spare_inputs(output, place)
    with models.consulting(place) as model, write_table(output, format) as out:
        found = model.suspects()
        out.write(
            {
                "id": [suspect.id for suspect in found],
                "ref": [suspect.ref for suspect in found],
                "label": label_series([suspect.label for suspect in found]),
                "likely": label_series([suspect.likely for suspect in found]),
                "probability": [round(suspect.probability, 6) for suspect in found],
            }
        )
