"""Which observations are of a class, including those that its threshold turned away.

A verdict judges one point alone. Here all the observations are at hand, and they say more together: the class
is grown by self-training (Yarowsky 1995), and then each point takes the side of most of its neighbours.
"""

import numpy as np

from openknn.recognition.discovery.appraisal import as_measured
from openknn.recognition.discovery.observations import Observations
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, NONE
from openknn.search.index import Index

_REACH = 1 / 3  # of the way from the class's usual squared distance to its centre, to that of everything else
_VOTERS, _ROUNDS = 7, 5
_MOST_EXAMPLES = 256  # of the class, and of the others, that show those distances


def observations_of(codes: list[int], observations: Observations, scorer: Scorer) -> np.ndarray:
    """Their ids, in ascending order. One that is known as another class is never among them."""
    gallery, ids = scorer.gallery, np.sort(observations.ids)
    vectors = observations.vectors(ids)
    summary, evidence = scorer.many(vectors)
    is_known, is_theirs = summary["status"] == KNOWN, np.zeros(len(ids), bool)
    if not len(codes := np.intersect1d(codes, summary["candidate"]).tolist()):
        return ids[:0]
    points = gallery.transform.project(vectors)
    rows, labels = _voters(gallery, points, evidence[:, :_VOTERS])
    for code in codes:
        is_nearest = summary["candidate"] == code
        is_sure = is_nearest & is_known
        is_member = _self_trained(gallery, code, points, is_sure, is_nearest)
        for _ in range(_ROUNDS):
            votes = np.where(rows == NONE, labels == code, is_member[rows])
            is_member = is_sure | (
                ~is_known & (2 * votes.sum(axis=1) > ((rows != NONE) | (labels != NONE)).sum(axis=1))
            )
        is_theirs |= is_member
    return ids[is_theirs]


def _self_trained(
    gallery: Gallery, code: int, points: np.ndarray, is_sure: np.ndarray, is_nearest: np.ndarray
) -> np.ndarray:
    """Mark the points that are much nearer to the class's centre than others are, as it moves to them."""
    codes, is_member = gallery.column("codes"), is_sure
    own, others = (
        gallery.rows("points", slots[:: len(slots) // _MOST_EXAMPLES + 1])
        for slots in map(np.flatnonzero, (codes == code, (codes != code) & (codes >= 0)))
    )
    everything = np.concatenate([own, others, points])
    for _ in range(_ROUNDS):
        is_inside = np.r_[np.ones(len(own), bool), np.zeros(len(others), bool), is_member]
        if is_inside.all():
            break
        offsets = everything - everything[is_inside].mean(axis=0)
        squares = np.einsum("ij,ij->i", offsets, offsets, dtype=float)
        near, far = np.median(squares[is_inside]), np.median(squares[~is_inside])
        is_member = is_sure | (is_nearest & (squares[-len(points) :] < near + _REACH * (far - near)))
    return is_member


def _voters(gallery: Gallery, points: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest, itself included: the rows of observations, and else the classes of examples."""
    index = Index(points.shape[1], gallery.transform.distance, kind="flat")
    index.add_many(points, np.arange(len(points)))
    rows, distances = index.nearest_many(points, _VOTERS, as_ids=True)
    nearest = np.argsort(np.c_[distances, as_measured(gallery, evidence["distance"])], axis=1)[:, :_VOTERS]
    labels = np.c_[np.full(rows.shape, NONE), evidence["code"]]
    rows = np.c_[rows, np.full(evidence.shape, NONE)]
    return np.take_along_axis(rows, nearest, 1), np.take_along_axis(labels, nearest, 1)
