"""`openknn serve`."""

import logging
import re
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


def _parsed_place(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise click.BadParameter(
            f"{text!r} is neither a port, such as 9100, nor a host and one, 0.0.0.0:9100"
        )
    return host or "127.0.0.1", int(port)


def _parsed_bytes(context: click.Context, parameter: click.Parameter, text: str) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([KMGT])(?:i?B)?", text, re.IGNORECASE)):
        raise click.BadParameter(f"{text!r} is not a size with a unit, such as 512M or 8G")
    return int(float(match[1]) * 1_024 ** (1 + "KMGT".index(match[2].upper())))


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
@click.option(
    "--budget",
    default="1G",
    show_default=True,
    callback=_parsed_bytes,
    metavar="SIZE",
    help="The memory for open models. Past it, idle ones are closed.",
)
@options.settings
@click.option("--load", type=_FILE, help="If the default model is new, start it from this saved file.")
@_stream("--input", ["pull", "sub"], "Also take requests from this socket.")
@click.option("--topic", default="", help="What a sub input subscribes to.")
@_stream("--output", ["push", "pub"], "Send the replies to the input's requests here.")
@_stream("--events", ["push", "pub"], "Send numbered events here.")
@click.option("--key", type=_FILE, help="The server's .key_secret file. Every socket then asks for keys.")
@click.option("--allow-read", type=_KEYS, multiple=True, help="A client's .key file, or a folder of them.")
@click.option("--allow-write", type=_KEYS, multiple=True, help="The same, for clients that may also write.")
@click.option("--access", type=_FILE, help="A TOML file that limits keys to some models.")
@click.option(
    "--metrics",
    callback=_parsed_place,
    metavar="[HOST:]PORT",
    help="Serve Prometheus, by default on loopback.",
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
    access: Path | None,
    ray: str | None,
    shards: int | None,
    **others: Any,
) -> None:
    """Serve models over ZeroMQ. A write is on disk before it is acknowledged.

    A stream's socket binds its address, or connects to it when written connect:ADDRESS. Each option can also
    come from the environment: OPENKNN_BIND, OPENKNN_ALLOW_READ and so on, and OPENKNN_SETTINGS for --set.
    SIGHUP reloads the lists of keys.
    """
    from openknn.service import addresses, keys, server
    from openknn.service.access import Access

    if memory and data:
        raise click.UsageError("--memory keeps nothing on disk; leave it out, or leave out --data")
    if (allow_read or allow_write or access) and not key:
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
        access=Access(keys.key_pair(key), allow_read, allow_write, access) if key else None,
        **others,
    )
    server.serve(chosen)
