"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

TABLE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def together(*decorators: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _checked_encoding(context: click.Context, parameter: click.Parameter, name: str | None) -> Any:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown; try one such as utf-8, cp1251 or shift_jis") from None
    return name


# These go to `read_table` by keyword.
reading = together(
    click.option(
        "--header/--no-header", default=None, help="Whether a row names the columns.  [default: found]"
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: found]"),
    click.option("--encoding", callback=_checked_encoding, help="The text's encoding.  [default: found]"),
)
# These are the arguments of `write_table`.
writing = together(
    click.option("-o", "--output", type=NEW_FILE, help="Write to this file.  [default: standard output]"),
    click.option(
        "--format",
        type=click.Choice(["table", "csv", "tsv", "jsonl"], case_sensitive=False),
        help="[default: by the file's suffix; a table on a terminal; or else csv]",
    ),
)
