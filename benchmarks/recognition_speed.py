"""Recognise each row and then learn it, all upkeep counted, beside faiss's flat index with a bare vote.

For the slowest call, the set is repeated with noise and learned one row at a time.
"""

from search_setup import race, set_parser, time_each

# isort: split
from collections import Counter

import faiss
import numpy as np
from report import figures, heading, row

from openknn import Recognizer

STREAM, LONG_STREAM = 15_000, 100_000


def stream(X: np.ndarray, y: list) -> tuple[float, ...]:
    """Our rows a second, their ratio to the peer's, our accuracy and the peer's."""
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
    return 1e6 * len(X) / our_time, peer_time / our_time, right["ours"] / len(X), right["peer"] / len(X)


def slowest_learn(X: np.ndarray, y: list) -> float:
    """In milliseconds."""
    rows, rng = np.arange(LONG_STREAM) % len(X), np.random.default_rng(0)
    X = X[rows] + 0.3 * X.std(axis=0) * rng.standard_normal((len(rows), X.shape[1]), "f4")
    for _ in range(2):  # the first run loads the kernels
        model = Recognizer()
        times = time_each(lambda i, model=model: model.learn(X[i], y[rows[i]]), range(len(rows)))
    return times.max() / 1e3


if __name__ == "__main__":
    arguments, ratios = set_parser(__doc__, "letter keystroke clinc150 mnist").parse_args(), []
    heading("Set", "Rows a second", "Against the peer", "Accuracy", "The peer's", "Slowest `learn`")
    for name in arguments.sets:
        arrays = np.load(arguments.data / f"{name}.npz")
        order = np.random.default_rng(0).permutation(len(arrays["y_train"]))
        X, y = arrays["X_train"][order].astype("f4"), arrays["y_train"][order].tolist()
        rate, ratio, *accuracies = stream(X[:STREAM], y[:STREAM])
        stall = f"{slowest_learn(X, y):.0f} ms"
        row(name, f"{round(rate, -2):,.0f}", f"{ratio:.1f}x", *figures(accuracies, ".3f"), stall)
        ratios.append(ratio)
    print(f"geometric mean: {np.exp(np.log(ratios).mean()):.1f}x")
