"""`openknn compile`."""

import click


@click.command()
def compile() -> None:
    """Compile the kernels now, so that no later start waits for them. Run it when building an image."""
    from openknn.service.warm_up import EVERYTHING

    for part, work in EVERYTHING.items():
        work()
        click.echo(f"Ready: {part}")
