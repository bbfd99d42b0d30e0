"""Exact search, adds and removals beside faiss's flat index, on one core; also memory and the longest stall.

For the AVX2 path, set NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+bmi,+popcnt and hold faiss to
AVX2 with FAISS_SIMD_LEVEL=AVX2 FAISS_OPT_LEVEL=avx2 OPENBLAS_CORETYPE=Haswell.
"""

from search_setup import K, race, read, resident_bytes, set_parser, time_each

# isort: split
import faiss
import numpy as np

from openknn import Store
from openknn.search.processor import PATH


def search_by_blas(flat: faiss.Index, Q: np.ndarray) -> None:
    """faiss keeps its faster batch route for very large batches unless it is told otherwise."""
    usual, faiss.cvar.distance_compute_blas_threshold = faiss.cvar.distance_compute_blas_threshold, 0
    flat.search(Q, K)
    faiss.cvar.distance_compute_blas_threshold = usual


def searches(name: str, X: np.ndarray) -> tuple[float, float]:
    Q, X = X[:500], X[500:]
    store, flat = Store(), faiss.IndexFlatL2(X.shape[1])
    store.add_many(X)
    flat.add(X)
    few = Q[: 100 if X.size > 1e6 else 500]
    np.testing.assert_allclose(
        store.search(Q[0], K).distances ** 2, flat.search(Q[:1], K)[0][0], rtol=1e-3, atol=1e-6
    )
    one, their_one, many, *their_many = race(
        lambda: [store.search(q, K) for q in few],
        lambda: [flat.search(q[None], K) for q in few],
        lambda: store.search_many(Q, K),
        lambda: flat.search(Q, K),
        lambda: search_by_blas(flat, Q),
    )
    single, batch = their_one / one, min(their_many) / many
    print(
        f"{name:12} {X.shape!s:14} one query {one / len(few):6.1f} us, {single:.1f}x"
        f"  in a batch {many / len(Q):6.1f} us, {batch:.1f}x"
    )
    return single, batch


def changes(size: int, width: int) -> None:
    rng = np.random.default_rng(0)
    X, ids = rng.random((size, width), "f4"), np.arange(size)[:, None]
    Store().add_many(X[:1000])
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
        f"  longest {longest:.1f} ms  memory {memory:.2f}x the data (allowed: {1.3 + 8 / width:.2f}x)"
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
