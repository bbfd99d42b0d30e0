from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@click.argument("file", type=options.TABLE, default="-")
@click.option("-o", "--output", type=options.NEW_FILE, help="Write to this file.  [default: standard output]")
@click.option("--draw", type=options.NEW_FILE, help="Also draw the tracks, to a .png, .svg or .pdf file.")
@click.option("--class", "class_column", metavar="COLUMN", help="The column of classes, by name or position.")
@click.option(
    "--patience", type=float, default=50, show_default=True, help="Steps for which an unseen track is kept."
)
@options.reading
def track(
    file: Path,
    output: Path | None,
    draw: Path | None,
    class_column: str | None,
    patience: float,
    **reading: Any,
) -> None:
    """Join a detector's boxes into tracks.

    Reads and writes the MOTChallenge format: frame, id, left, top, width, height, score, x, y, z. The score
    is optional, and any values after z are an appearance vector. A file with a header may give boxes by
    their corners, and a class for each.
    """
    from openknn.cli import mot
    from openknn.cli.detections import read
    from openknn.cli.tables import write_table
    from openknn.tracking import Tracker

    options.spare_inputs(output, file)
    if draw and output and draw.resolve() == output.resolve():
        raise click.UsageError(f"the picture would replace the tracks in {output}; choose another name")
    tracker = Tracker(patience=patience)
    if draw:  # before the work, so that a missing library or a wrong name costs no time
        from openknn.cli.pictures import canvas, tracks

        canvas.format_of(draw)
    detections = read(file, class_column, reading)
    rows = mot.follow(detections, tracker)
    with write_table(output, "csv", header=False) as writer:
        writer.write(mot.as_columns(rows, detections.class_names))
    if draw:
        tracks.draw(rows, draw)
    found = counted(len(set(rows[:, 1].tolist())), "track")
    say(f"Found {found} in {counted(len(detections.frames), 'detection')}.")
