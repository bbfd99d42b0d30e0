"""The k-d tree beside pykdtree and scipy's cKDTree, on one core.

The store is measured after a fifth of its points have been replaced one by one, which the peers cannot do.
"""

import argparse

from search_setup import K, race, time_each

# isort: split
import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree

from openknn import Store


def draw(shape: str, count: int, width: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    if shape == "uniform":
        return rng.random((count, width), "f4")
    centres, spreads, which = (
        rng.random((200, width)),
        rng.lognormal(-4, 1, (200, 1)),
        rng.integers(200, size=count),
    )
    return (centres[which] + spreads[which] * rng.normal(size=(count, width))).astype("f4")


def compare(shape: str, size: int, width: int) -> None:
    n_queries, replaced = 20_000 if width < 6 else 2_000, size // 5
    Q, X = np.split(draw(shape, n_queries + size + replaced, width), [n_queries])
    store = Store()
    store.add_many(X[:size])
    change = time_each(lambda x: store.remove(store.add(x) - size), X[size:]).mean()
    first, second = KDTree(X[replaced:]), cKDTree(X[replaced:])
    np.testing.assert_allclose(
        store.search_many(Q[:500], K).distances, second.query(Q[:500], K)[0], rtol=1e-5
    )

    few = list(Q[:2000])
    batch = race(
        lambda: store.search_many(Q, K), lambda: first.query(Q, K), lambda: second.query(Q, K)
    ) / len(Q)
    single = race(
        lambda: [store.search(q, K) for q in few],
        lambda: [first.query(q[None], K) for q in few],
        lambda: [second.query(q, K) for q in few],
    ) / len(few)
    figures = (
        f"{name} {us[0]:.1f} us, {us[1:].min() / us[0]:.1f}x (peers {us[1]:.1f}, {us[2]:.1f})"
        for name, us in (("batch", batch), ("single", single))
    )
    print(f"{shape:9} {width}-d", *figures, f"add and remove {change:.1f} us", sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--shape", choices=["uniform", "clustered", "sorted"], default="uniform")
    arguments = parser.parse_args()
    if arguments.shape == "sorted":
        adds = time_each(Store().add, np.sort(draw("uniform", arguments.points, 2), axis=0))[5000:]
        print(f"sorted inserts: {adds.mean():.1f} us each, the longest {adds.max() / 1e3:.0f} ms")
    else:
        for width in 2, 3, 8:
            compare(arguments.shape, arguments.points, width)
