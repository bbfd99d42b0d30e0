"""Text for people. Nothing that comes from a file or a model can drive their terminal."""

import re

import click

# Control characters, and those that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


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
