"""`openknn evaluate`."""

from pathlib import Path
from typing import Any

import click

from openknn.cli import options
from openknn.cli.terminal import say

_MOST_ROWS = 50_000


@click.command()
@click.argument("sources", nargs=-1, metavar="[MODEL] [FILE]...")
@click.option("-o", "--output", type=options.NEW_FILE, help="Also write a report to this HTML file.")
@click.option("--json", "as_json", is_flag=True, help="Write the figures as one JSON object.")
@options.labels
@options.settings
@options.features
@options.session
def evaluate(
    sources: tuple[str, ...], output: Path | None, as_json: bool, settings: dict[str, Any], **columns: Any
) -> None:
    """Show what to expect on your own data.

    Given labelled FILEs or a MODEL, it hides classes and rows in turn, and asks a model that has learned the
    rest. Given both, it tests MODEL as it is on the FILEs. Nothing is changed.
    """
    from openknn.archive import replacing
    from openknn.cli import models
    from openknn.cli.advice import mention_many_rejections
    from openknn.cli.evaluation import methods, report
    from openknn.cli.rows import Rows
    from openknn.cli.sampling import sample_of, stored_sample

    options.spare_inputs(output, *sources)
    if output:
        from openknn.cli.pictures import tradeoff
    has_model = bool(sources) and models.is_model(sources[0])
    files = [Path(source) for source in sources[has_model:]]
    if has_model and settings:
        raise click.UsageError("a model has its own options; use --set with a file alone")
    model = models.copy_of(sources[0]) if has_model else models.new_model(settings)
    if has_model and not files:
        evaluation = methods.by_hiding(model, stored_sample(model, _MOST_ROWS), sources[0])
    else:
        sample = sample_of(Rows(files, model, **columns), _MOST_ROWS)
        name = ", ".join(map(str, files)) or "standard input"
        evaluation = (methods.by_testing if has_model else methods.by_hiding)(model, sample, name)
    if output:
        with replacing(output) as file:
            file.write(report.as_html(evaluation, tradeoff.as_svg(evaluation)).encode())
    click.echo(report.as_json(evaluation) if as_json else report.as_text(evaluation))
    cure = f"openknn set {sources[0]}" if has_model else "--set"
    mention_many_rejections(evaluation, model.options, cure)
    if output:
        say(f"Wrote {output}.")
