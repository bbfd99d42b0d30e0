"""Choose the observations whose labels would teach the most."""

import heapq

import numpy as np

from openknn.recognition.discovery.appraisal import as_measured, paired_distances
from openknn.recognition.discovery.observations import Observations
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, OOD
from openknn.search.index import Index

_FELLOWS, _COVERED = 32, 1_024  # the observations by which a label is judged, and those that it may settle
_REACH = 2  # the widest gap that counts, in usual ones
_SURE, _FOREIGN = 0.1, 0.1  # how much a point counts that the model is sure of, and an `ood` one


def worth_labelling(count: int, observations: Observations, scorer: Scorer) -> np.ndarray:
    """The ids of up to `count` observations, best first.

    Each is the one that brings the most doubtful observations nearest to a labelled point, given those before
    it: greedy facility location, weighted by uncertainty (Wei, Iyer and Bilmes 2015). So they are typical and
    varied, and a stray or a second copy comes last.
    """
    gallery, ids = scorer.gallery, np.sort(observations.ids)
    if not len(ids):
        return ids
    vectors = observations.vectors(ids)
    points, (summary, evidence) = gallery.transform.project(vectors), scorer.many(vectors)
    index = Index(points.shape[1], gallery.transform.distance, kind="flat")
    index.add_many(points, np.arange(len(points)))
    fellows, distances = index.nearest_many(points, _FELLOWS, as_ids=True)
    gaps = as_measured(gallery, evidence["distance"][:, 0]).astype(float)  # to the nearest labelled point
    usual = gaps if np.isfinite(gaps).all() else paired_distances(points, points.mean(axis=0), index.distance)
    gaps = np.minimum(gaps, _REACH * np.median(usual) or 1)  # or one stray would outweigh a whole group
    doubts = np.where(summary["status"] == KNOWN, 1 - summary["probability"] + _SURE, 1)
    doubts[summary["status"] == OOD] = _FOREIGN

    def gain(row: int) -> float:
        others = fellows[row]
        return float(doubts[others] @ np.maximum(gaps[others] - distances[row], 0))

    waiting, chosen = [(-gain(row), row) for row in range(len(ids))], list[int]()
    heapq.heapify(waiting)
    while waiting and len(chosen) < count:
        row = heapq.heappop(waiting)[1]
        # Gains only fall, so the rest need no new look.
        if waiting and (fresh := -gain(row), row) > waiting[0]:
            heapq.heappush(waiting, (fresh, row))
            continue
        chosen.append(row)
        (others,), (apart,) = index.nearest_many(points[[row]], _COVERED, as_ids=True)
        gaps[others] = np.minimum(gaps[others], apart)
    return ids[chosen]
