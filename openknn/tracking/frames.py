"""Check one frame of input, and put it in the form that the filter reads."""

import math
from typing import Any, NamedTuple

import numpy as np

from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError, LimitError
from openknn.jit import kernel
from openknn.tracking.layout import BOX, NO_CLASS

MAX_DETECTIONS = 20_000


class Frame(NamedTuple):
    """Copies of a frame's values, sorted by place so that tracks do not depend on the detector's order."""

    points: np.ndarray
    order: np.ndarray  # each point's row in the caller's detections
    scores: np.ndarray | None
    classes: np.ndarray | None
    features: np.ndarray | None  # a row of NaN for a detection that has none


def as_step(dt: Any) -> float:
    """Check the time since the last frame."""
    if not (isinstance(dt, float | int | np.floating | np.integer) and (dt == 0 or 1e-30 < dt < 1e30)):
        raise InputError(f"dt is the time since the last frame, a finite number from 0 up, not {dt!r}")
    return float(dt)


def as_frame(
    detections: Any, scores: Any, features: Any, classes: Any, width: int | None, feature_width: int | None
) -> Frame:
    """Check a frame's values against each other, and against the widths of earlier frames."""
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
        scores = _one_each("scores", _numbers("scores", scores, count), order)
    if classes is not None:
        classes = _one_each("classes", _class_ids(classes, count), order)
    if features is not None:
        features = _features(features, feature_width, order)
    return Frame(points.take(order, axis=0), order, scores, classes, features)


def absent_rows(features: Any) -> np.ndarray:
    """Which rows stand for no appearance vector, by being None or all NaN. Empty if there are no rows."""
    if isinstance(features, list | tuple) or (isinstance(features, np.ndarray) and features.dtype == object):
        return np.array([_is_absent(row) for row in features] if np.iterable(features) else [], bool)
    if (
        isinstance(features, np.ndarray)
        and features.ndim == 2
        and features.dtype.kind == "f"
        and features.size
    ):
        return np.asarray(np.isnan(features).all(1))
    return np.zeros(0, bool)


def _is_absent(row: Any) -> bool:
    if isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1):
        return len(row) > 0 and all(
            isinstance(value, float | np.floating) and value != value for value in row
        )
    return row is None


def _features(features: Any, width: int | None, order: np.ndarray) -> np.ndarray | None:
    absent = absent_rows(features)
    if not absent.any():
        return _one_each("features", _named("features", as_matrix, features, width), order)
    if absent.all():
        _one_each("features", absent, order)
        return None
    # A stand-in keeps the rows' numbers right in any complaint about the others.
    stand_in = np.zeros(width or np.size(np.asarray(features[absent.argmin()], object)))
    rows = [stand_in if is_absent else row for row, is_absent in zip(features, absent, strict=True)]
    matrix = _named("features", as_matrix, rows, width)
    return _one_each("features", np.where(absent[:, None], np.nan, matrix), order)


def _class_ids(classes: Any, count: int) -> np.ndarray:
    ids = _numbers("classes", classes, count)
    if (wrong := (ids % 1 != 0) | (ids < NO_CLASS)).any():
        raise InputError(
            f"classes: {ids.flat[wrong.argmax()]:g} is no class id; give 0, 1, 2 and so on, or -1"
        )
    return ids


def _numbers(name: str, values: Any, count: int) -> np.ndarray:
    return _named(name, as_vector, values, count) if count else _named(name, as_matrix, values, None)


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
