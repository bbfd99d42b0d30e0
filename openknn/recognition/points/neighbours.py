"""The search for the examples that vote, in which denials take no example's place."""

import numpy as np

from openknn.recognition.points.gallery import Gallery
from openknn.recognition.verdict import NONE


def neighbours(
    gallery: Gallery,
    points: np.ndarray,
    depth: int,
    skip: tuple[str, np.ndarray] | None = None,
    exact: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The slots and distances of each point's `depth` nearest examples, and of the denials among them.

    Rows are longer where there are denials, and may end in NONE. `skip` is as for `Index.nearest_many`.
    """

    def search(rows: slice, count: int) -> tuple[np.ndarray, np.ndarray]:
        return gallery.index.nearest_many(
            points[rows], count, skip=skip and (skip[0], skip[1][rows]), exact=exact
        )

    slots, distances = search(slice(None), depth)
    if not gallery.n_denials or depth >= len(gallery):
        return slots, distances
    codes, room = gallery.column("codes"), ((0, 0), (0, min(depth, gallery.n_denials)))
    crowded = np.flatnonzero(((codes[slots] < 0) & (slots != NONE)).any(axis=1))
    slots = np.pad(slots, room, constant_values=NONE)
    distances = np.pad(distances, room, constant_values=np.inf)
    for row in crowded.tolist():
        count, near = depth, slots[row, :0]
        while count < len(gallery) and np.count_nonzero(codes[near] >= 0) < depth:
            count *= 4
            (near,), (far,) = search(slice(row, row + 1), count)
            near, far = near[near != NONE], far[near != NONE]
        kept = _telling(codes[near], far, depth)[: slots.shape[1]]
        slots[row], distances[row] = NONE, np.inf
        slots[row, : len(kept)], distances[row, : len(kept)] = near[kept], far[kept]
    return slots, distances


def _telling(codes: np.ndarray, distances: np.ndarray, depth: int) -> np.ndarray:
    """The places of the first `depth` examples, and of each class's nearest denial: of equals, the latest."""
    denials = np.flatnonzero(codes < 0)[::-1]
    denials = denials[np.argsort(distances[denials], kind="stable")]
    nearest = denials[np.unique(codes[denials], return_index=True)[1]]
    return np.union1d(np.flatnonzero(codes >= 0)[:depth], nearest)
