"""`openknn keygen`."""

import click


@click.command()
@click.argument("name")
def keygen(name: str) -> None:
    """Make a key pair for a server or a client: NAME.key and NAME.key_secret."""
    from openknn.service import keys

    public, secret = keys.generate(name)
    click.echo(f"{public}: public; give it to the other side\n{secret}: secret; keep it here")
