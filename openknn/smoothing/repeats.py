"""Rows that repeat others, as after a replay or a bootstrap. Left out, one is given away by its repeat."""

import numpy as np

from openknn.smoothing.cloud import Cloud
from openknn.smoothing.window import Window

COPIES = Window("boxcar", 1e-15)  # covers only the points that equal the query

_FEWEST_REPEATS = 0.05  # of the rows
_MOST_CONFLICTS = 0.01  # of the repeats


def without_repeats(cloud: Cloud) -> tuple[Cloud, int | None]:
    """Each row once, and how often one usually occurs; or the same cloud and None if repeats are few.

    Where equal vectors differ in their values, they are fresh measurements, and all are kept.
    """
    slots, counts = distinct_rows(np.column_stack([cloud.vectors, cloud.values]))
    repeats = len(cloud) - len(slots)
    if repeats < _FEWEST_REPEATS * len(cloud) or len(slots) == 1:
        return cloud, None
    if len(slots) - len(distinct_rows(cloud.vectors)[0]) > _MOST_CONFLICTS * repeats:
        return cloud, None
    return cloud.take(slots), int(np.median(counts))


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each different row first occurs, and how often."""
    records = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")[:, 0]
    return np.unique(records, return_index=True, return_counts=True)[1:]


def stored_rows(cloud: Cloud, points: np.ndarray) -> np.ndarray:
    """Which of the points equal a stored one."""
    return np.flatnonzero(cloud.nearest(points, 1)[1][:, 0] == 0)
