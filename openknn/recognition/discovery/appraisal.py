"""Is a cluster of novel points a thing of its own, the fringe of a known class, or a scatter of strays?"""

import math
from typing import Any

import numpy as np

from openknn.recognition.discovery.held import Held
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.ood import compare_vectors
from openknn.recognition.scoring.rule import Rule
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.scoring.transform import GivenTransform
from openknn.recognition.verdict import NONE, OOD
from openknn.search.index import Index

_CLEARANCE_RANK = 2  # one stored point may be astray, so the third nearest counts
_RARE = 0.02  # of known points are more novel than one that lies far out
_NEAR = 8  # held points, around each member, among which the known classes' share is estimated
_WIDEST, _DENSE = 1.25, 0.25  # in spans
_WELL_CLEAR, _CLOSED = 0.9, 0.95
_SHAPELESS = 0.8  # of the distance to a scrambled member: a cluster that is as wide may be noise
_TIGHT_BY_CLEARANCE, _TIGHT_BY_SPAN = 0.4, 4.0
_PAIRS = 16  # are enough to measure a cluster's width


def clearances(scorer: Scorer, evidence: np.ndarray) -> Any:
    """How far the known classes are, as the index measures it, by one verdict's evidence or by several."""
    rank = min(_CLEARANCE_RANK, scorer.voting.k - 1, len(scorer.gallery) - 1)
    return as_measured(scorer.gallery, evidence["distance"].T[rank])


def are_rescaled(scorer: Scorer, vectors: np.ndarray) -> np.ndarray:
    """Mark the vectors that are ood by their length.

    A transform to unit length may put one amid a class, which still does not account for it.
    """
    gallery = scorer.gallery
    slots = gallery.index.nearest_many(gallery.transform.project(vectors), 1)[0]
    return compare_vectors(gallery, vectors, slots)[0] > scorer.rule.ood_stretch


def as_measured(gallery: Gallery, distances: Any) -> Any:
    """Distances that a verdict reports, as the index measures them."""
    transform = gallery.transform
    return transform.space.measured(distances) if isinstance(transform, GivenTransform) else distances


def paired_distances(first: np.ndarray, second: np.ndarray, distance: str) -> np.ndarray:
    """Between each row and its counterpart, by one of the index's distances."""
    gaps = np.subtract(first, second, dtype=float)
    if distance == "euclidean":
        return np.linalg.norm(gaps, axis=1)
    sums = np.abs(gaps).sum(axis=1)
    return sums / np.maximum(np.maximum(first, second).sum(axis=1), 1) if distance == "jaccard" else sums


def are_compact(
    held: Held, positions: np.ndarray, clusters: np.ndarray, asked: np.ndarray, span: float, scorer: Scorer
) -> np.ndarray:
    """For each cluster that is `asked` about, whether it is more than strays that happen to form a chain.

    It is if it is about as wide as a class, or densely packed, or of any width but far from the known
    classes and closed in on itself. Noise from another world can pass those tests. It gives itself away in
    that shuffling a member's values leaves it as near to the others as it was.
    """
    if span == math.inf or not asked.any():
        return asked
    rows = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)
    turns = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    own = clusters[rows]
    firsts = np.flatnonzero(asked[own] & (turns < np.minimum(sizes[own] // 2, _PAIRS)))
    own, members, partners = (
        own[firsts],
        positions[rows[firsts]],
        positions[rows[firsts + sizes[own[firsts]] // 2]],
    )
    by_position = np.full(len(held.marks), NONE)
    by_position[positions] = clusters
    links = held.links[members, :_NEAR]
    points = held.points(members)
    shams = scorer.gallery.transform.project(
        np.random.default_rng(0).permuted(held.vectors[partners], axis=1)
    )
    width, sham_width, clearance, gap, closure = (
        np.bincount(own, values, len(sizes)) / np.maximum(np.bincount(own, minlength=len(sizes)), 1)
        for values in (
            paired_distances(points, held.points(partners), held.distance),
            paired_distances(points, shams, held.distance),
            held.marks["clearance"][members],
            links["distance"][:, -1],
            np.mean(by_position[links["serial"] % len(by_position)] == own[:, None], axis=1),
        )
    )
    is_island = (width <= _WELL_CLEAR * clearance) & (closure >= _CLOSED)
    is_compact = asked & ((width <= _WIDEST * span) | (gap <= _DENSE * span) | is_island)
    is_tight = width <= np.minimum(_TIGHT_BY_CLEARANCE * clearance, _TIGHT_BY_SPAN * span)
    is_suspect = (is_compact & ~is_tight & (width > _SHAPELESS * sham_width))[own]
    if is_suspect.any():
        is_ood = scorer.many(held.vectors[members[is_suspect]])[0]["status"] == OOD
        is_compact &= np.bincount(own[is_suspect], 2 * is_ood - 1, len(sizes)) <= 0
    return is_compact


def are_far(rule: Rule, novelties: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """For each cluster, whether most of it lies where false rejections are rare."""
    known = rule.known_novelties
    is_far = novelties > (known[int((1 - _RARE) * len(known))] if len(known) else -math.inf)
    return 2 * np.bincount(clusters, is_far) > np.bincount(clusters)


def explained_shares(
    gallery: Gallery, traffic: np.ndarray, points: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """For each cluster, the points that the known classes would send to its place, over those that came.

    Each stored point near a member stands for its part of its class's `traffic`.
    """
    sizes = np.bincount(clusters)
    if not len(gallery):
        return np.zeros(len(sizes))
    slots, distances = gallery.index.nearest_many(points, _NEAR)
    codes = gallery.column("codes")[slots]
    classes = codes.clip(0)  # denials count as the first class, which may have gone, until they are left out
    sent = gallery.column("weights")[slots] * traffic[classes] / np.maximum(gallery.masses[classes], 1e-30)
    radii = np.empty(len(points))
    for each, size in enumerate(sizes):
        index, is_own = Index(points.shape[1], gallery.transform.distance, kind="flat"), clusters == each
        index.add_many(points[is_own], np.arange(size))
        radii[is_own] = index.nearest_many(points[is_own], _NEAR + 1)[1][:, -1]
    explained = np.bincount(clusters, sent.sum(axis=1, where=(codes >= 0) & (distances < radii[:, None])))
    return explained / np.maximum(sizes * np.minimum(sizes - 1, _NEAR), 1)
