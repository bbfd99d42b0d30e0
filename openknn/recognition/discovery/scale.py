"""How far apart two points of one thing can lie, where no labelled example shows it."""

import math

import numpy as np

from openknn.recognition.discovery.appraisal import paired_distances
from openknn.recognition.discovery.held import Held
from openknn.recognition.points.gallery import Gallery
from openknn.search.index import Index

_DRAWS, _CAREFUL_DRAWS, _PARENTS = 64, 1_024, 8
_BY_CHANCE = 0.05  # of strangers have a neighbour within the radius
_CLUMPED = 0.75  # of the distance between neighbours in a normal cloud
_OF_SPREAD, _OF_SCRAMBLED = 0.57, 0.5


def link_radius(held: Held, gallery: Gallery) -> float:
    """The distance within which a neighbour is no stranger.

    Strangers are simulated by a normal cloud with the covariance of the points, as in SigClust (Liu et al.
    2008). Where there are only a few things that cloud lies among them, so the radius is at least a share of
    the points' spread. Where the points are no more clustered than the cloud, they may all be of one thing.
    Then only their distance from the origin can tell, which scrambling their values brings out.
    """
    positions, random = held.positions(), np.random.default_rng(0)
    nearest = held.links[positions, 0]
    has_newer_copy = (nearest["distance"] == 0) & (nearest["serial"] > held.marks["serial"][positions])
    positions = positions[~has_newer_copy]  # or one stuck source would shrink the radius to nothing
    if len(positions) < 2:
        return math.inf
    drawn = positions[random.integers(len(positions), size=_DRAWS * _PARENTS)]
    points = held.points(drawn)
    if len(gallery):  # the classes that were founded belong to the same world
        count = len(drawn) * len(gallery) // (len(gallery) + len(positions))
        points[:count] = gallery.rows("points", random.integers(len(gallery), size=count))
        random.shuffle(points)

    def spread(others: np.ndarray, share: float) -> float:
        return float(np.quantile(paired_distances(points[: len(others)], others, held.distance), share))

    by_chance = 0.0
    if held.distance not in ("hamming", "jaccard"):
        by_chance = float(np.quantile(held.distances_to_nearest(_normal_cloud(points)), _BY_CHANCE))
    radius = max(by_chance, _OF_SPREAD * spread(points[len(points) // 2 :], 0.75))
    if np.median(held.links["distance"][drawn, 0]) <= by_chance:
        return radius
    scrambled = gallery.transform.project(random.permuted(held.vectors[drawn[:_DRAWS]], axis=1))
    return max(radius, _OF_SCRAMBLED * spread(scrambled, 0.5))


def is_clumped(points: np.ndarray) -> bool:
    """Whether the points lie much closer to their neighbours than they would in one normal cloud."""
    index = Index(points.shape[1], kind="flat")
    index.add_many(points, np.arange(len(points)))
    drawn = points[np.random.default_rng(0).integers(len(points), size=_CAREFUL_DRAWS * _PARENTS)]
    real, simulated = (
        index.nearest_many(drawn[:_CAREFUL_DRAWS], 2)[1][:, 1],
        index.nearest_many(_normal_cloud(drawn), 1)[1],
    )
    return bool(np.median(real) < _CLUMPED * np.median(simulated))


def _normal_cloud(points: np.ndarray) -> np.ndarray:
    """Sums of a few of these points each, which have their mean and covariance and are nearly normal."""
    mean = points.mean(axis=0)
    return mean + (points - mean).reshape(_PARENTS, -1, len(mean)).sum(axis=0) / np.float32(_PARENTS**0.5)
