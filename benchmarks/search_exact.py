"""Exact search, adds and removals beside faiss, on one core; also memory and the longest stall.

A search is set against the quickest of faiss's exact routes: its flat index, that index through BLAS, and
its index that stops early along principal axes, which is timed without its training.

For the AVX2 path, set NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+bmi,+popcnt and hold faiss to
AVX2 with FAISS_SIMD_LEVEL=AVX2 FAISS_OPT_LEVEL=avx2 OPENBLAS_CORETYPE=Haswell.
"""

from search_setup import K, race, read, resident_bytes, set_parser, time_each

# isort: split
from collections.abc import Iterator

import faiss
import numpy as np

from openknn import Store
from openknn.search.processor import PATH


def search_by_blas(flat: faiss.Index, Q: np.ndarray) -> None:
    """faiss keeps its faster batch route for very large batches unless it is told otherwise."""
    usual, faiss.cvar.distance_compute_blas_threshold = faiss.cvar.distance_compute_blas_threshold, 0
    flat.search(Q, K)
    faiss.cvar.distance_compute_blas_threshold = usual


def pruning_index(X: np.ndarray) -> faiss.Index:
    width = X.shape[1]
    levels = max(8, width // 48) if width >= 64 else 2
    index = faiss.IndexPreTransform(
        faiss.PCAMatrix(width, width), faiss.IndexFlatL2Panorama(width, levels, 512)
    )
    index.train(X[:10_000])
    index.add(X)
    return index


def made_up_sets() -> Iterator[tuple[str, np.ndarray]]:
    """The first 500 rows of each are its queries."""
    rng = np.random.default_rng(0)
    yield "no axes", rng.standard_normal((30_000, 128), "f4")
    clusters = (100 * rng.normal(size=(10, 64))[rng.integers(10, size=30_000)]).astype("f4")
    X = clusters + rng.standard_normal(clusters.shape, "f4")
    yield "ten clusters", X
    yield "and strangers", np.concatenate([100 * rng.standard_normal((500, 64), "f4"), X[500:]])


def searches(name: str, X: np.ndarray) -> tuple[float, float]:
    Q, X = X[:500], X[500:]
    store, flat, pruning = Store(), faiss.IndexFlatL2(X.shape[1]), pruning_index(X)
    store.add_many(X)
    flat.add(X)
    few = Q[: 100 if X.size > 1e6 else 500]
    np.testing.assert_allclose(
        store.search(Q[0], K).distances ** 2, flat.search(Q[:1], K)[0][0], rtol=1e-3, atol=1e-6
    )
    one, their_flat, their_pruning, many, *their_many = race(
        lambda: [store.search(q, K) for q in few],
        lambda: [flat.search(q[None], K) for q in few],
        lambda: [pruning.search(q[None], K) for q in few],
        lambda: store.search_many(Q, K),
        lambda: flat.search(Q, K),
        lambda: search_by_blas(flat, Q),
        lambda: pruning.search(Q, K),
    )
    single, batch = min(their_flat, their_pruning) / one, min(their_many) / many
    print(
        f"{name:13} {X.shape!s:14} one query {one / len(few):6.1f} us, {single:.1f}x"
        f" ({their_flat / one:.1f}x the flat index)  in a batch {many / len(Q):6.1f} us, {batch:.1f}x"
    )
    return single, batch


def changes(size: int, width: int) -> None:
    """On points whose axes fall off in length, so that wide stores fit axes as they grow."""
    rng = np.random.default_rng(0)
    X, ids = rng.standard_normal((size, width), "f4"), np.arange(size)[:, None]
    X /= np.sqrt(np.arange(1, width + 1, dtype="f4")) ** 1.5
    Store().add_many(X[:20_000])  # loads the kernels, which are not the store's
    before, loaded = resident_bytes(), Store()
    loaded.add_many(X)
    memory = (resident_bytes() - before) / X.nbytes
    del loaded

    def fill_and_empty() -> list[float]:
        store, flat = Store(), faiss.IndexIDMap(faiss.IndexFlatL2(width))
        adds = time_each(lambda i: store.add(X[i]), range(size))
        removals = time_each(store.remove, rng.permutation(size).tolist())
        theirs = time_each(lambda i: flat.add_with_ids(X[i : i + 1], ids[i]), range(size))
        return [adds.mean(), removals.mean(), theirs.mean(), max(adds.max(), removals.max()) / 1e3]

    add, remove, their_add, longest = np.min([fill_and_empty() for _ in range(2)], axis=0)
    print(
        f"{size:9,} x {width:3}  add {add:.1f} us, remove {remove:.1f} us, faiss's add {their_add:.1f} us"
        f"  longest {longest:.1f} ms  memory {memory:.2f}x the data"
    )


if __name__ == "__main__":
    parser = set_parser(__doc__, "lfw_facenet letter clinc150 mnist sift")
    parser.add_argument("--changes", action="store_true", help="time adds and removals in place of searches")
    arguments = parser.parse_args()
    print("SIMD path:", PATH)
    if arguments.changes:
        for shape in (10_000, 16), (10_000, 128), (1_000_000, 16), (1_000_000, 128), (100_000, 784):
            changes(*shape)
    else:
        ratios = [searches(name, read(arguments.data, name)) for name in arguments.sets]
        print("geometric mean: one query {:.1f}x, batch {:.1f}x".format(*np.exp(np.log(ratios).mean(axis=0))))
        for made_up in made_up_sets():
            searches(*made_up)
