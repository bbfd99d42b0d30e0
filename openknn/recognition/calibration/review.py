"""Second looks at stored examples: the report on an enrolment, and the labels that are likely wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openknn.labels import Label
from openknn.recognition.calibration import holdout
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.points.examples import TAUGHT, Examples
from openknn.recognition.scoring.rule import N_CLASS_FEATURES
from openknn.recognition.scoring.scorer import Scorer, decide, score
from openknn.recognition.verdict import KNOWN, NONE
from openknn.records import BLANK, Record, Session

_ODD_DISTANCE = 1.4  # from the middle of its class, in units of the usual distance
_MOST_PEERS = 256
_SUSPICIOUS = 0.2  # a label's own probability, below which it is in doubt
_BATCH = 4_096


class Lookalike(msgspec.Struct, frozen=True):
    """Another class, and the share of the new examples that would have been taken for it."""

    label: Label
    share: float


class Enrolment(msgspec.Struct, frozen=True):
    """What `Recognizer.enroll` stored, and what deserves a second look.

    Attributes
    ----------
    label : str, int or bool
    ids : list of int
        One for each example, in order.
    lookalikes : list of Lookalike
        The classes that could be mistaken for this one, closest first.
    odd : list of int
        The rows that do not look like the rest of their class. `remove(ids[row])` takes one back.
    """

    label: Label
    ids: list[int]
    lookalikes: list[Lookalike]
    odd: list[int]


class Suspect(msgspec.Struct, frozen=True):
    """A stored example whose neighbours speak for the `likely` label, with this `probability`."""

    id: int
    label: Label
    likely: Label
    probability: float
    ref: str | None = None
    meta: Any = None
    session: Session | None = None


def lookalikes(scorer: Scorer, vectors: np.ndarray, code: int, labels: Sequence[Any]) -> list[Lookalike]:
    """The other classes as which these vectors, not yet stored, are known."""
    gallery, voting, rule = scorer.gallery, scorer.voting, scorer.rule
    if not len(gallery):
        return []
    codes = np.full(len(vectors), code, np.int32)
    others = holdout.without_their_class(gallery, gallery.transform.project(vectors), codes, voting.depth)
    summary = decide(score(gallery, voting, rule.slope, *others), rule).summary
    taken_for = Counter(summary["candidate"][summary["status"] == KNOWN].tolist())
    return [Lookalike(labels[other], count / len(vectors)) for other, count in taken_for.most_common()]


def odd_rows(scorer: Scorer, examples: Examples) -> list[int]:
    """Of these stored examples of one class, those that lie far out and that the rest would not let in."""
    gallery, code = scorer.gallery, examples.codes[0]
    peers = gallery.rows("points", gallery.slots_of_class(code)[-_MOST_PEERS:])
    if len(peers) < 3:
        return []
    middle = np.median(peers, axis=0)
    usual = np.median(np.linalg.norm(peers - middle, axis=1))
    distances = np.linalg.norm(gallery.transform.project(examples.vectors) - middle, axis=1)
    far = np.flatnonzero(distances > _ODD_DISTANCE * usual)
    if not len(far):
        return []
    # The rule may have been measured with the odd example among few others, so a great distance is enough.
    summary = held_out(scorer, examples.take(far))[0]
    is_let_in = (summary["status"] == KNOWN) & (summary["candidate"] == code)
    return far[~is_let_in | (distances[far] > _ODD_DISTANCE**4 * usual)].tolist()


def suspects(scorer: Scorer, labels: Sequence[Any], records: Mapping[int, Record]) -> list[Suspect]:
    gallery, found = scorer.gallery, []
    codes = gallery.column("codes")
    slots = np.flatnonzero(
        (gallery.column("origins") == TAUGHT) & (codes >= 0) & (gallery.sizes[codes.clip(0)] > 1)
    )
    for start in range(0, len(slots), _BATCH):
        examples = gallery.examples(slots[start : start + _BATCH])
        summary, own_chances = held_out(scorer, examples)
        is_other = (summary["candidate"] != examples.codes) & (summary["candidate"] != NONE)
        for row in np.flatnonzero(is_other & (own_chances < _SUSPICIOUS) & (summary["probability"] > 0.5)):
            label, likely = labels[examples.codes[row]], labels[summary["candidate"][row]]
            id, probability = int(examples.ids[row]), float(summary["probability"][row])
            record = records.get(id, BLANK)
            found.append(Suspect(id, label, likely, probability, record.ref, record.meta, record.session))
    return sorted(found, key=lambda suspect: (-suspect.probability, suspect.id))


def held_out(scorer: Scorer, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The summary for each example as if it were new, and the probability of its own class."""
    probes, rule = Probes(examples, examples.ids), scorer.rule
    scored = holdout.score_held_out(scorer.gallery, probes, scorer.voting, rule.slope, holdout.Bursts())
    decisions = decide(scored, rule)
    is_own = scored.scores["code"] == examples.codes[:, None]
    return decisions.summary, (decisions.class_features[:, :, N_CLASS_FEATURES] * is_own).sum(axis=1)
