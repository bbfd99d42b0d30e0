"""One verdict for several looks at one individual, such as the clips of a turn or the frames of a track.

The mean of the looks has less noise than any of them, so it tells classes apart better. But it is also nearer
to every class, a stranger's too, so the threshold for single looks would let in several times as many. What
averaging takes off a stranger's novelty is therefore measured on the stored examples, and put back.
"""

import numpy as np

from openknn.recognition.calibration.holdout import without_class
from openknn.recognition.scoring.rule import p_values
from openknn.recognition.scoring.scorer import Scorer, decide, score
from openknn.recognition.verdict import KNOWN, NOVEL, OOD
from openknn.search.index import Index
from openknn.transactions import Memo

_MOST_LOOKS = 256  # evenly spaced; more add nothing
_STRAY = 1.5  # times the usual distance from a look to the nearer half of the others
_AGREEING = 0.25  # of the looks must favour the mean's class, as the mean of a crowd resembles somebody too
_SETS, _LARGEST_SET = 24, 8  # of stored examples, on which the gain of averaging is measured
_NEAR_STRANGERS = 0.9  # a quantile of the gains: the strangers that come nearest gain most
# Looks that are nearly copies gain little, and get twice that back. So does any if nothing can be measured.
_OWN_GAINS, _UNMEASURED = 2.0, 0.75


def pooled(scorer: Scorer, vectors: np.ndarray, memo: Memo) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vector that stands for the looks, with its summary and evidence, each as a batch of one."""
    vectors = np.unique(vectors, axis=0)
    vectors = vectors[:: -(-len(vectors) // _MOST_LOOKS)]
    summary, evidence = scorer.many(vectors)
    rows = _sound_looks(scorer, vectors, summary["status"])
    mean = vectors[rows].mean(axis=0, keepdims=True, dtype=float).astype(vectors.dtype)
    looks = summary["novelty"][rows]
    # A plain distance is meant for single looks, and the mean of foreign ones may land anywhere.
    is_averaged = len(rows) > 1 and scorer.rule.radius == np.inf and summary["status"][rows[0]] != OOD
    if is_averaged and np.isfinite(looks).all() and scorer.gallery.transform.takes(mean).all():
        verdict, near = scorer.many(mean)
        gain = looks.mean() - verdict["novelty"][0]
        if gain > 0 and np.mean(summary["candidate"][rows] == verdict["candidate"]) >= _AGREEING:
            usual = _usual_gain(scorer, len(rows), memo)
            verdict["novelty"] += _UNMEASURED * gain if usual is None else min(_OWN_GAINS * gain, usual)
            verdict["p_value"] = p_values(scorer.rule, verdict["novelty"])
            if verdict["status"] == KNOWN and verdict["novelty"] > scorer.rule.threshold:
                verdict["status"] = NOVEL
            return mean, verdict, near
    # The mean can fall between a class's clusters. Then the commonest class's middle look speaks for all.
    candidates, counts = np.unique(summary["candidate"][rows], return_counts=True)
    rows = rows[np.argsort(looks, kind="stable")]
    rows = rows[np.isin(summary["candidate"][rows], candidates[counts == counts.max()])]
    middle = rows[[len(rows) // 2]]
    return vectors[middle], summary[middle], evidence[middle]


def _sound_looks(scorer: Scorer, vectors: np.ndarray, statuses: np.ndarray) -> np.ndarray:
    """The rows that are neither foreign, unless most are, nor far from the rest."""
    is_foreign = statuses == OOD
    rows = np.flatnonzero(is_foreign if is_foreign.mean() > 0.5 else ~is_foreign)
    if len(rows) < 3:
        return rows
    points = scorer.gallery.transform.project(vectors[rows])
    index = Index(points.shape[1], scorer.gallery.transform.distance, kind="flat")
    index.add_many(points, rows)
    gaps = index.nearest_many(points, len(rows) // 2 + 1)[1][:, -1]
    return rows[gaps <= _STRAY * np.median(gaps)]


def _usual_gain(scorer: Scorer, count: int, memo: Memo) -> float | None:
    """By how much averaging `count` examples of a class lowers their novelty while that class is hidden."""
    gallery = scorer.gallery
    size = min(count, _LARGEST_SET, int(gallery.sizes.max()))
    if size < 2 or gallery.n_classes < 2:
        return None
    gain = memo(_measured_gain, scorer, size)
    # A mean of n looks is rid of the share 1 - 1/n of their noise.
    return gain * (1 - 1 / count) / (1 - 1 / size) if gain > 0 else None


def _measured_gain(scorer: Scorer, size: int) -> float:
    """On sets of `size` stored examples. It is 0 where they cannot be judged."""
    gallery = scorer.gallery
    classes = np.flatnonzero(gallery.sizes >= size)
    classes = classes[np.linspace(0, len(classes) - 1, _SETS).astype(int)]
    random = np.random.default_rng(0)
    members = {code: gallery.slots_of_class(code) for code in set(classes.tolist())}
    slots = np.concatenate([random.choice(members[code], size, replace=False) for code in classes.tolist()])
    singles = gallery.rows("vectors", slots)
    vectors = np.concatenate([singles, singles.reshape(_SETS, size, -1).mean(axis=1)])
    if not gallery.transform.takes(vectors).all():
        return 0.0
    codes = np.concatenate([classes.repeat(size), classes]).astype(np.int32)
    others = without_class(gallery, gallery.transform.project(vectors), codes, scorer.voting.depth)
    scores = score(gallery, scorer.voting, scorer.rule.slope, others).scores
    novelties = decide(scores, scorer.rule).summary["novelty"]
    if not np.isfinite(novelties).all():  # denials have ruled out every class
        return 0.0
    gains = novelties[:-_SETS].reshape(_SETS, size).mean(axis=1) - novelties[-_SETS:]
    return float(np.quantile(gains, _NEAR_STRANGERS))
