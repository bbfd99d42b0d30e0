"""The textbook rules, which drop points and merge none. Each returns the slots to drop."""

import numpy as np

from openknn.recognition.points.gallery import Gallery
from openknn.search.index import Index
from openknn.search.neighbours import without_own

_EDITORS = 3


def condense(gallery: Gallery) -> np.ndarray:
    """Hart's rule: keep only the points that those kept so far would misname, until there is none."""
    points, codes, slots = gallery.rows("points"), gallery.column("codes").tolist(), _examples(gallery)
    kept, waiting = Index(gallery.transform.out_width, gallery.transform.distance), slots.tolist()
    nearest, distance = np.empty(1, np.int64), np.empty(1, np.float32)
    while True:
        named_rightly = []
        for slot in waiting:
            if (
                kept.nearest(points[slot], nearest, distance, as_ids=True)
                and codes[nearest[0]] == codes[slot]
            ):
                named_rightly.append(slot)
            else:
                kept.add(points[slot], slot)
        if len(named_rightly) == len(waiting):
            return np.array(waiting, np.int64)
        waiting = named_rightly


def edit(gallery: Gallery) -> np.ndarray:
    """Wilson's rule: drop the points that their three nearest neighbours outvote, but never a whole class."""
    codes, slots = gallery.column("codes"), _examples(gallery)
    near = gallery.index.nearest_many(gallery.rows("points", slots), _EDITORS + 1)[0]
    votes = codes[without_own(slots, near)[0]]
    for_each_vote = (votes[:, :, None] == votes[:, None, :]).sum(axis=2) * (votes >= 0)
    outvoted = slots[for_each_vote.max(axis=1, initial=0) > (votes == codes[slots, None]).sum(axis=1)]
    survives = np.bincount(codes[outvoted], minlength=len(gallery.sizes)) < gallery.sizes
    return outvoted[survives[codes[outvoted]]]


def _examples(gallery: Gallery) -> np.ndarray:
    """The slots of all points but denials, oldest first."""
    slots = gallery.index.slots()
    return slots[gallery.column("codes")[slots] >= 0]
