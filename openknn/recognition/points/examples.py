"""Points as columns: the form in which they pass between the parts of a model."""

import functools
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.records import NO_SESSION

# A point's origin is a user's example, or has flags: the model labelled it; several points were merged in it;
# those were of several sessions.
TAUGHT, INFERRED, MERGED, MIXED = 0, 1, 2, 4
LIGHTEST = 1e-12  # no weight fades to less
COLUMNS = {"codes": np.int32, "weights": np.float32, "origins": np.uint8, "sessions": np.int32}


def denial(code: Any) -> Any:
    """The code of "not this class", which is negative. It is its own inverse."""
    return -2 - code


def class_of(codes: np.ndarray) -> np.ndarray:
    """The class that each code affirms or denies."""
    return np.maximum(codes, denial(codes))


def fingerprints(vectors: np.ndarray) -> np.ndarray:
    """A hash of each row, which copies share. None is zero."""
    words = np.ascontiguousarray(vectors).view(np.uint32)
    return (np.einsum("ij,j->i", words, _multipliers(words.shape[1])) >> 32).astype(np.uint32) | 1


@functools.lru_cache(8)
def _multipliers(count: int) -> np.ndarray:
    return np.random.PCG64(0).random_raw(count) | 1


class Examples(NamedTuple):
    """Some points, a row each, with their vectors as the user gave them. See also `Record.session_code`."""

    ids: np.ndarray
    vectors: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    origins: np.ndarray
    sessions: np.ndarray

    @classmethod
    def of(
        cls,
        ids: np.ndarray,
        vectors: np.ndarray,
        codes: Any = 0,
        weights: Any = 1,
        origins: Any = TAUGHT,
        sessions: Any = NO_SESSION,
    ) -> "Examples":
        """Each of the last four is one value for all, or one for each row."""
        columns = zip((codes, weights, origins, sessions), COLUMNS.values(), strict=True)
        return cls(ids, vectors, *(np.full(len(ids), values, dtype) for values, dtype in columns))

    def take(self, rows: Any) -> "Examples":
        return Examples(*(column[rows] for column in self))

    def joined(self, other: "Examples") -> "Examples":
        return Examples(*map(np.concatenate, zip(self, other, strict=True)))

    def widened(self, width: int) -> "Examples":
        return self._replace(vectors=np.pad(self.vectors, ((0, 0), (0, width - self.vectors.shape[1]))))

    def state(self) -> archive.State:
        return self._asdict() | ({} if self.sessions.any() else {"sessions": None})

    @classmethod
    def from_state(cls, state: archive.State) -> "Examples":
        ids, vectors = archive.checked(state["ids"], "i8", None), state["vectors"]
        as_matrix(archive.checked(vectors, "f4" if vectors.itemsize == 4 else "f8", len(ids), None), None)
        if state["sessions"] is None:
            state = state | {"sessions": np.zeros(len(ids), COLUMNS["sessions"])}
        examples = cls(
            ids, vectors, *(archive.checked(state[name], COLUMNS[name], len(ids)) for name in COLUMNS)
        )
        is_sound = (ids >= 0) & (class_of(examples.codes) >= 0) & (examples.origins < 2 * MIXED)
        if not (is_sound & (examples.weights > 0) & (examples.weights < np.inf)).all():
            raise ValueError("an id, a class, an origin or a weight is out of range")
        return examples
