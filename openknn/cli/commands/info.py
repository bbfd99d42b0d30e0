"""`openknn info`."""

from collections.abc import Sequence

import click

from openknn.cli import options
from openknn.cli.terminal import inert, listed, percent


@click.command()
@options.model
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
def info(place: str, as_json: bool) -> None:
    """Show MODEL's size, options and expected error rates."""
    import json

    import msgspec

    from openknn.cli import models

    with models.consulting(place) as model:
        rates, columns = model.rates, model.columns
        given = models.options_of(model)
        sizes = {"points": len(model), "classes": len(model.classes), "groups": len(model.groups())}
        facts = (
            sizes | {"width": model.width, "columns": columns, "options": given} | msgspec.to_builtins(rates)
        )
    if as_json:
        click.echo(json.dumps(facts))
        return
    lines = {name: f"{count:,}" for name, count in sizes.items()} | {
        "width": facts["width"] or "-",
        "columns": listed(columns) if columns else "by position",
        "options": " ".join(f"{name}={value}" for name, value in given.items()) or "all chosen from the data",
        "false_reject": _rate(rates.false_reject, rates.false_reject_range, "known classes are turned away"),
        "false_accept": _rate(rates.false_accept, rates.false_accept_range, "unseen classes are let in"),
        "calibrated": "yes" if rates.calibrated else "no: too few examples or sittings, so it is a forecast",
    }
    for name, text in lines.items():
        click.echo(inert(f"{name:<14}{text}"))


def _rate(usual: float | None, bounds: Sequence[float] | None, meaning: str) -> str:
    if bounds is None:
        return "unknown"
    span = " to ".join(map(percent, bounds))
    return f"{span if usual is None else f'{percent(usual)} ({span})'} of rows of {meaning}"
