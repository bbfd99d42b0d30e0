"""How far apart two points of one thing can lie: by the known classes, and among many strangers."""

import math

import numpy as np

from openknn.recognition.calibration.fitting import score_sample
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.recognition.discovery.appraisal import paired_distances
from openknn.recognition.discovery.held import Held
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.scorer import Scorer, decide
from openknn.search.index import Index

_PAIRED, _FEWEST_PAIRS, _PAIR_QUANTILE = 512, 4, 0.75
_HELD_OUT = 128
_DRAWS, _CAREFUL_DRAWS, _PARENTS = 64, 1_024, 8
_BY_CHANCE = 0.05  # of strangers have a neighbour within the radius
_CLUMPED = 0.75  # of the distance between neighbours in a normal cloud
_OF_SPAN, _OF_SPREAD, _OF_SCRAMBLED = 0.75, 0.57, 0.5


def span(scorer: Scorer, upkeep: Upkeep) -> float:
    """As far as the threshold reaches, or as wide as a class is if that is more. Infinite without a class."""
    gallery = scorer.gallery
    if not gallery.n_examples:
        return math.inf
    probes = upkeep.sample.draw(gallery, _PAIRED)
    reach = _threshold_reach(scorer, probes.take(slice(_HELD_OUT)), upkeep.found.came_sorted)
    return max(reach, _class_width(gallery, probes.examples)) or math.inf


def _threshold_reach(scorer: Scorer, probes: Probes, came_sorted: bool) -> float:
    """The threshold as a distance to the nearest example.

    Held-out examples and strangers have both such a distance and a novelty, and the two are matched by rank.
    """
    held_out, rule = score_sample(scorer, probes, slice(0, _HELD_OUT), _HELD_OUT, came_sorted), scorer.rule
    scores = np.concatenate([held_out.known, held_out.hidden, held_out.scrambled])
    novelties = decide(scores, rule).summary["novelty"]
    is_apart = np.isfinite(novelties) & (scores["nearest"][:, 0] > 0)
    if not is_apart.any():
        return 0.0
    novelties, logs = np.sort(novelties[is_apart]), np.sort(np.log(scores["nearest"][is_apart, 0]))
    shortfall = min(rule.threshold - novelties[0], 0)  # with one example a class, all of them lie beyond it
    return min(math.exp(np.interp(rule.threshold, novelties, logs) + shortfall), rule.radius)


def _class_width(gallery: Gallery, examples: Examples) -> float:
    """The distance that two examples of one class seldom exceed. First sightings lie so far apart."""
    examples = examples.take(np.argsort(examples.codes, kind="stable"))
    firsts = np.flatnonzero(np.diff(examples.codes) == 0)
    if len(firsts) < _FEWEST_PAIRS:
        return 0.0
    points = gallery.transform.project(examples.vectors)
    distances = paired_distances(points[firsts], points[firsts + 1], gallery.transform.distance)
    return float(np.quantile(distances, _PAIR_QUANTILE))


def link_radius(held: Held, gallery: Gallery, span: float) -> float:
    """The distance within which a neighbour is no stranger, however many strangers are held.

    A link must be shorter than the way to the known classes, which is guard enough while those have the more
    points. Then the radius is infinite.

    Strangers are simulated by a normal cloud with the covariance of the points, as in SigClust (Liu et al.
    2008). Where there are only a few things that cloud lies among them, so the radius is at least a share of
    the points' spread, and of the span. Where the points are no more clustered than the cloud, they may all
    be of one thing. Then only their distance from the origin can tell, which scrambling brings out.
    """
    if len(held) <= len(gallery):
        return math.inf
    positions, random = held.positions(), np.random.default_rng(0)
    nearest = held.links[positions, 0]
    has_newer_copy = (nearest["distance"] == 0) & (nearest["serial"] > held.marks["serial"][positions])
    positions = positions[~has_newer_copy]  # or one stuck source would shrink the radius to nothing
    if len(positions) < 2:
        return math.inf
    drawn = positions[random.integers(len(positions), size=_DRAWS * _PARENTS)]
    points = held.points(drawn)
    if len(gallery):  # the known classes belong to the same world
        count = len(drawn) * len(gallery) // (len(gallery) + len(positions))
        points[:count] = gallery.rows("points", random.integers(len(gallery), size=count))
        random.shuffle(points)

    def spread(others: np.ndarray, share: float) -> float:
        return float(np.quantile(paired_distances(points[: len(others)], others, held.distance), share))

    by_chance = 0.0
    if held.distance not in ("hamming", "jaccard"):
        by_chance = float(np.quantile(held.distances_to_nearest(_normal_cloud(points)), _BY_CHANCE))
    radius = max(by_chance, _OF_SPREAD * spread(points[len(points) // 2 :], 0.75))
    if span < math.inf:
        radius = max(radius, _OF_SPAN * span)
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
