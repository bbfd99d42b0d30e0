"""What is known of each field: how far it can tell who a record is, and how often matches agree on it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from openknn import archive
from openknn.entities.text import ITEM_END, MAX_FIELDS, PIECES

_USUAL_AGREEMENT, _USUAL_PAIRS = 0.8, 10  # a field begins as if this many matches had agreed this well
_ID_AGREEMENT, _ID_PAIRS = 0.01, 2
_PROOF = 2.0  # in nats: a pair teaches once it is this far beyond the best that chance gives any pair

_NAME_WORDS, _NAME_SPREAD = 16, 0.6  # a field this long, or this uneven in log length, has half a name's say
_NAME_VARIETY = 0.35  # a field with fewer distinct values for each record than this is more of a category
_LIST_ITEMS = 2.5  # on average; two items are as often the parts of a name
_INCIDENTAL = 0.1  # the say of a list or a measurement
_DECIMAL = rb"\d[\d,]{0,15}[.,]\d{1,20}"
_MEASUREMENT = re.compile(rb"\D{0,7}%b([^\d.]{1,4}%b){0,2}\D{0,5}" % (_DECIMAL, _DECIMAL))


class Fields(NamedTuple):
    """One entry for each field in each array.

    Attributes
    ----------
    ids : whether its name or first value is that of an id.
    shape : from 0 to 1, how far its values look like names, not like descriptions, lists or measurements.
    agreement : how well matches agree on it, which is Fellegi and Sunter's m.
    rarity : that of its median value. A value far below this is a placeholder. It is 0 until measured.
    """

    ids: np.ndarray = np.zeros(0, bool)
    shape: np.ndarray = np.zeros(0)
    agreement: np.ndarray = np.zeros(0)
    rarity: np.ndarray = np.zeros(0)

    def widened(self, ids: Sequence[bool], values: Sequence[bytes]) -> "Fields":
        """With new fields, given whether each looks like an id, and its first value."""
        return Fields(
            np.append(self.ids, np.array(ids, bool)),
            np.append(self.shape, [_shape([value]) for value in values]),
            np.append(self.agreement, np.where(ids, _ID_AGREEMENT, _USUAL_AGREEMENT)),
            np.append(self.rarity, np.zeros(len(ids))),
        )

    def shaped_by(self, rows: list[list[bytes]], rarities: np.ndarray) -> "Fields":
        """With the shapes and rarities of a sample, given its values and theirs, NaN where missing."""
        shape, rarity, naming = self.shape.copy(), self.rarity.copy(), []
        for field, is_id in enumerate(self.ids):
            present = np.flatnonzero(~np.isnan(rarities[:, field])).tolist()
            if values := [rows[row][field] for row in present]:
                shape[field] = _shape(values)
                rarity[field] = np.median(rarities[present, field])
                variety = len(set(values)) / len(rows)
                naming.append(0 if is_id else shape[field] / (1 + (_NAME_VARIETY / variety) ** 4))
        # Descriptions and lists give way only to a name. Beside mere categories, they are what identifies.
        best = max(naming, default=0) or 1
        return self._replace(shape=np.minimum(shape / min(2 * best, 1), 1), rarity=rarity)

    def taught_by(
        self, agreement: np.ndarray, surprisal: np.ndarray, votes: np.ndarray, size: int
    ) -> "Fields":
        """With the agreement seen in linked pairs of `size` records. Rows are pairs, and NaN is missing.

        A pair speaks for a field only as far as its other fields prove it a match. Otherwise namesakes,
        once linked by mistake, would teach that birthdays do not matter.
        """
        elsewhere = surprisal.sum(1, keepdims=True) - surprisal
        votes = votes[:, None] * ~np.isnan(agreement) / (1 + np.exp(2 * np.log(size) + _PROOF - elsewhere))
        agreed = np.where(self.ids, agreement > 0.9999, np.nan_to_num(agreement))
        pairs = np.where(self.ids, _ID_PAIRS, _USUAL_PAIRS)
        expected = pairs * np.where(self.ids, _ID_AGREEMENT, _USUAL_AGREEMENT)
        mean = ((votes * agreed).sum(0) + expected) / (votes.sum(0) + pairs)
        return self._replace(agreement=np.minimum(mean, 1))

    @property
    def trust(self) -> np.ndarray:
        """From 0 to 1, relative to the most trusted field."""
        trust = self.shape * self.agreement
        return trust / trust.max(initial=0)

    @property
    def weights(self) -> np.ndarray:
        """The table that the kernels of `evidence` read."""
        trust = self.shape * self.agreement
        # Duplicates seldom share an id, but when they do it is no accident.
        agrees = np.where(self.ids, _USUAL_AGREEMENT, trust)
        return np.column_stack([agrees, trust * self.agreement / self.agreement.max(initial=0), self.rarity])

    def state(self) -> archive.State:
        return {name: array.copy() for name, array in self._asdict().items()}

    @classmethod
    def from_state(cls, state: archive.State) -> "Fields":
        ids = archive.checked(state["ids"], "?", None)
        learned = np.array([archive.checked(state[name], "f8", len(ids)) for name in cls._fields[1:]])
        if not (
            len(ids) <= MAX_FIELDS and (learned[:2] > 0).all() and ((learned >= 0) & (learned < 2)).all()
        ):
            raise ValueError("what was learned of the fields is out of range")
        return cls(ids.copy(), *learned)


def _shape(values: list[bytes]) -> float:
    """How far some values look like names or codes.

    Descriptions are long. Lists have several items or, if nothing marks their items, vary much in length.
    """
    values = [value.partition(PIECES.encode())[0] for value in values]
    if 2 * sum(bool(_MEASUREMENT.fullmatch(value)) for value in values) > len(values):
        return _INCIDENTAL
    words = np.array(list(map(_count_words, values))).clip(1)
    shape = 1 / (1 + (words.mean() / _NAME_WORDS) ** 2) / (1 + (np.log1p(words).std() / _NAME_SPREAD) ** 4)
    items = np.mean([1 + value.count(ITEM_END.encode()) for value in values])
    return min(shape, _INCIDENTAL) if items > _LIST_ITEMS else shape


def _count_words(value: bytes) -> float:
    """An ideograph is stored as two words, and is about half of one."""
    words = value.replace(b",", b" ").replace(ITEM_END.encode(), b" ").split()
    return len(words) if value.isascii() else sum(1 if word.isascii() else -0.5 for word in words)
