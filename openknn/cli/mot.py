"""Run a tracker over a file's detections, and give the tracks in the MOTChallenge text format."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from openknn.cli.detections import Detections
from openknn.cli.terminal import progress
from openknn.tracking import Tracker
from openknn.tracking.clock import LONGEST_PERIOD
from openknn.tracking.layout import NO_CLASS


def follow(detections: Detections, tracker: Tracker) -> np.ndarray:
    """Rows of frame, id, left, top, right, bottom, score and class."""
    rows = []
    with progress("Tracking", len(detections.frames), "detections") as bar:
        for frame, span in _frames(detections.frames, tracker):
            boxes, scores, features, classes = (
                None if values is None else values[span]
                for values in (detections.boxes, detections.scores, detections.features, detections.classes)
            )
            for track in tracker.update(boxes, scores, features, classes=classes):
                score = 1 if track.score is None else track.score
                class_id = NO_CLASS if track.class_id is None else track.class_id
                rows.append((frame, track.id, *track.position, score, class_id))
            bar.update(span.stop - span.start)
    return np.array(rows).reshape(-1, 8)


def _frames(frames: np.ndarray, tracker: Tracker) -> Iterator[tuple[int, slice]]:
    """Each frame's number and rows. A frame without a line is empty, unless all step over such frames."""
    numbers, starts, counts = np.unique(frames, return_index=True, return_counts=True)
    stride, following = int(np.gcd.reduce(np.diff(numbers))) or 1, None
    for number, start, count in zip(numbers.tolist(), starts.tolist(), counts.tolist(), strict=True):
        for waited, empty in enumerate(range(number if following is None else following, number, stride)):
            if waited > LONGEST_PERIOD and not len(tracker):  # more empty frames would change nothing
                break
            yield empty, slice(0, 0)
        yield number, slice(start, start + count)
        following = number + stride


def as_columns(rows: np.ndarray, class_names: list[str] | None) -> dict[str, Any]:
    """The ten columns of a result file, from what `follow` gave. The eighth is the class, as in MOT16."""
    boxes = np.hstack([rows[:, 2:4], rows[:, 4:6] - rows[:, 2:4]])
    # Hundredths of a pixel, or as fine a share of the box where the unit is the whole picture.
    decimals = 2 if not len(rows) or np.median(boxes[:, 3]) > 10 else 6
    classes = rows[:, 7].astype(np.int64)
    if class_names:
        classes = np.array([*class_names, str(NO_CLASS)])[classes]
    unused = np.full(len(rows), -1)
    columns = [*rows[:, :2].astype(np.int64).T, *boxes.round(decimals).T, rows[:, 6], classes, unused, unused]
    return {str(position): column for position, column in enumerate(columns)}
