"""Verdicts on a claim: that a point is of one of some listed classes."""

from typing import Any

import numpy as np

from openknn.recognition.model import Model
from openknn.recognition.scoring.rule import p_values
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, NONE, NOVEL
from openknn.records import is_several
from openknn.transactions import Memo

_LEAST_SHARE = 0.25  # an impostor may choose the class that suits them best, so few classes earn no more


class Claim:
    """The whole gallery judges each point, so the other classes still give the scale, and can still win.

    A stranger gets in only by resembling a listed class, which is less likely the fewer they are. The
    default threshold of `scorer` is moved to suit that. With `among=None` nothing is claimed, or changed.
    """

    def __init__(self, model: Model, among: Any, scorer: Scorer, memo: Memo) -> None:
        self.scorer, self._is_open = scorer, among is None
        if self._is_open:
            return
        labels = among if is_several(among) else [among]
        self._listed = set(map(model.codebook.find, labels))
        share = max(len(self._listed) / max(len(model.codebook.codes), 1), _LEAST_SHARE)
        self.scorer = memo(_lenient, model, scorer, share)

    def restricted(
        self, vectors: np.ndarray, summary: np.ndarray, evidence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Amend the verdicts whose best class is not listed: none of them is known.

        The candidate becomes the nearest listed class, and the novelty grows by how much farther that is.
        """
        if self._is_open or self._listed.issuperset(summary["candidate"].tolist()):
            return summary, evidence
        codes = np.array(sorted(self._listed), int)
        rows = np.flatnonzero(~np.isin(summary["candidate"], [NONE, *codes]))
        verdicts, near, rule = summary[rows], evidence[rows], self.scorer.rule
        is_listed = np.isin(near["code"], codes)
        is_near, last = is_listed.any(axis=1), np.count_nonzero(near["id"] != NONE, axis=1) - 1
        best = near[np.arange(len(rows)), np.where(is_near, is_listed.argmax(axis=1), last)]
        verdicts["candidate"], verdicts["probability"] = best["code"], best["probability"] * is_near
        verdicts["candidate"][~is_near] = self._nearest_centres(vectors[rows[~is_near]], codes)
        farther = np.log((best["distance"] + rule.grain) / (near["distance"][:, 0] + rule.grain))
        verdicts["novelty"] = np.maximum(verdicts["novelty"], np.nextafter(rule.threshold, np.inf)) + farther
        verdicts["p_value"] = p_values(rule, verdicts["novelty"])
        verdicts["status"][verdicts["status"] == KNOWN] = NOVEL
        summary[rows] = verdicts
        return summary, evidence

    def _nearest_centres(self, vectors: np.ndarray, codes: np.ndarray) -> Any:
        gallery = self.scorer.gallery
        if not (len(codes) and len(vectors)):
            return NONE
        centres, points = (
            gallery.sums_of(codes) / gallery.masses[codes, None],
            gallery.transform.project(vectors),
        )
        origin = centres.mean(axis=0)
        squares = ((centres - origin) ** 2).sum(axis=1) - 2 * (points - origin) @ (centres - origin).T
        return codes[squares.argmin(axis=1)]


def _lenient(model: Model, scorer: Scorer, share: float) -> Scorer:
    """The scorer for a claim to this share of the classes."""
    threshold = scorer.rule.threshold + model.upkeep.slack(model.options, share)
    return Scorer(scorer.gallery, scorer.voting, scorer.rule._replace(threshold=threshold))
