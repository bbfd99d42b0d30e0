"""How a model tells its parts of an edit. Each part has a `follow` method, which takes any of these.

New points are not announced: they concern only calibration, which goes by their count.
"""

import msgspec
import numpy as np


class Change(msgspec.Struct, frozen=True, gc=False):
    """An edit that has just been made to the stored points."""


class Removed(Change, frozen=True):
    """These points must leave whichever part holds them."""

    ids: np.ndarray


class Renewed(Change, frozen=True):
    """These ids are old, but their examples have come just now."""

    ids: np.ndarray


class Relabelled(Change, frozen=True):
    ids: np.ndarray
    code: int


class Merged(Change, frozen=True):
    """Pruning has passed each point to the id in `hosts`, or dropped it (NONE). `ids` are ascending."""

    ids: np.ndarray
    hosts: np.ndarray


class Reweighed(Change, frozen=True):
    """The weights of each class have been multiplied by its factor."""

    factors: np.ndarray


class ClassesJoined(Change, frozen=True):
    """The points of the class `code` are now in the class `target`, and `code` is free."""

    code: int
    target: int


class ClassesDropped(Change, frozen=True):
    codes: list[int]


class Widened(Change, frozen=True):
    """Every vector has been padded with zeros."""

    width: int


class Reembedded(Change, frozen=True):
    """Every example has a new vector, with which no other can be compared. `ids` are ascending."""

    ids: np.ndarray
    vectors: np.ndarray
