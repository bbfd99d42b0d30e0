"""A layout that takes new keys without end, as a bag of words brings them, at a bounded width."""

import functools
import hashlib
import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import msgspec
import numpy as np

from openknn.checks import MAX_WIDTH
from openknn.errors import LimitError
from openknn.inputs.layout import Layout

MOST_SPARE = 1_024  # columns for the keys that the first dict lacked

_FEWEST_SPARE, _GROWTH = 16, 4
_SPREAD = 4  # a hashed key takes this many columns, so that no one collision makes it another key


class Vocabulary(msgspec.Struct, frozen=True):
    """Gives each key a column while there is room, and hashes the keys that come later.

    The first keys have columns of their own for good. The next `MOST_SPARE` get one each too, in a block that
    grows in a few steps. Later keys are spread over that block with random signs, which nearly keeps
    distances (Weinberger et al. 2009), and nothing is kept about them.

    Examples
    --------
    >>> words = Vocabulary().with_keys({"to": 2, "be": 2}).with_keys({"or": 1})
    >>> words.vector({"to": 1, "or": 3})[:4]
    array([0., 1., 3., 0.])
    """

    layout: Layout = Layout([], 0)
    n_first: int = 0
    origins: np.ndarray | None = None  # what zero stands for in each column, if ever for another value

    def quick(self, row: Any) -> np.ndarray | None:
        """The vector of a dict that has a fit number under each key, and no other key. Or else None."""
        layout = self.layout
        if type(row) is not dict or len(row) != len(layout.names) or layout.empty or not row:
            return None
        vector = layout.quick(row)
        return vector if vector is None or self.origins is None else self.shifted(vector)

    def vector(self, values: Mapping[Any, float], is_bag: bool = True) -> np.ndarray:
        """In a bag, an absent key is zero and one never seen is strange. Otherwise neither counts."""
        layout, places, unplaced = self.layout, self.layout.places, {}
        vector = np.zeros(layout.width) if is_bag or self.origins is None else self.origins.copy()
        for key, value in values.items():
            if key in places:
                vector[places[key]] = 0 if key in layout.empty else value
            elif value:
                unplaced[key] = float(value)
        spare = self.shifted(vector)[self.n_first :]
        if unplaced and len(places) == self.n_first + MOST_SPARE:
            positions, factors = np.hstack([_hashed(key) for key in unplaced])
            shares = factors * np.repeat(list(unplaced.values()), _SPREAD)
            spare += np.bincount(positions.astype(int), shares, MOST_SPARE)
        elif unplaced and len(spare) and is_bag:
            # No learned dict has these keys, so one unused column can stand for them all.
            spare[-1] = math.hypot(*unplaced.values())
        return vector

    def shifted(self, vectors: np.ndarray) -> np.ndarray:
        """Take the origins off, in place."""
        if self.origins is not None:
            vectors -= self.origins
        return vectors

    def with_keys(
        self, values: Mapping[Any, float], blanks: Collection[Any] = (), are_readings: bool = False
    ) -> "Vocabulary":
        """With columns for new keys, as far as there is room. Only the first dict's `blanks` get any.

        Earlier rows hold zero in such a column. If the keys `are_readings`, that stands for the first value,
        and so it does in a column that was blank until now.
        """
        old = self.layout
        blanks = () if old.width else blanks
        n_first = self.n_first if old.width else len(values) + len(blanks)
        if n_first > MAX_WIDTH - MOST_SPARE:
            raise LimitError(f"a dict has {n_first:,} keys; leave out those whose value is zero")
        room = n_first + MOST_SPARE - len(old.names)
        fresh = sorted({*values, *blanks}.difference(old.places), key=_order)[:room] if room else []
        begun = [key for key in old.empty if key in values]
        if old.width and not (fresh or begun):
            return self
        names = old.names + fresh
        width = n_first + _n_spare(len(names) - n_first, n_first)
        layout = Layout(names, width, empty=old.empty.difference(begun).union(blanks))
        begun += [key for key in fresh if are_readings and values[key] != 1]  # 1 may be a flag that was off
        origins = np.zeros(width) if self.origins is None else np.pad(self.origins, (0, width - old.width))
        origins[[layout.places[key] for key in begun]] = [values[key] for key in begun]
        return Vocabulary(layout, n_first, origins if origins.any() else None)


def _n_spare(n_late: int, n_first: int) -> int:
    """A wider model must be tuned again, so the block grows in long steps."""
    n_spare = _FEWEST_SPARE if n_late or not n_first else 0
    while 0 < n_spare <= n_late and n_spare < MOST_SPARE:
        n_spare *= _GROWTH
    return n_spare


def _order(key: Hashable) -> tuple[bool, Any]:
    """Columns follow the keys' own order, so that a dict's order changes nothing."""
    return (False, key) if isinstance(key, int | np.integer) else (True, str(key))


@functools.lru_cache(maxsize=2**14)
def _hashed(key: Hashable) -> np.ndarray:
    """A key's column in each part of the spare block, above its factors. The same in every process."""
    digest = hashlib.blake2b(str(key).encode(errors="replace"), digest_size=2 * _SPREAD).digest()
    draws, part = np.frombuffer(digest, "<i2"), MOST_SPARE // _SPREAD
    return np.array([draws % part + part * np.arange(_SPREAD), np.copysign(_SPREAD**-0.5, draws)])
