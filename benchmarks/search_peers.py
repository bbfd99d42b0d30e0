"""The approximate indexes that the store is compared with, built once and kept in a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from search_setup import K


class Peer(NamedTuple):
    search: Callable  # (queries, effort) -> ids
    add: Callable | None  # (id, x)
    remove: Callable | None  # (id)


def hnswlib(X: np.ndarray, path: Path) -> Peer:
    import hnswlib

    graph = hnswlib.Index("l2", X.shape[1])
    if path.exists():
        graph.load_index(str(path), len(X) + 1, allow_replace_deleted=True)
    else:
        graph.init_index(len(X) + 1, M=16, ef_construction=100, allow_replace_deleted=True)
        graph.add_items(X, num_threads=1)
        graph.save_index(str(path))
    graph.set_num_threads(1)
    return Peer(
        lambda Q, effort: graph.set_ef(effort) or graph.knn_query(Q, K)[0],
        lambda id, x: graph.add_items(x[None], [id], replace_deleted=True),
        graph.mark_deleted,
    )


def _ivf(X: np.ndarray, folder: Path, lists_per_root: int):
    import faiss

    path = folder / f"faiss-ivf-{lists_per_root}"
    if not path.exists():
        ivf = faiss.index_factory(X.shape[1], f"IVF{round(lists_per_root * len(X) ** 0.5)},SQ8")
        ivf.cp.niter, ivf.cp.min_points_per_centroid, ivf.cp.max_points_per_centroid = 8, 1, 40
        ivf.train(X)
        ivf.set_direct_map_type(faiss.DirectMap.Hashtable)
        ivf.add_with_ids(X, np.arange(len(X)))
        faiss.write_index(ivf, str(path))
    return faiss.read_index(str(path))


def faiss_ivf(X: np.ndarray, path: Path, lists_per_root: int) -> Peer:
    import faiss

    ivf = _ivf(X, path.parent, lists_per_root)

    def search(Q, effort):
        ivf.nprobe = effort
        return ivf.search(Q, K)[1]

    def remove(id):
        ids = np.array([id])
        ivf.remove_ids(faiss.IDSelectorArray(1, faiss.swig_ptr(ids)))

    return Peer(search, lambda id, x: ivf.add_with_ids(x[None], np.array([id])), remove)


def rabitq_ivf(X: np.ndarray, path: Path, lists_per_root: int) -> Peer:
    import rabitqlib

    ivf = _ivf(X, path.parent, lists_per_root)
    if path.exists():
        codes = rabitqlib.IvfIndex.load(path)
    else:
        codes = rabitqlib.IvfIndex(X.shape[1], ivf.nlist, nbits=32, seed=0)
        codes.set_centroids(ivf.quantizer.reconstruct_n(0, ivf.nlist))
        codes.add(X, num_threads=1)
        codes.save(path)
    for cell in range(ivf.nlist):
        codes.reserve_cluster(cell, ivf.invlists.list_size(cell) + 64)
    return Peer(
        lambda Q, effort: codes.search(Q, K, effort, num_threads=1)[0],
        lambda id, x: codes.add(x[None], num_threads=1),
        lambda id: codes.remove([id]),
    )


def usearch(X: np.ndarray, path: Path) -> Peer:
    from usearch.index import Index

    graph = Index(ndim=X.shape[1], metric="l2sq", connectivity=16, expansion_add=100)
    if path.exists():
        graph.load(path)
    else:
        graph.add(np.arange(len(X)), X, threads=1)
        graph.save(path)

    def search(Q, effort):
        graph.expansion_search = effort
        return graph.search(Q, K, threads=1).keys.reshape(len(Q), -1)

    return Peer(search, lambda id, x: graph.add(id, x, threads=1), graph.remove)


def scann(X: np.ndarray, path: Path) -> Peer:
    """Its updates are batched and rebalanced by the caller, so only its searches are timed."""
    from scann import scann_ops_pybind

    if not path.exists():
        builder = scann_ops_pybind.builder(X, K, "squared_l2")
        builder.tree(round(2 * len(X) ** 0.5), 20, training_sample_size=50_000, quantize_centroids=True)
        searcher = builder.score_ah(2).reorder(100).build()
        path.mkdir()
        searcher.serialize(str(path))
    searcher = scann_ops_pybind.load_searcher(str(path))

    def search(Q, effort):
        options = {"leaves_to_search": effort, "pre_reorder_num_neighbors": 30 + effort}
        return (
            searcher.search(Q[0], **options)[0][None]
            if len(Q) == 1
            else searcher.search_batched(Q, **options)[0]
        )

    return Peer(search, None, None)


def symphony(X: np.ndarray, path: Path) -> Peer:
    """The frozen SymphonyQG graph."""
    import rabitqlib

    if not path.exists():
        graph = rabitqlib.SymqgIndex(X.shape[1], seed=0)
        graph.add(X, num_threads=1)
        graph.save(path)
    graph = rabitqlib.SymqgIndex.load(path)
    return Peer(lambda Q, effort: graph.search(Q, K, max(effort, K), num_threads=1)[0], None, None)


PEERS = {
    "hnswlib": hnswlib,
    "faiss-ivf-2": lambda X, path: faiss_ivf(X, path, 2),
    "faiss-ivf-5": lambda X, path: faiss_ivf(X, path, 5),
    "rabitq-ivf-2": lambda X, path: rabitq_ivf(X, path, 2),
    "rabitq-ivf-5": lambda X, path: rabitq_ivf(X, path, 5),
    "usearch": usearch,
    "scann": scann,
    "symphonyqg": symphony,
}
