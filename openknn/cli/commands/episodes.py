"""`openknn episodes`."""

from pathlib import Path

import click

from openknn.cli import options


@click.command()
@options.model
@options.writing
@options.why
def episodes(place: str, output: Path | None, format: str | None, why: bool) -> None:
    """List the runs of strange rows.

    They come from `openknn observe`, whose --session tells their sources apart, and whose --id gives their
    refs. `openknn name --episode` makes a class of one.
    """
    from openknn.cli import models
    from openknn.cli.answers import label_series
    from openknn.cli.tables import write_table
    from openknn.recognition.monitoring.reasons import in_words

    options.spare_inputs(output, place)
    with models.consulting(place) as model, write_table(output, format) as out:
        found = model.episodes()
        columns = {
            "episode": [episode.id for episode in found],
            "session": label_series([episode.session for episode in found]),
            "size": [episode.size for episode in found],
            "open": [episode.is_open for episode in found],
            "first_ref": [episode.refs[0] for episode in found],
            "last_ref": [episode.refs[-1] for episode in found],
        }
        out.write(columns | ({"why": [in_words(episode.features) for episode in found]} if why else {}))
