"""`openknn stats`."""

import json

import click


@click.command()
@click.argument("address", required=False)
@click.option("--timeout", default=5.0, show_default=True, help="Seconds to wait.")
def stats(address: str | None, timeout: float) -> None:
    """Print a server's models, and its counts of requests, verdicts, errors and drops, as JSON."""
    from openknn.service.client import Client

    with Client(address, timeout) as client:
        click.echo(json.dumps(client.stats(), indent=2))
