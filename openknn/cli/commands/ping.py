"""`openknn ping`."""

import click


@click.command()
@click.argument("address", required=False)
@click.option("--timeout", default=5.0, show_default=True, help="Seconds to wait.")
def ping(address: str | None, timeout: float) -> None:
    """Exit with status 0 if a server answers at ADDRESS, or at the default one."""
    from openknn.service.client import Client

    with Client(address, timeout) as client:
        click.echo("The server answers, in protocol {protocol}.".format_map(client.ping()))
