"""Recognise each row and then learn it, all upkeep counted, beside faiss's flat index with a bare vote.

With --stall N, learn N rows one at a time instead (the set is repeated with noise) and show the slowest call.
"""

from search_setup import race, set_parser, time_each

# isort: split
from collections import Counter

import faiss
import numpy as np

from openknn import Recognizer


def stream(name: str, X: np.ndarray, y: list) -> float:
    right = {}

    def ours() -> None:
        model, right["ours"] = Recognizer(), 0
        for x, label in zip(X, y, strict=True):
            right["ours"] += model.recognize(x).candidate == label
            model.learn(x, label)

    def peer() -> None:
        flat, right["peer"] = faiss.IndexFlatL2(X.shape[1]), 0
        for x, label in zip(X, y, strict=True):
            votes = Counter(y[i] for i in flat.search(x[None], 5)[1][0].tolist() if i >= 0)
            right["peer"] += bool(votes) and votes.most_common(1)[0][0] == label
            flat.add(x[None])

    our_time, peer_time = race(ours, peer, rounds=2)
    print(
        f"{name:12} {1e6 * len(X) / our_time:,.0f} rows/s, {peer_time / our_time:.1f}x"
        f"  accuracy {right['ours'] / len(X):.3f} against {right['peer'] / len(X):.3f}"
    )
    return peer_time / our_time


def stall(name: str, X: np.ndarray, y: list, count: int) -> None:
    rows = np.arange(count) % len(X)
    X = X[rows] + 0.3 * X.std(axis=0) * np.random.default_rng(0).standard_normal((count, X.shape[1]), "f4")
    for _ in range(2):  # the first run loads the kernels
        model = Recognizer()
        times = time_each(lambda i, model=model: model.learn(X[i], y[rows[i]]), range(count))
    print(f"{name:12} mean {times.mean():.1f} us, slowest {times.max() / 1e3:.0f} ms at {times.argmax():,}")


if __name__ == "__main__":
    parser = set_parser(__doc__, "letter keystroke clinc150 mnist")
    parser.add_argument("--stall", type=int)
    arguments, ratios = parser.parse_args(), []
    for name in arguments.sets:
        arrays = np.load(arguments.data / f"{name}.npz")
        order = np.random.default_rng(0).permutation(len(arrays["y_train"]))[: arguments.stall or 15_000]
        X, y = arrays["X_train"][order].astype("f4"), arrays["y_train"][order].tolist()
        if arguments.stall:
            stall(name, X, y, arguments.stall)
        else:
            ratios.append(stream(name, X, y))
    if ratios:
        print(f"geometric mean {np.exp(np.log(ratios).mean()):.1f}x")
