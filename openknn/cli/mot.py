"""The MOTChallenge text format, for `openknn track`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from openknn.cli.tables import Block, Table, read_table
from openknn.cli.terminal import listed, progress
from openknn.errors import InputError
from openknn.inputs.columns import column_key
from openknn.tracking import Tracker

# The format has no header. A file that has one may use these names, in any order.
_NAMES = (
    ("frame", "frame_id", "frame_number"),
    ("left", "bb_left", "x"),
    ("top", "bb_top", "y"),
    ("width", "bb_width", "w"),
    ("height", "bb_height", "h"),
    ("score", "conf", "confidence"),
)
_FRAME, _LEFT, _TOP, _WIDTH, _HEIGHT, _SCORE, _FEATURES = range(7)
_STANDARD_COLUMNS = 10


def read(file: Path, reading: dict[str, Any]) -> np.ndarray:
    """Rows of frame, left, top, width, height and then any score and features, in the order of frames."""
    with read_table(file, **reading) as table:
        columns = _columns(table)
        parts = [_checked(block, columns) for block in table.blocks(columns)]
    rows = np.concatenate(parts) if parts else np.empty((0, len(columns)))
    return rows[rows[:, _FRAME].argsort(kind="stable")].astype(np.float64)


def _columns(table: Table) -> list[str]:
    if not table.has_header:
        if len(table.columns) < 6:
            raise InputError(
                f"{table.name} has {len(table.columns)} columns; expected frame, id, left, top, width, height"
            )
        return [table.columns[0], *table.columns[2:7], *table.columns[_STANDARD_COLUMNS:]]
    by_key = {column_key(column).strip("<>"): column for column in table.columns}
    found = [[by_key[key] for key in map(column_key, names) if key in by_key] for names in _NAMES]
    if not all(found[:_SCORE]):
        missing = _NAMES[found.index([])][0]
        raise InputError(f"{table.name} has no column {missing!r}; the columns are {listed(table.columns)}")
    columns = [matches[0] for matches in found if matches]
    return columns + [
        each for each in table.columns[_STANDARD_COLUMNS:] if found[_SCORE] and each not in columns
    ]


def _checked(block: Block, columns: list[str]) -> np.ndarray:
    rows = block.numbers(columns)
    for column, is_wrong, problem in (
        (_FRAME, rows[:, _FRAME] % 1 != 0, "is no frame number; count frames in whole numbers"),
        (_WIDTH, rows[:, _WIDTH] < 0, "is below zero; expected the box's width"),
        (_HEIGHT, rows[:, _HEIGHT] < 0, "is below zero; expected the box's height"),
    ):
        for row in np.flatnonzero(is_wrong)[:1].tolist():
            raise block.fault(row, columns[column], f"{rows[row, column]:g} {problem}")
    return rows


def follow(detections: np.ndarray, tracker: Tracker) -> np.ndarray:
    """Rows of frame, id, left, top, right and bottom, for the tracks in what `read` gave."""
    rows = []
    with progress("Tracking", len(detections), "detections") as bar:
        for frame, seen in _frames(detections, int(tracker.options["patience"]) + 2):
            corners = seen[:, _LEFT:_WIDTH]
            boxes = np.hstack([corners, corners + seen[:, _WIDTH:_SCORE]])
            scores = seen[:, _SCORE] if seen.shape[1] > _SCORE else None
            features = seen[:, _FEATURES:] if seen.shape[1] > _FEATURES else None
            rows += [(frame, track.id, *track.position) for track in tracker.update(boxes, scores, features)]
            bar.update(len(seen))
    return np.array(rows).reshape(-1, 6)


def _frames(detections: np.ndarray, longest_gap: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each frame's number and rows. A frame without a line is empty, unless the detector skipped it."""
    numbers, starts = np.unique(detections[:, _FRAME].astype(np.int64), return_index=True)
    stride, following = int(np.gcd.reduce(np.diff(numbers))) or 1, None
    for number, rows in zip(numbers.tolist(), np.split(detections, starts)[1:], strict=True):
        for empty in range(following or number, number, stride)[:longest_gap]:
            yield empty, rows[:0]
        yield number, rows
        following = number + stride


def as_columns(rows: np.ndarray) -> dict[str, np.ndarray]:
    """The ten columns of a result file, from what `follow` gave."""
    boxes = np.hstack([rows[:, 2:4], rows[:, 4:6] - rows[:, 2:4]])
    # Hundredths of a pixel, or as fine a share of the box where the unit is the whole picture.
    decimals = 2 if not len(rows) or np.median(boxes[:, 3]) > 10 else 6
    constants = np.tile([1, -1, -1, -1], (len(rows), 1))
    columns = [*rows[:, :2].astype(np.int64).T, *boxes.round(decimals).T, *constants.T]
    return {str(position): column for position, column in enumerate(columns)}
