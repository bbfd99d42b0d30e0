"""Match columns by name, however their names are typed."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from openknn.errors import InputError

_GAPS = re.compile(r"[\s_]+|(?<=\w)-(?=[^\W\d])")  # the hyphen of "lag-1" tells it from "lag1"


def column_key(name: str) -> str:
    """What is left of a name without its letter case, spacing and Unicode form.

    >>> column_key(" Petal Length") == column_key("petal_length") == column_key("petal-length")
    True
    """
    return _GAPS.sub("", unicodedata.normalize("NFKC", name)).casefold()


def match_columns(wanted: Sequence[str], found: Sequence[str]) -> list[int]:
    """The position in `found` of each wanted name. The same spelling comes before the same key.

    >>> match_columns(["height", "top_speed"], ["Top Speed", "id", "HEIGHT"])
    [2, 0]
    """
    by_key = defaultdict(list)
    for position, name in enumerate(found):
        by_key[column_key(name)].append(position)
    positions, missing = [], []
    for name in wanted:
        alike = by_key[column_key(name)]
        alike = [position for position in alike if found[position] == name] or alike
        if len(alike) > 1:
            raise InputError(f"{len(alike)} columns are called {name!r}; give each a name of its own")
        positions += alike
        missing += [] if alike else [name]
    if missing:
        raise InputError(f"there is no column {listed(missing)}; the columns are {listed(found)}")
    if len(set(positions)) < len(set(wanted)):
        twice = [name for name, at in zip(wanted, positions, strict=True) if positions.count(at) > 1]
        raise InputError(f"one column would stand for {listed(twice)}; give each a column of its own")
    return positions


def listed(names: Sequence[object], most: int = 8) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(reprlib.repr, names[:most])) + rest
