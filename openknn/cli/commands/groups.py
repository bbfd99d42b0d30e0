"""`openknn groups`."""

from pathlib import Path

import click

from openknn.cli import options


@click.command()
@options.model
@options.writing
@options.why
def groups(place: str, output: Path | None, format: str | None, why: bool) -> None:
    """List the novel things that keep turning up.

    They come from `openknn observe`, whose "observation" column the exemplars refer to, and whose --id gives
    their refs. A group that is the fringe of a class may be no new thing.
    """
    from openknn.cli import models
    from openknn.cli.answers import label_series
    from openknn.cli.tables import write_table
    from openknn.recognition.monitoring.reasons import in_words

    options.spare_inputs(output, place)
    with models.consulting(place) as model, write_table(output, format) as out:
        found = model.groups()
        out.write(
            {
                "group": [group.id for group in found],
                "size": [group.size for group in found],
                "fringe_of": label_series([group.fringe_of for group in found]),
                "exemplars": [group.exemplars for group in found],
                "exemplar_refs": [
                    group.exemplar_refs if any(group.exemplar_refs) else None for group in found
                ],
            }
            | ({"why": [in_words(group.features) for group in found]} if why else {})
        )
