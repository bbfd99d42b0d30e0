"""The stored points that a user means, by ids and refs on the command line or in a table."""

import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openknn.cli.labelling import Spelling, label_column
from openknn.cli.listing import pages
from openknn.cli.marks import texts_of
from openknn.cli.tables import Block, Table, exports, read_table
from openknn.errors import InputError
from openknn.inputs.columns import column_key
from openknn.labels import Label

_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


class _Point(NamedTuple):
    id: int
    ref: str | None
    label: Label | None
    origin: str


def keys_of(model: Any, words: Sequence[str], by: str | None) -> list[int | str]:
    """A number is an id, unless the model has numbers for refs. One that could be either is refused."""
    words = list(dict.fromkeys(words))
    numbers = list(filter(_NUMBER.fullmatch, words))
    if by == "id" and (others := [word for word in words if word not in numbers]):
        raise InputError(f"{reprlib.repr(others[0])} is no id; give a whole number, or leave out --by id")
    if by is None and numbers:
        points = _points(model)
        ids, refs = {point.id for point in points}, {point.ref: point.id for point in points if point.ref}
        by = "ref" if any(map(_NUMBER.fullmatch, refs)) else "id"
        for word in numbers if by == "ref" else ():
            if int(word) in ids and refs.get(word) != int(word):
                raise InputError(
                    f"{word} is a point's id, but the refs are numbers too; pass --by ref or --by id"
                )
    return [int(word) if by == "id" and _NUMBER.fullmatch(word) else word for word in words]


def moves_in(
    file: Path, model: Any, spelling: Spelling, label: str | None, by: str | None, reading: dict[str, Any]
) -> dict[Label, list[int | str]]:
    """By label, the ids of the points to which a table gives a new one. Every row is checked first."""
    points = _points(model)
    wanted: dict[_Point, Label] = {}
    with read_table(file, [label] if label else (), **reading) as table:
        column, finders = label_column(table, label), _finders(table, points, by)
        for block in table.blocks():
            cells = {name: _keys_in(block, name) for name in finders}
            for row, meant in enumerate(_labels_in(block, column, spelling)):
                name = next((name for name in cells if cells[name][row]), next(iter(cells)))
                if (point := finders[name].get(cells[name][row])) is None:
                    raise block.fault(row, name, f"no point is {cells[name][row]!r:.80}; drop the row")
                if wanted.setdefault(point, meant) != meant:
                    raise block.fault(row, column, f"an earlier row calls it {wanted[point]!r}; keep one")
                if point.origin in ("merged", "reserve") and meant != point.label:
                    raise block.fault(row, name, "pruning has merged this point with others; drop the row")
    moves: dict[Label, list[int | str]] = {}
    for point, meant in wanted.items():
        if meant != point.label:
            moves.setdefault(meant, []).append(point.id)
    return moves


def _finders(table: Table, points: list[_Point], by: str | None) -> dict[str, dict[str, _Point]]:
    """For the table's column of refs and then that of ids, the point that each cell would stand for."""
    held = {
        "ref": {point.ref: point for point in points if point.ref},
        "id": {str(point.id): point for point in points},
    }
    names = {column_key(name): name for name in table.columns if column_key(name) in held}
    if not names:
        raise InputError(f"{table.name} has no column ref or id; give it one, as `openknn examples` does")
    if by:
        return {names.get(by) or names.popitem()[1]: held[by]}
    if "ref" in names:
        return {names[kind]: held[kind] for kind in held if kind in names}
    if any(map(_NUMBER.fullmatch, held["ref"])):
        raise InputError(f"the ids in {table.name} may be the model's own or refs; pass --by id or --by ref")
    return {names["id"]: held["id"] | held["ref"]}  # as the file that was learned with --id id has them


def _points(model: Any) -> list[_Point]:
    found = (
        page for origin in (None, "denied", "observed", "reserve") for page in pages(model, origin=origin)
    )
    return [_Point(each.id, each.ref, each.label, each.origin) for page in found for each in page]


def _keys_in(block: Block, column: str) -> list[str]:
    if exports.is_export(block.table.columns):
        return exports.unguarded(block, column).fill_null("").to_list()
    return texts_of(block.frame[column])


def _labels_in(block: Block, column: str, spelling: Spelling) -> Sequence[Any]:
    if exports.is_export(block.table.columns) and column == "label":
        return exports.typed(block, column)
    return list(spelling.column(block, column))
