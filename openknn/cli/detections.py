"""A file of a detector's boxes: in the MOTChallenge format, or in any order of columns under a header."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from openknn.cli.tables import Block, Table, read_table
from openknn.cli.tables.numerals import MISSING
from openknn.cli.terminal import listed
from openknn.errors import InputError
from openknn.inputs.columns import column_key
from openknn.tracking.layout import NO_CLASS

# Names are compared in lower case, by their letters and digits, and without a "bb", "bbox" or "box" in front.
_FRAME = "frame", "frameid", "framenumber", "frameno", "frameidx", "frameindex"
_SCORE = "score", "conf", "confidence", "probability"
_CLASS = "classid", "class", "cls", "categoryid", "category", "classname", "label"
_FEATURE = re.compile(r"(features?|feat|embedding|emb|appearance|vector)\d*|f\d+")
_SIZE, _CORNERS, _CENTRE = range(3)
_LAYOUTS = [
    *(
        (_CORNERS, names)
        for names in ("left top right bottom", "x1 y1 x2 y2", "x0 y0 x1 y1", "xmin ymin xmax ymax")
    ),
    *(
        (layout, f"{place} {size}")
        for layout, places in (
            (_SIZE, ("left top", "x1 y1", "xmin ymin")),
            (_CENTRE, ("cx cy", "xc yc", "xcenter ycenter", "centerx centery")),
            (_SIZE, ("x y",)),  # last, because the format's own x and y are a place in the world
        )
        for place in places
        for size in ("width height", "w h")
    ),
]
_STANDARD_COLUMNS = 10


class Detections(NamedTuple):
    """A row for each detection, in the order of frames."""

    frames: np.ndarray
    boxes: np.ndarray  # left, top, right, bottom
    scores: np.ndarray | None
    features: np.ndarray | None  # a row of NaN where there is none
    classes: np.ndarray | None
    class_names: list[str] | None  # by id, if the file gives names


class _Columns(NamedTuple):
    frame: str
    box: list[str]
    layout: int
    score: list[str]  # one or none, as is the next
    kind: list[str]
    features: list[str]


def read(file: Path, class_column: str | None, reading: dict[str, Any]) -> Detections:
    with read_table(file, **reading) as table:
        kind = [table.find(class_column)] if class_column else []
        columns = _by_name(table, kind) if table.has_header else _by_position(table, kind)
        numeric = [columns.frame, *columns.box, *columns.score]
        table.check_unique(numeric)
        numbers, vectors, kinds = [np.empty((0, len(numeric)))], [], []
        for block in table.blocks([*numeric, *columns.kind, *columns.features]):
            numbers.append(_checked(block, numeric, columns.layout))
            vectors.append(_features(block, columns.features))
            kinds += [block.frame.get_column(column).cast(pl.String) for column in columns.kind]
    rows = np.concatenate(numbers)
    order = rows[:, 0].argsort(kind="stable")
    classes, names = _classes(pl.concat(kinds).gather(order)) if kinds else (None, None)
    features = _joined(vectors, table.name)
    return Detections(
        rows[order, 0].astype(np.int64),
        rows[order, 1:5],
        rows[order, 5] if columns.score else None,
        None if features is None else features[order],
        classes,
        names,
    )


def _by_position(table: Table, kind: list[str]) -> _Columns:
    columns = table.columns
    if len(columns) < 6:
        raise InputError(
            f"{table.name} has {len(columns)} columns; expected frame, id, left, top, width, height"
        )
    score, features = (
        [each for each in part if each not in kind] for part in (columns[6:7], columns[_STANDARD_COLUMNS:])
    )
    return _Columns(columns[0], columns[2:6], _SIZE, score, kind, features)


def _key(column: str) -> str:
    return re.sub(r"^(bbox|box|bb)(?=.)", "", re.sub(r"[\W_]", "", column.casefold()))


def _by_name(table: Table, kind: list[str]) -> _Columns:
    by_key = {_key(column): column for column in reversed(table.columns)}
    frame, score, named_kind = (
        [by_key[key] for key in keys if key in by_key] for keys in (_FRAME, _SCORE, _CLASS)
    )
    layouts = [(layout, names.split()) for layout, names in _LAYOUTS if by_key.keys() >= set(names.split())]
    if not (frame and layouts):
        wanted = (
            "columns of a box, as left, top, width, height or x1, y1, x2, y2" if frame else "column 'frame'"
        )
        raise InputError(f"{table.name} has no {wanted}; the columns are {listed(table.columns)}")
    layout, keys = layouts[0]
    box, kind = [by_key[key] for key in keys], kind or named_kind[:1]
    features = [column for column in table.columns if _FEATURE.fullmatch(_key(column))]
    if not features and [_key(column) for column in table.columns[7:_STANDARD_COLUMNS]] == list("xyz"):
        features = table.columns[_STANDARD_COLUMNS:]
    used = {*frame, *box, *score, *named_kind, *kind}
    return _Columns(frame[0], box, layout, score[:1], kind, [each for each in features if each not in used])


def _checked(block: Block, columns: list[str], layout: int) -> np.ndarray:
    """Rows of frame, left, top, right, bottom and any score."""
    rows = block.numbers(columns).astype(np.float64)
    faults = [(0, rows[:, 0] % 1 != 0, "is no frame number; count frames in whole numbers")]
    for place, length in ((3, "width"), (4, "height")):
        if layout == _CORNERS:
            problem = f"is below {columns[place - 2]!r}; if it is the box's {length}, name the column so"
            faults.append((place, rows[:, place] < rows[:, place - 2], problem))
        else:
            faults.append((place, rows[:, place] < 0, f"is below zero; expected the box's {length}"))
    for place, is_wrong, problem in faults:
        for row in np.flatnonzero(is_wrong)[:1].tolist():
            raise block.fault(row, columns[place], f"{rows[row, place]:g} {problem}")
    if layout == _CENTRE:
        rows[:, 1:3] -= rows[:, 3:5] / 2
    if layout != _CORNERS:
        rows[:, 3:5] += rows[:, 1:3]
    return rows


def _is_blank(cells: pl.Series) -> np.ndarray:
    if cells.dtype == pl.List:
        return cells.list.len().fill_null(0).to_numpy() == 0
    if cells.dtype.is_nested():
        return cells.is_null().to_numpy()
    if cells.dtype.is_float():
        return cells.is_nan().fill_null(True).to_numpy()
    return cells.cast(pl.String).str.contains(r"(?i)^\s*(nan|none|null|\[\])?\s*$").fill_null(True).to_numpy()


def _features(block: Block, columns: list[str]) -> np.ndarray:
    """The block's appearance vectors, with NaN where all their cells are blank. No columns if it has none."""
    present = np.zeros(len(block), bool)
    for column in columns:
        if not present.all():
            present |= ~_is_blank(block.frame.get_column(column))
    if not present.any():
        return np.empty((len(block), 0))
    vectors = block[np.flatnonzero(present)].numbers(columns)
    features = np.full((len(block), vectors.shape[1]), np.nan, vectors.dtype)
    features[present] = vectors
    return features


