"""`openknn prune`."""

import click

from openknn.cli import options
from openknn.cli.terminal import counted, percent, say


@click.command()
@options.model
@options.keep
@click.option(
    "--rule",
    type=click.Choice(["merge", "hart", "wilson"], case_sensitive=False),
    default="merge",
    show_default=True,
    help="Merge near points of a class, or drop points by a classic rule.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
def prune(place: str, keep: float | None, rule: str, dry_run: bool) -> None:
    """Make MODEL smaller.

    Without --keep, it stops before 1% of the verdicts change. Pruning cannot be undone.
    """
    from openknn.cli import models

    if dry_run:
        report = models.copy_of(place).prune(keep, rule)
    else:
        with models.changing(place) as model:
            report = model.prune(keep, rule)
    verb = "Would keep" if dry_run else "Kept"
    outcome = f"{verb} {report.after.points:,} of {counted(report.before.points, 'point')}."
    if report.held_out:
        outcome += f" Of {counted(report.held_out, 'held-out verdict')}, {percent(report.changed)} changed."
    say(outcome)
