"""`openknn info`."""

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
        "false_reject": f"{percent(rates.false_reject)} of rows of known classes are turned away",
        "false_accept": f"{percent(rates.false_accept)} of rows of unseen classes are let in",
        "calibrated": "yes" if rates.calibrated else "no: too few examples, so the threshold is cautious",
    }
    for name, text in lines.items():
        click.echo(inert(f"{name:<14}{'unknown' if facts[name] is None and '_' in name else text}"))
