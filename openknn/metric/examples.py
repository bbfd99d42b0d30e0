"""Labelled points, and who among them is near whom."""

from typing import Any, NamedTuple

import numpy as np

from openknn.search.index import Index


class Examples(NamedTuple):
    """Rows, each with the int32 code of its class."""

    X: np.ndarray
    codes: np.ndarray

    def take(self, rows: Any) -> "Examples":
        return Examples(self.X[rows], self.codes[rows])

    def members(self) -> list[np.ndarray]:
        """The rows of each class that has any."""
        order = np.argsort(self.codes, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.codes[order])) + 1)

    def ranks(self) -> np.ndarray:
        """For each row, how many rows of its class come before it."""
        order = np.argsort(self.codes, kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(self.codes[order], self.codes[order])
        return ranks

    def indexed(self) -> Index:
        """An index in which each row's id is its number. The rows must be float32."""
        index = Index(self.X.shape[1], columns={"codes": (np.int32, ())})
        slots = index.add_many(self.X, np.arange(len(self.X)))
        index.columns["codes"][slots] = self.codes
        return index

    def rivals(self, anchors: np.ndarray, count: int) -> np.ndarray:
        """Each anchor's nearest rows of other classes, padded with -1."""
        skip = "codes", self.codes[anchors]
        return self.indexed().nearest_many(self.X[anchors], count, as_ids=True, skip=skip)[0]

    def friends(self, anchors: np.ndarray, count: int) -> np.ndarray:
        """Each anchor's nearest other rows of its own class, padded with -1."""
        friends, places = np.full((len(anchors), count), -1), np.full(len(self.X), -1)
        places[anchors] = np.arange(len(anchors))
        for members in self.members():
            asking = members[places[members] >= 0]
            if len(asking):
                itself = "codes", asking
                index = Examples(self.X[members], members).indexed()
                found = index.nearest_many(
                    self.X[asking], min(count, len(members) - 1), as_ids=True, skip=itself
                )[0]
                friends[places[asking], : found.shape[1]] = members[found]
        return friends
