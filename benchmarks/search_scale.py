"""Approximate search at ten million points, and under drift, on made-up 128-wide embeddings.

size    memory, load time, query time, the longest add and the gain from a second thread
faiss   the time that faiss takes to train and fill an IVF index of the same points
drift   recall and speed after every point has been replaced ten times, against a fresh store
"""

import argparse
import os
from time import perf_counter, process_time

from search_setup import CORES, K, race, resident_bytes, time_each

# isort: split
import numpy as np

from openknn import Store

WIDTH, LATENT, TOPICS, RECALL = 128, 20, 100, 0.95


def draw(count: int, seed: int, start: float = 0, stop: float = 0) -> np.ndarray:
    """Overlapping topics on a curved surface. From time `start` to `stop`, each topic circles its own way."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    homes, headings = world.standard_normal((2, TOPICS, LATENT), "f4")
    waves = world.standard_normal((LATENT, WIDTH), "f4") / np.float32(2 * LATENT**0.5)
    X, times = np.empty((count, WIDTH), "f4"), np.linspace(start, stop, count, dtype="f4")[:, None]
    for rows in np.array_split(np.arange(count), 1 + count // 20_000):
        topics = rng.integers(TOPICS, size=len(rows))
        latent = (
            homes[topics] * np.cos(times[rows])
            + headings[topics] * np.sin(times[rows])
            + rng.standard_normal((len(rows), LATENT), "f4")
        )
        X[rows] = np.sin(latent @ waves + np.arange(WIDTH, dtype="f4"))
    return X


def recall_and_time(store: Store, Q: np.ndarray) -> str:
    kth = store.search_many(Q, 101).distances[:, K - 1 : K]  # a search for over 100 is exact
    recall = np.mean(store.search_many(Q, K).distances <= kth)
    query = race(lambda: [store.search(q, K) for q in Q])[0] / len(Q)
    return f"recall {recall:.3f}  query {query:.1f} us  {store.stats.cells:,} cells"


def size(count: int) -> None:
    X, Q = draw(count, seed=0), draw(2000, seed=1)
    Store(recall=RECALL).add_many(X[:40_000])  # compiles
    before, start, store = resident_bytes(), process_time(), Store(recall=RECALL)
    store.add_many(X)
    print(
        f"load {process_time() - start:.1f} s  memory {(resident_bytes() - before) / X.nbytes:.2f}x the data"
    )
    print(recall_and_time(store, Q), flush=True)

    batch = draw(10_000, seed=2)
    one = race(lambda: store.search_many(batch, K))[0]
    os.sched_setaffinity(0, CORES[:2])
    two = race(lambda: store.search_many(batch, K))[0]
    os.sched_setaffinity(0, CORES[:1])
    print(f"batch {one / len(batch):.1f} us a query, {one / two:.2f}x with two threads")
    adds = time_each(store.add, draw(50_000, seed=3))
    print(f"add {adds.mean():.1f} us, the longest {adds.max() / 1e3:.0f} ms")


def faiss_load(count: int) -> None:
    import faiss

    X, lists = draw(count, seed=0), round(count**0.5)  # the fewest lists that are commonly advised
    start, ivf = process_time(), faiss.index_factory(WIDTH, f"IVF{lists},Flat")
    ivf.cp.niter, ivf.cp.min_points_per_centroid, ivf.cp.max_points_per_centroid = 8, 1, 40
    ivf.train(X)
    ivf.add(X)
    print(f"faiss IVF{lists}: load {process_time() - start:.1f} s")


def drift(count: int) -> None:
    """In the time that replaces the store once, a topic moves about as far as it is wide."""
    store, X = Store(recall=RECALL), draw(count, 0, 0, 1)
    store.add_many(X)
    for turn in range(1, 11):
        X, start = draw(count, turn, turn, turn + 1), perf_counter()
        for x in X:
            store.remove(store.add(x) - count)
    print(f"add and remove {(perf_counter() - start) / count * 1e6:.1f} us")
    fresh, Q = Store(recall=RECALL), draw(2000, 11, 10, 11)
    fresh.add_many(X)
    print("drifted", recall_and_time(store, Q))
    print("fresh  ", recall_and_time(fresh, Q))


if __name__ == "__main__":
    tasks = {"size": size, "faiss": faiss_load, "drift": drift}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("points", type=int)
    arguments = parser.parse_args()
    tasks[arguments.task](arguments.points)
