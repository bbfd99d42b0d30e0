"""Text for people. Nothing that comes from a file or a model can drive their terminal."""

import re
import reprlib
import unicodedata
from collections.abc import Sequence
from typing import Any

import click

# Control characters, and those that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_WIDEST = 60  # a longer cell shifts its own line, and leaves the others as they are


def inert(text: str) -> str:
    r"""The text with its control characters spelled out.

    >>> print(inert("a\x1b[2Jb\n"))
    a\x1b[2Jb\n
    """
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """One line on standard error, which leaves standard output to the results."""
    click.echo(inert(message), err=True)


def counted(count: int, one: str, many: str = "") -> str:
    """
    >>> counted(1, "row"), counted(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(names: Sequence[object], most: int = 6) -> str:
    """
    >>> listed("abc", most=2)
    "'a', 'b' and 1 more"
    """
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(reprlib.repr, names[:most])) + rest


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def progress(doing: str, total: int | None = None, unit: str = "rows") -> Any:
    """A bar on a terminal's standard error. It appears once the work has taken a second, and then goes."""
    from tqdm import tqdm

    return tqdm(
        desc=doing, total=total, unit=f" {unit}", unit_scale=not total, delay=1, leave=False, disable=None
    )


def aligned(
    columns: list[list[str]], is_number: list[bool], widths: dict[int, int] | None = None
) -> list[str]:
    """Columns of text as lines. `widths` carries each column's width on from one call to the next."""
    widths, padded = {} if widths is None else widths, []
    for at, column in enumerate(columns):
        widths[at] = max([widths.get(at, 0), *(width for width in map(_width, column) if width <= _WIDEST)])
        pad = str.rjust if is_number[at] else str.ljust
        padded.append([pad(text, widths[at] + len(text) - _width(text)) for text in column])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
