"""`openknn serve`."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import click

from openknn.cli import options

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_KEYS = click.Path(exists=True, path_type=Path)


def _stream(name: str, patterns: list[str], help: str) -> Any:
    metavar = f"{'|'.join(patterns)} ADDRESS"
    return click.option(
        name, type=(click.Choice(patterns, case_sensitive=False), str), metavar=metavar, help=help
    )


@click.command(context_settings={"auto_envvar_prefix": "OPENKNN"})
@click.option(
    "--bind", metavar="ADDRESS", help="ipc://PATH or tcp://HOST:PORT.  [default: an owner-only socket]"
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the models are kept.  [default: ~/.local/share/openknn/data]",
)
@click.option("--memory", is_flag=True, help="Keep nothing on disk.")
@options.settings
@click.option("--load", type=_FILE, help="Start a new default model from this saved file.")
@_stream("--input", ["pull", "sub"], "Also take requests from this socket.")
@click.option("--topic", default="", help="What a sub input subscribes to.")
@_stream("--output", ["push", "pub"], "Send the replies to the input's requests here.")
@_stream("--events", ["push", "pub"], "Send numbered events here.")
@click.option("--key", type=_FILE, help="The server's .key_secret file. Every socket then asks for keys.")
@click.option("--allow-read", type=_KEYS, multiple=True, help="A client's .key file, or a folder of them.")
@click.option("--allow-write", type=_KEYS, multiple=True, help="The same, for clients that may also write.")
@click.option(
    "--metrics", type=click.IntRange(0, 65535), metavar="PORT", help="Serve Prometheus on loopback."
)
@click.option(
    "--ray", metavar="ADDRESS", help='Keep the points on this Ray cluster: HOST:PORT, "auto" or "local".'
)
@click.option("--shards", type=click.IntRange(1), metavar="N", help="On how many Ray actors.")
def serve(
    bind: str | None,
    data: Path | None,
    memory: bool,
    settings: dict[str, Any],
    key: Path | None,
    allow_read: tuple[Path, ...],
    allow_write: tuple[Path, ...],
    ray: str | None,
    shards: int | None,
    **others: Any,
) -> None:
    """Serve models over ZeroMQ. A write is on disk before it is acknowledged.

    A stream's socket binds its address, or connects to it when written connect:ADDRESS. Each option can also
    come from the environment: OPENKNN_BIND, OPENKNN_ALLOW_READ and so on, and OPENKNN_SETTINGS for --set.
    """
    from openknn.service import addresses, server
    from openknn.service.keys import Access

    if memory and data:
        raise click.UsageError("--memory keeps nothing on disk; leave it out, or leave out --data")
    if (allow_read or allow_write) and not key:
        raise click.UsageError("a list of clients needs the server's own --key; `openknn keygen` makes one")
    if bool(ray) != bool(shards):
        raise click.UsageError("--ray and --shards go together; give both or neither")
    if ray and memory:
        raise click.UsageError("shards keep their points on disk; leave out --memory, or --ray")
    if shards:
        from openknn.ray import ShardedStore

        others["new_store"] = partial(ShardedStore, shards=shards, address=ray)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("openknn").setLevel(logging.INFO)
    chosen = server.Settings(
        bind=bind or addresses.default_address(),
        data=None if memory else data or addresses.home() / "data",
        options=settings,
        access=Access(key, allow_read, allow_write) if key else None,
        **others,
    )
    server.serve(chosen)
