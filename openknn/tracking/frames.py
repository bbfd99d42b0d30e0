"""Check one frame of input, and put it in the form that the filter reads."""

import math
from typing import Any

import numpy as np

from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError, LimitError
from openknn.jit import kernel
from openknn.tracking.motion import BOX

MAX_DETECTIONS = 20_000


def as_step(dt: Any) -> float:
    """Check the time since the last frame."""
    if not (isinstance(dt, float | int | np.floating | np.integer) and (dt == 0 or 1e-30 < dt < 1e30)):
        raise InputError(f"dt is the time since the last frame, a finite number from 0 up, not {dt!r}")
    return float(dt)


def as_frame(
    detections: Any, scores: Any, features: Any, width: int | None, feature_width: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Copies of the points, their rows in `detections`, the scores and the features, sorted by place.

    Sorting lets a gate be searched quickly, and makes the tracks independent of the detector's order.
    """
    detections = _named("detections", as_matrix, detections, width)
    count = len(detections)
    if count > MAX_DETECTIONS:
        raise LimitError(
            f"a frame has {count:,} detections, over the limit of {MAX_DETECTIONS:,}; drop the weakest"
        )
    if count and detections.shape[1] > BOX:
        raise InputError(
            f"a detection has {detections.shape[1]} values; give a point of 1 to 3, or a box as "
            "(left, top, right, bottom), and pass scores and features apart"
        )
    points = detections.astype(np.float64)
    if points.shape[1] == BOX and (row := _centre_boxes(points)) >= 0:
        raise InputError(
            f"box {row} is {detections[row].tolist()}; give (left, top, right, bottom), "
            "with right above left and bottom above top"
        )
    order = points[:, 0].argsort(kind="stable") if count else np.empty(0, np.intp)
    if scores is not None:
        scores = (
            _named("scores", as_vector, scores, count) if count else _named("scores", as_matrix, scores, None)
        )
        scores = _one_each("scores", scores, order)
    if features is not None:
        features = _one_each("features", _named("features", as_matrix, features, feature_width), order)
    return points.take(order, axis=0), order, scores, features


def _named(name: str, check: Any, values: Any, width: int | None) -> np.ndarray:
    try:
        return check(values, width)
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def _one_each(name: str, values: np.ndarray, order: np.ndarray) -> np.ndarray | None:
    if len(values) != len(order):
        raise InputError(f"got {len(values)} {name} for {len(order)} detections; give one for each")
    return values.take(order, axis=0).astype(np.float64, copy=False) if len(order) else None


@kernel(allocates=False)
def _centre_boxes(boxes: np.ndarray) -> int:
    """Turn corners into (centre x, centre y, log width, log height). Return an inverted box's row, or -1."""
    for row in range(len(boxes)):
        left, top, right, bottom = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        if right < left or bottom < top:
            return row
        least = max(1e-3 * (right - left + bottom - top), 1e-30)  # a box clipped at the border may be flat
        boxes[row, 0], boxes[row, 1] = (left + right) / 2, (top + bottom) / 2
        boxes[row, 2], boxes[row, 3] = math.log(max(right - left, least)), math.log(max(bottom - top, least))
    return -1
