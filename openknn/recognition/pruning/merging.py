"""Merge a class's near points into weighted prototypes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from openknn.recognition.points.examples import INFERRED, MERGED, MIXED, TAUGHT, Examples
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.pruning.ward import MERGE, average, list_merges
from openknn.recognition.verdict import NONE
from openknn.records import NO_SESSION

_HEAVIEST = 1e30
_FAIR_SHARE = 0.5  # of an equal part of the budget, below which no class is taken
_PROBE_SAY = 0.01  # a sampled example that shaped its prototype would seem too close to it when held out


class Cut(NamedTuple):
    """A way to make a gallery smaller."""

    ids: np.ndarray  # of the points that go, ascending
    hosts: np.ndarray  # for each, the id of the prototype that takes it in, or NONE
    prototypes: Examples

    @classmethod
    def dropping(cls, gallery: Gallery, slots: np.ndarray) -> "Cut":
        return cls(
            np.sort(gallery.column("ids")[slots]), np.full(len(slots), NONE), gallery.examples(slots[:0])
        )


def plan(gallery: Gallery, weights: np.ndarray, budget: int, block: int, share: float = 1.0) -> np.ndarray:
    """The merges that the gallery could make on its way to `budget` points, cheapest first.

    Self-labelled points merge only with each other, so that they can still be taken back. `block` and
    `share` are those of `list_merges`.
    """
    codes = gallery.column("codes")
    kinds = 2 * codes + (gallery.column("origins") & INFERRED)
    rows = np.argsort(kinds, kind="stable")[np.count_nonzero(codes < 0) :]
    bounds = np.flatnonzero(np.diff(kinds[rows], prepend=NONE, append=NONE))
    merges = np.empty(len(rows), MERGE)
    count = list_merges(gallery.rows("points"), weights, rows, bounds, block, share, merges)
    merges = merges[np.argsort(merges["cost"][:count], kind="stable")]
    spare = np.bincount(kinds[rows]) - max(int(_FAIR_SHARE * budget / (len(bounds) - 1)), 1)
    merged_kinds = kinds[merges["kept"]]
    return merges[_turns(merged_kinds) < spare[merged_kinds]]


def merging(gallery: Gallery, merges: np.ndarray, reserved: np.ndarray) -> Cut:
    """The cut that makes the first merges of a plan.

    A prototype takes the id of its newest part, but none of the `reserved` ids while it has another.
    """
    roots, ids = np.arange(len(gallery)), gallery.column("ids")
    roots[merges["absorbed"]] = merges["kept"]
    slots = np.union1d(merges["kept"], merges["absorbed"])
    while ((above := roots[roots[slots]]) != roots[slots]).any():
        roots[slots] = above
    slots = slots[np.lexsort((-ids[slots], np.isin(ids[slots], reserved)))]
    _, newest, into = np.unique(roots[slots], return_index=True, return_inverse=True)
    prototypes, weights = gallery.examples(slots[newest]), gallery.column("weights")[slots]
    masses, means = np.bincount(into, weights), np.zeros(prototypes.vectors.shape)
    is_binary = gallery.transform.distance in ("hamming", "jaccard")
    average(*gallery.vectors_in(slots), weights / masses[into], into, is_binary, means)
    if is_binary:  # a feature is present if most of the parts have it
        means = means.round()
    has_direction = means.any(axis=1, keepdims=True)  # the cosine metric would refuse a zero
    np.copyto(prototypes.vectors, means, where=has_direction if gallery.transform.name == "cosine" else True)
    prototypes.weights[:] = np.minimum(masses, _HEAVIEST)
    prototypes.origins[:] |= MERGED
    parts = {name: gallery.column(name)[slots] for name in ("sessions", "origins")}
    mixed = into[(parts["sessions"] != prototypes.sessions[into]) | (parts["origins"] & MIXED > 0)]
    prototypes.sessions[mixed] = NO_SESSION
    prototypes.origins[mixed] |= MIXED
    order = np.argsort(ids[slots])
    return Cut(ids[slots][order], prototypes.ids[into][order], prototypes)


def cuts_down_to(gallery: Gallery, reserved: np.ndarray, budget: int, block: int) -> Iterator[Cut]:
    """Cuts that end at `budget` points, or at one a class. Each must be applied before the next is made.

    `reserved` are the ids of the examples that the model will be calibrated on.
    """
    while (excess := int(gallery.sizes.sum()) - max(budget, gallery.n_classes)) > 0:
        share = min(3 * excess / len(gallery), 1.0)  # dense blocks give up more than the average
        weights = gallery.column("weights").copy()
        slots = gallery.index.slots_of(reserved)
        weights[slots[(slots >= 0) & (gallery.column("origins")[slots] == TAUGHT)]] *= _PROBE_SAY
        merges = plan(gallery, weights, budget, block, share)
        if len(merges):
            # The last points of a block may be better merged with those of another.
            yield merging(gallery, merges[: min(excess, len(gallery) * 7 // 8)], reserved)
        else:  # classes are down to a taught and a self-labelled point, and the first says more
            codes = gallery.column("codes")
            is_spare = (gallery.column("origins") & INFERRED > 0) & (gallery.sizes[codes.clip(0)] > 1)
            yield Cut.dropping(gallery, np.flatnonzero(is_spare)[:excess])


def _turns(values: np.ndarray) -> np.ndarray:
    """For each value, how often it has come before."""
    order, turns = np.argsort(values, kind="stable"), np.empty(len(values), np.int64)
    counts = np.bincount(values)
    turns[order] = np.arange(len(values)) - np.repeat(counts.cumsum() - counts, counts)
    return turns
