"""Kernels that weigh two records' overlap as evidence for and against a match.

As in Fellegi and Sunter (1969), agreeing counts for more the less likely it is by chance, and differing
counts for more the more often matches agree. The score is the share of the evidence that is in favour.
"""

import numpy as np

from openknn.entities.overlap import FOUND, GRAMS, NUMERIC, NUMERIC_FOUND, RAREST, SURPRISAL, WEIGHT, WHOLE
from openknn.jit import helper

AGREES, DIFFERS, USUAL_RARITY = range(3)  # columns of the fields' weights

_HALF_SAY = 12  # grams; a value's say levels off with its length, so that a long one does not drown the rest
_LENGTH_POWER, _RARITY_POWER = 0.6, 0.7
_IN_BOTH, _ONE_SIDED = 0.8, 0.5  # what a difference weighs, by whether the other record has the field
_REPLACED = 0.4  # the share of a field's agreement that replaced words can cost, and replaced numbers again
_PLACEHOLDER = 8.0  # what it costs, where another field clashes, to rest on a value that everybody has
_UNPROVEN = 3.0  # what a clash costs records that share nothing rare
_LONG_ID = 4.5  # rare grams; two files that count their rows share shorter ids by accident
_CLEAR_CLASH = 0.4  # a record that clashes this much with another counts as an entity of its own


@helper(inline=True)
def share_found(sums: np.ndarray, field: int, side: int) -> float:
    return sums[field, side, FOUND] / sums[field, side, WEIGHT]


@helper(inline=True)
def rarity(sums: np.ndarray, field: int, side: int, rarest: float) -> np.floating:
    """A value's say, as a share of the say that it would have if no other entity had any part of it."""
    weight, grams = sums[field, side, WEIGHT], sums[field, side, GRAMS]
    ratio = weight / (weight + _HALF_SAY * rarest) * (grams + _HALF_SAY) / grams
    return np.float32(ratio) ** np.float32(_RARITY_POWER)


@helper(inline=True)
def surprisal(sums: np.ndarray, field: int) -> float:
    """Minus the log of the chance that strangers share as much. Words come in phrases, so about two count."""
    ours = min(sums[field, 0, SURPRISAL], 2 * sums[field, 0, RAREST])
    return min(ours, sums[field, 1, SURPRISAL], 2 * sums[field, 1, RAREST])


@helper(inline=True)
def _conflict(sums: np.ndarray, field: int) -> float:
    """How far each record has numbers in a field that the other lacks. It is 0 if either has none."""
    least = 1.0
    for side in range(2):
        numeric = sums[field, side, NUMERIC]
        least = min(least, 1 - sums[field, side, NUMERIC_FOUND] / numeric if numeric else 0.0)
    return least


@helper(inline=True)
def _agreement(sums: np.ndarray, field: int, side: int) -> float:
    """The share of a value that is found, less for what is replaced in the other and not just left out."""
    share = share_found(sums, field, side)
    if not sums[field, 1 - side, GRAMS]:
        return share
    replaced = 1 - max(share, share_found(sums, field, 1 - side))
    return share * (1 - _REPLACED * replaced) * (1 - _REPLACED * _conflict(sums, field))


@helper(inline=True)
def _doubts(sums: np.ndarray, weights: np.ndarray, rarest: float) -> tuple[float, float]:
    """The worst clash, from 0 to 1, and what it weighs if the two share too little to explain it away.

    A trusted field clashes as far as each record has what the other lacks. Neighbours share a street, and
    namesakes a name, so one differing field is a slip only if the rest singles the pair out twice over.
    """
    worst = greatest = shared = 0.0
    for field in range(len(sums)):
        ours, theirs = sums[field, 0, GRAMS], sums[field, 1, GRAMS]
        if ours or theirs:
            greatest = max(greatest, weights[field, DIFFERS])
        if ours and theirs:
            lacking = 1 - max(_agreement(sums, field, 0), _agreement(sums, field, 1))
            worst = max(worst, weights[field, DIFFERS] * lacking)
        shared += surprisal(sums, field)
    clash = worst / greatest
    return clash, _UNPROVEN * greatest * clash**3 * max(1 - shared / (2 * np.sqrt(rarest)), 0)


@helper(inline=True)
def _share_in_favour(
    sums: np.ndarray, side: int, weights: np.ndarray, ids: np.ndarray, rarest: float, doubts: tuple
) -> float:
    clash, against = doubts
    favour = 0.0
    for field in range(len(sums)):
        grams = sums[field, side, GRAMS]
        if not grams:
            continue
        share = _agreement(sums, field, side)
        agrees, differs = weights[field, AGREES], weights[field, DIFFERS]
        if ids[field]:  # neighbouring ids and times are much alike, so only being the same counts
            share = 1.0 if share > 0.9999 else 0.0
            agrees = agrees if sums[field, side, WEIGHT] > _LONG_ID * rarest else differs
        say = np.float32(grams / (grams + _HALF_SAY)) ** np.float32(_LENGTH_POWER)
        worth = rarity(sums, field, side, rarest)
        favour += say * agrees * share * worth
        gravity = _IN_BOTH if sums[field, 1 - side, GRAMS] else _ONE_SIDED * worth
        against += say * differs * (1 - share) * gravity
        if worth < weights[field, USUAL_RARITY]:
            overused = 1 - worth / weights[field, USUAL_RARITY]
            against += say * differs * (share * overused) ** 4 * _PLACEHOLDER * clash
    return favour / (favour + against) if favour else 0.0


@helper
def weigh(sums: np.ndarray, weights: np.ndarray, ids: np.ndarray, rarest: float) -> tuple[float, int]:
    """The score of two records, and how far they count as two entities, up to WHOLE.

    `rarest` is the weight of a gram that no other entity has.
    """
    doubts = _doubts(sums, weights, rarest)
    ours = _share_in_favour(sums, 0, weights, ids, rarest, doubts)
    score = np.sqrt(ours * _share_in_favour(sums, 1, weights, ids, rarest, doubts))
    if not score:
        return 0.0, WHOLE
    return min(score, 1.0), round(WHOLE * min(doubts[0] / _CLEAR_CLASH, 1) ** 2)
