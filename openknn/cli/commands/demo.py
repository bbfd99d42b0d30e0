"""`openknn demo`."""

import click


@click.command()
def demo() -> None:
    """Run the whole job on real data, through a real server."""
    from openknn.cli.tour import tour

    for line in tour():
        click.echo(line)
