"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

TABLE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
SOURCE = click.Path(exists=True, allow_dash=True, path_type=Path)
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
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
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


def parsed_settings(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    import msgspec

    options = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE, such as false_reject=0.01")
        try:
            value = msgspec.convert(text.lower(), int | float | bool | None, strict=False)
        except msgspec.ValidationError:
            value = None if text.lower() == "none" else text
        options[name.lower().replace("-", "_")] = value
    return options


def _columns(name: str, help: str) -> Callable:
    return click.option(name, multiple=True, metavar="COLUMNS", help=help)


def _parsed_size(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    try:
        if text is None or text.isdecimal():
            return int(text) if text else None
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither a count, such as 500, nor a share, such as 10%"
        ) from None


keep = click.option(
    "--keep", callback=_parsed_size, metavar="SIZE", help="Prune to a count (500) or a share (10% or 0.1)."
)
by = click.option(
    "--by", type=click.Choice(["ref", "id"]), help="What a number stands for, where refs are numbers too."
)
nearest = click.option(
    "--nearest", is_flag=True, help="Also write the nearest example's id, ref and distance."
)
why = click.option(
    "--why", is_flag=True, help="Also write which features are strange, and what was expected."
)
group_or_episode = together(
    click.argument("number", type=click.IntRange(0, 2**63 - 1)),
    click.option("--episode", is_flag=True, help="NUMBER is that of an episode, not of a group."),
)
model = click.argument("place", metavar="MODEL")
files = click.argument("files", nargs=-1, type=SOURCE, metavar="[FILE]...")
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    callback=parsed_settings,
    metavar="NAME=VALUE",
    help="An option of a new model, such as false_reject=0.01.",
)
# These go to `Rows` by keyword.
features = together(
    _columns(
        "--features", "The columns to use, such as a,b or 'px*'.  [default: the model's, or all numbers]"
    ),
    _columns("--ignore", "Columns to leave out."),
    _columns("--id", "Columns that identify a row. A row that MODEL keeps has them for its ref."),
    reading,
)
session = click.option(
    "--session", metavar="COLUMN", help="The column of each row's sitting, recording or device."
)
marks = together(
    session,
    click.option("--in-session", metavar="NAME", help="One session for all rows."),
    _columns("--meta", "Columns to keep with each row, which are no features."),
)
labels = together(
    click.option(
        "--label", metavar="COLUMN", help="The column of labels.  [default: label, class or target]"
    ),
    click.option("--labels", type=TABLE, help="A file of the labels, for rows that come without them."),
)


def spare_inputs(output: Path | None, *inputs: object) -> None:
    """Refuse an output that would take the place of the model or of an input."""
    for path in (Path(str(each)) for each in inputs):
        if output and output.is_file() and path.is_file() and output.samefile(path):
            raise click.UsageError(f"writing to {output} would replace what is read; choose another name")
