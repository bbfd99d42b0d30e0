"""Merge a class's near points into weighted prototypes."""

import numpy as np

from openknn.recognition.gallery import INFERRED, MERGED, Gallery
from openknn.recognition.pruning.ward import MERGE, average, list_merges
from openknn.recognition.sample import Sample
from openknn.recognition.verdict import NONE

_HEAVIEST = 1e30
_FAIR_SHARE = 0.5  # of an equal part of the budget, below which no class is taken


def plan(gallery: Gallery, cares: np.ndarray, budget: int, block: int, share: float) -> np.ndarray:
    """The merges that the gallery could make on its way to `budget` points, cheapest first.

    Self-labelled points merge only with each other, so that they can still be taken back.
    """
    codes = gallery.column("codes")
    kinds = 2 * codes + (gallery.column("sources") == INFERRED)
    rows = np.argsort(kinds, kind="stable")[np.count_nonzero(codes < 0) :]
    bounds = np.flatnonzero(np.diff(kinds[rows], prepend=NONE, append=NONE))
    merges = np.empty(len(rows), MERGE)
    count = list_merges(
        gallery.arrays.points, gallery.column("weights"), cares, rows, bounds, block, share, merges
    )
    merges = merges[np.argsort(merges["cost"][:count], kind="stable")]
    merged_kinds = kinds[merges["kept"]]
    floor = max(int(_FAIR_SHARE * budget / (len(bounds) - 1)), 1)
    return merges[_turns(merged_kinds) < np.bincount(kinds[rows])[merged_kinds] - floor]


def merge(gallery: Gallery, merges: np.ndarray, sample: Sample | None) -> None:
    """Carry out some merges. A prototype takes the id of its newest part."""
    roots = np.arange(len(gallery))
    roots[merges["absorbed"]] = merges["kept"]
    slots = np.unique(np.concatenate([merges["kept"], merges["absorbed"]]))
    while ((above := roots[roots[slots]]) != roots[slots]).any():
        roots[slots] = above
    slots = slots[np.argsort(-gallery.column("ids")[slots])]
    _, newest, into = np.unique(roots[slots], return_index=True, return_inverse=True)
    prototypes, weights = gallery.examples(slots[newest]), gallery.column("weights")[slots]
    masses = np.bincount(into, weights)
    means = np.zeros(prototypes.vectors.shape)
    average(gallery.index.columns["vectors"], slots, weights / masses[into], into, means)
    if gallery.view.distance in ("hamming", "jaccard"):  # a feature is present if most parts have it
        means[:] = 0
        average(gallery.column("vectors")[slots] != 0, np.arange(len(slots)), weights / masses[into], into, means)
        means = means >= 0.5
    has_direction = means.any(axis=1)
    prototypes.vectors[has_direction] = means[has_direction]
    prototypes.weights[:] = np.minimum(masses, _HEAVIEST)
    prototypes.sources[prototypes.sources != INFERRED] = MERGED
    points, hosts = gallery.view.project(prototypes.vectors), gallery.column("ids").copy()
    parts, hosts[slots] = hosts[slots], prototypes.ids[into]
    if sample:
        sample.rehost(gallery, hosts)
    gallery.remove_many(parts)
    gallery.add_many(prototypes, points)


def _turns(values: np.ndarray) -> np.ndarray:
    """For each value, how often it has come before."""
    order, turns = np.argsort(values, kind="stable"), np.empty(len(values), np.int64)
    turns[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return turns
