"""`openknn backup`."""

from pathlib import Path

import click

from openknn.cli.terminal import counted, listed


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--from", "address", metavar="ADDRESS", help="The server.  [default: OPENKNN_ADDRESS, or the local one]"
)
def backup(folder: Path, address: str | None) -> None:
    """Copy a running server's models into FOLDER, for `openknn serve --data FOLDER`."""
    from openknn.service.client import Client

    with Client(address, timeout=5) as client:
        client.ping()
        client.timeout = 3_600
        names = client.backup(folder)
    click.echo(f"Copied {counted(len(names), 'model')} to {folder}: {listed(names)}")
