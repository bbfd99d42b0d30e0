"""The ShardedStore."""

from typing import Any, Self

from openknn import archive
from openknn.ray.gallery import ShardedGallery
from openknn.ray.index import ShardedIndex
from openknn.ray.shards import Shards
from openknn.recognition.points.examples import Examples
from openknn.recognition.scoring.transform import Transform
from openknn.search.embedding import Embedding
from openknn.search.store import Store


class ShardedStore(Store):
    """A `Store` whose points are spread over Ray actors. It gives the same ids and the same neighbours.

    A write is on the shards' disk when its call returns, and a shard that dies comes back with it. While a
    shard is missing, calls raise `StorageError` and change nothing. The store ends with its process, as a
    `Store` does: `save` keeps it.

    Parameters
    ----------
    metric, recall, index
        As for `Store`.
    shards : int
        How many actors. Each uses all the cores of its node, so one a node is enough.
    folder : path, optional
        Storage that all the nodes share, under this one path. The shards keep their snapshots and journals
        in a subfolder, which `close` deletes. On a single machine, the temporary folder will do.
    address : str, optional
        The cluster to join, as for `ray.init`, unless this process has joined one already.
    timeout : float
        The seconds of silence after which a shard counts as missing.

    Examples
    --------
    >>> with ShardedStore(shards=2) as store:  # doctest: +SKIP
    ...     ids = store.add_many([[0, 0], [3, 4], [6, 8]])
    ...     store.search([3, 3], k=2).ids
    array([1, 0])
    """

    def __init__(
        self,
        metric: Any = "euclidean",
        recall: float = 1.0,
        index: str = "auto",
        *,
        shards: int,
        folder: archive.FilePath | None = None,
        address: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        super().__init__(metric, recall, index)
        self.shards = Shards(shards, folder, address, timeout)

    def __repr__(self) -> str:
        return f"<ShardedStore of {len(self):,} points on {len(self.shards)} shards, metric={self.metric!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the shards and delete their files."""
        self.shards.close()

    @classmethod
    def load(cls, path: archive.FilePath, metric: Any = None, **sharding: Any) -> Self:
        """Spread the file of any store over new shards, with the keyword arguments of the constructor."""
        store = cls(**sharding)
        store._restore(archive.read(path, "store", store.shards.allocate), metric)
        return store

    @classmethod
    def from_state(cls, state: archive.State, metric: Any = None, **sharding: Any) -> Self:
        store = cls(**sharding)
        store._restore(state, metric)
        return store

    def new_gallery(self, transform: Transform, examples: Examples, recall: float) -> ShardedGallery:
        """What `Recognizer(store=...)` keeps its points in. They share the shards, not the store's ids."""
        return ShardedGallery(self.shards, transform, examples, recall)

    def _new_index(self, embedding: Embedding) -> ShardedIndex:
        return ShardedIndex(self.shards, embedding.out_width, self._space.distance, self.recall, self._kind)

    def _restored_index(self, state: archive.State) -> ShardedIndex:
        return ShardedIndex.from_state(self.shards, self._with_points(state))
