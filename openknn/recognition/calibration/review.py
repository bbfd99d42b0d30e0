"""Second looks at stored examples: the report on an enrolment, and the labels that are likely wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openknn.labels import Label
from openknn.recognition.calibration.holdout import Holdout, without_class
from openknn.recognition.calibration.oddness import Oddness
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.points.examples import TAUGHT, Examples
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.rule import N_CLASS_FEATURES
from openknn.recognition.scoring.scorer import Scorer, decide, score
from openknn.recognition.verdict import KNOWN, NONE, OOD
from openknn.records import BLANK, Record, Session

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
    ood : list of int
        The rows that were out of distribution. If most are, they may be at another scale, or from another
        encoder, than the examples before them.
    """

    label: Label
    ids: list[int]
    lookalikes: list[Lookalike]
    odd: list[int]
    ood: list[int] = []


class Suspect(msgspec.Struct, frozen=True):
    """A stored example whose neighbours speak for the `likely` label, with this `probability`."""

    id: int
    label: Label
    likely: Label
    probability: float
    ref: str | None = None
    meta: Any = None
    session: Session | None = None


def first_look(
    scorer: Scorer, vectors: np.ndarray, code: int, labels: Sequence[Any]
) -> tuple[list[Lookalike], list[int]]:
    """The other classes as which these vectors, not yet stored, are known, and the rows that are `ood`."""
    gallery, voting, rule = scorer.gallery, scorer.voting, scorer.rule
    summary = scorer.many(vectors)[0]
    foreign = np.flatnonzero(summary["status"] == OOD).tolist()
    if code != NONE:
        codes = np.full(len(vectors), code, np.int32)
        others = without_class(gallery, gallery.transform.project(vectors), codes, voting.depth)
        summary = decide(score(gallery, voting, rule.slope, others).scores, rule).summary
    taken_for = Counter(summary["candidate"][summary["status"] == KNOWN].tolist()).most_common()
    return [Lookalike(labels[other], count / len(vectors)) for other, count in taken_for], foreign


def odd_rows(gallery: Gallery, examples: Examples) -> list[int]:
    """Of these stored examples of one class, those that lie far out."""
    peers = gallery.slots_of_class(examples.codes[0])[-_MOST_PEERS:]
    oddness = Oddness(gallery, gallery.rows("points", peers), gallery.column("codes")[peers])
    return np.flatnonzero(
        oddness.are_odd(gallery.transform.project(examples.vectors), examples.codes)
    ).tolist()


def suspects(
    scorer: Scorer, came_sorted: bool, labels: Sequence[Any], records: Mapping[int, Record]
) -> list[Suspect]:
    gallery, found = scorer.gallery, []
    codes = gallery.column("codes")
    slots = np.flatnonzero((gallery.column("origins") == TAUGHT) & (codes >= 0))
    for start in range(0, len(slots), _BATCH):
        examples = gallery.examples(slots[start : start + _BATCH])
        summary, own_chances = held_out(scorer, came_sorted, examples)
        is_other = (summary["candidate"] != examples.codes) & (summary["candidate"] != NONE)
        for row in np.flatnonzero(is_other & (own_chances < _SUSPICIOUS) & (summary["probability"] > 0.5)):
            label, likely = labels[examples.codes[row]], labels[summary["candidate"][row]]
            id, probability = int(examples.ids[row]), float(summary["probability"][row])
            record = records.get(id, BLANK)
            found.append(Suspect(id, label, likely, probability, record.ref, record.meta, record.session))
    return sorted(found, key=lambda suspect: (-suspect.probability, suspect.id))


def held_out(scorer: Scorer, came_sorted: bool, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The summary for each example without its fold, and the probability of its own class.

    An example whose fold is its whole class has nothing to be compared with, so its probability is one.
    """
    gallery, voting, rule = scorer.gallery, scorer.voting, scorer.rule
    holdout = Holdout(gallery, Probes(examples, examples.ids), came_sorted)
    near = holdout.without_fold(gallery, gallery.transform.project(examples.vectors), voting.depth)
    scores = score(gallery, voting, rule.slope, near).scores
    features, _, summary = decide(scores, rule)
    own_chances = (features[:, :, N_CLASS_FEATURES] * (scores["code"] == examples.codes[:, None])).sum(axis=1)
    return summary, np.where(holdout.folds.distinct > 1, own_chances, 1)
