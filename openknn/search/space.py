"""What a store's `metric` means: how vectors become points, and how distances between points are reported."""

from typing import Any

import numpy as np

from openknn import archive
from openknn.checks import MAX_MAGNITUDE, as_matrix, as_vector
from openknn.errors import InputError
from openknn.jit import direct, kernel
from openknn.search.embedding import Embedding, choose_origin
from openknn.search.views import View, presence_view

METRICS = ("euclidean", "cosine", "manhattan", "hamming", "jaccard")

_range_checks: dict[np.dtype, Any] = {}


class Space:
    """Checks vectors and embeds them. The first vectors that are stored `settle` its width and origin."""

    def __init__(self, metric: Any) -> None:
        self.name = "euclidean"
        self.width: int | None = None
        self.embedding: Any = None  # an Embedding, once the width is known
        self._transform = None
        self._passes_through = False
        if isinstance(metric, str) and metric.lower() in METRICS:
            self.name = metric.lower()
        elif isinstance(getattr(metric, "embedding", None), Embedding):
            self.embedding, self.width = metric.embedding, metric.embedding.width
        elif callable(getattr(metric, "transform", None)):
            self._transform = metric.transform
        else:
            raise InputError(
                f"unknown metric {metric!r}; choose from {', '.join(METRICS)}, or from openknn.metric"
            )
        self.is_cosine = self.name == "cosine"
        self.distance = "euclidean" if self.is_cosine else self.name  # what the index measures
        self._is_binary = self.name in ("hamming", "jaccard")
        self._is_plain = self._transform is None and not self._is_binary

    def settle(self, width: int, embedding: Embedding) -> None:
        self.width, self.embedding = width, embedding
        self._passes_through = self._is_plain and embedding.is_identity

    def point(self, x: Any) -> np.ndarray:
        """Check and embed one vector."""
        x = quick_vector(x, self.width)
        if self._passes_through and x.itemsize == 4:
            return x
        if self.is_cosine and not np.count_nonzero(x):
            raise _no_direction("the vector")
        return self.embedding.one(x if self._is_plain else self._convert(x[None])[0])

    def rows(self, X: np.ndarray) -> np.ndarray:
        """Do to a batch from `as_matrix` all that comes before the embedding."""
        if self.is_cosine and not (has_direction := X.any(axis=1)).all():
            raise _no_direction(f"row {has_direction.argmin()}" if len(X) > 1 else "the vector")
        return X if self._is_plain or not len(X) else self._convert(X)

    def embedding_for(self, X: np.ndarray) -> Embedding:
        """This space's embedding, with an origin that suits these `rows`."""
        scale, matrix = (self.embedding.scale, self.embedding.matrix) if self.embedding else (None, None)
        if self.is_cosine:
            X = X[:: len(X) // 64 | 1].astype(np.float64)
            X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), np.finfo(float).tiny)
        origin = choose_origin(X, mapped=scale is not None or matrix is not None)
        return Embedding(X.shape[1], unit=self.is_cosine, origin=origin, scale=scale, matrix=matrix)

    def view_under(self, embedding: Embedding) -> View | None:
        """What lets an index make points from vectors by itself, if kernels can do all of that."""
        return presence_view() if self._is_binary else embedding.view if self._is_plain else None

    def reported(self, distances: np.ndarray) -> np.ndarray:
        """Between unit vectors, the cosine distance is half the squared Euclidean one."""
        return distances * distances * np.float32(0.5) if self.is_cosine else distances

    def measured(self, radius: float) -> float:
        """A radius for the index that covers a reported one."""
        return (2 * radius) ** 0.5 * (1 + 1e-6) if self.is_cosine else radius

    def state(self) -> archive.State:
        return {
            "name": self.name,
            "width": self.width,
            "embedding": self.embedding and self.embedding.state(),
            "transforms": self._transform is not None,
        }

    @classmethod
    def from_state(cls, state: archive.State, metric: Any) -> "Space":
        space = cls(metric if state["transforms"] else state["name"])
        if state["embedding"]:
            space.settle(int(state["width"]), Embedding.from_state(state["embedding"]))
        if space.embedding and not state["transforms"] and space.embedding.width != space.width:
            raise ValueError("its widths disagree")
        return space

    def _convert(self, X: np.ndarray) -> np.ndarray:
        if self._transform is None:
            return (X != 0).astype(np.float32)
        rows = as_matrix(self._transform(X.copy()), self.embedding.width if self.embedding else None)
        if len(rows) != len(X):
            raise InputError(
                f"the metric's transform turned {len(X)} rows into {len(rows)}; it must keep each"
            )
        return rows


def quick_vector(x: Any, width: int | None) -> np.ndarray:
    """`as_vector`, in a third of the time for an array that needs no conversion."""
    if type(x) is np.ndarray and x.shape == (width,) and x.flags.carray:
        check = _range_checks.get(x.dtype) or _compile_range_check(x.dtype)
        if check and check(x):
            return x
    return as_vector(x, width)


def _compile_range_check(dtype: np.dtype) -> Any:
    if dtype not in (np.float32, np.float64):
        return None
    return _range_checks.setdefault(dtype, direct(_is_in_range, np.empty(0, dtype)))


@kernel(allocates=False, holds_gil=True)  # to hand the GIL over would take longer
def _is_in_range(x: np.ndarray) -> bool:
    good = True
    for j in range(len(x)):
        good &= abs(x[j]) <= MAX_MAGNITUDE
    return good


def _no_direction(what: str) -> InputError:
    return InputError(f"{what} is all zeros, so it has no cosine distance; drop it or use another metric")
