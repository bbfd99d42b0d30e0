"""What an EntityResolver answers."""

import msgspec


class Match(msgspec.Struct, frozen=True, gc=False):
    """A stored record, its entity now, and how like it another record is, from 0 to 1."""

    record: int
    entity: int
    score: float
    ref: str | None = None


class Move(msgspec.Struct, frozen=True, gc=False):
    """An earlier record that has left the entity `old` for the entity `new`."""

    record: int
    old: int
    new: int
    ref: str | None = None


class Resolution(msgspec.Struct, frozen=True, gc=False):
    """Where a record went, why, and what else changed.

    Attributes
    ----------
    record : int
        The record's id: 0 for the first record, 1 for the next.
    entity : int
        Its entity. Later records can revise this; `EntityResolver.entity` gives the present one.
    is_new : bool
        Whether it matched no earlier record.
    score : float
        Its likeness to the best of `matches` or, if it is new, to the nearest record that was turned down.
    matches : tuple of Match
        The records that decided it, best first.
    merged : tuple of int
        Entities that have ended, because their records now belong to others.
    displaced : tuple of int
        Records that lost their place to a better match from the same source.
    moved : tuple of Move
        Every earlier record whose entity changed, for whatever reason.
    ref : str or None
        The caller's own name for the record.
    """

    record: int
    entity: int
    is_new: bool
    score: float
    matches: tuple[Match, ...] = ()
    merged: tuple[int, ...] = ()
    displaced: tuple[int, ...] = ()
    moved: tuple[Move, ...] = ()
    ref: str | None = None