def _joined(parts: list[np.ndarray], name: str) -> np.ndarray | None:
    widths = sorted({part.shape[1] for part in parts} - {0})
    if len(widths) > 1:
        raise InputError(
            f"{name} has appearance vectors of {widths[0]} and of {widths[1]} values; all need one width"
        )
    if not widths:
        return None
    return np.concatenate([part if part.size else np.full((len(part), widths[0]), np.nan) for part in parts])


def _classes(cells: pl.Series) -> tuple[np.ndarray, list[str] | None]:
    """Each row's class id, and the names of the ids unless the file gives ids itself.

    A missing value is no class. Names that differ only in case or spacing are one, spelt as at first.
    """
    texts = cells.str.strip_chars().fill_null("")
    texts = texts.set(texts.str.to_lowercase().is_in(MISSING), str(NO_CLASS))
    ids = texts.cast(pl.Float64, strict=False).to_numpy()
    if ((ids == ids.round()) & (ids >= NO_CLASS) & (ids < 1e15)).all():
        return ids, None
    first: dict[str, str] = {}
    spellings = {
        text: first.setdefault(column_key(text), text)
        for text in texts.unique(maintain_order=True)
        if text != str(NO_CLASS)
    }
    names = sorted(first.values())
    named = texts.replace(spellings)
    return named.replace_strict(names, range(len(names)), default=NO_CLASS).to_numpy(), names
