"""Approximate search beside its peers, on one core: a query, a batch, and a step of a sliding window.

A step searches, removes the oldest point and adds a new one. Each peer gets the least effort that reaches
the recall on these very queries; the store is only told the recall. Building the peers takes minutes,
so they and their efforts are kept in --cache.
"""

import json
from itertools import cycle
from pathlib import Path

from search_setup import K, race, read, set_parser

# isort: split
import numpy as np
from search_peers import PEERS, Peer

from openknn import Store

QUERIES, STEPS = 1000, 3000


class Window:
    """The first rows of a set are queries, the last arrive in the steps, and the rest are stored."""

    def __init__(self, X: np.ndarray) -> None:
        self.Q, self.X = X[:QUERIES], X[QUERIES:]
        self.stored = self.X[:-STEPS]
        exact = Store()
        exact.add_many(self.stored)
        self._kth = exact.search_many(self.Q, K).distances[:, -1:] * (1 + 1e-5)

    def recall(self, ids: np.ndarray) -> float:
        ids = ids.astype(np.int64)
        valid = (ids >= 0) & (ids < len(self.stored))
        distances = np.linalg.norm(self.X[ids * valid] - self.Q[:, None], axis=2)
        return float(np.mean(valid & (distances <= self._kth)))

    def report(self, name: str, search, search_many, add, remove) -> None:
        def slide():
            for q, id in zip(cycle(self.Q), range(len(self.stored), len(self.X))):
                search(q)
                remove(id - len(self.stored))
                add(id, self.X[id])

        recall = self.recall(search_many(self.Q))
        query, batch = race(lambda: [search(q) for q in self.Q], lambda: search_many(self.Q)) / QUERIES
        # One mean over all steps: the best of several rounds could miss upkeep that comes now and then.
        step = f"{race(slide, rounds=1)[0] / STEPS:5.0f} us" if add else "    -"
        print(
            f"{name:14} recall {recall:.3f}  query {query:4.0f} us  batch {batch:4.0f} us  step {step}",
            flush=True,
        )


def least_effort(window: Window, peer: Peer, recall: float, path: Path) -> int | None:
    if not path.exists():
        efforts = sorted({round(2 * 1.1**i) for i in range(70)})
        enough = (effort for effort in efforts if window.recall(peer.search(window.Q, effort)) >= recall)
        path.write_text(json.dumps(next(enough, None)))
    return json.loads(path.read_text())


def report_peer(window: Window, name: str, recall: float, folder: Path) -> None:
    peer = PEERS[name](window.stored, folder / name)
    effort = least_effort(window, peer, recall, folder / f"{name}-{recall}.json")
    if effort is None:
        print(f"{name:14} does not reach this recall")
        return
    window.report(name, lambda q: peer.search(q[None], effort), lambda Q: peer.search(Q, effort), *peer[1:])


def report_store(window: Window, recall: float, index: str) -> None:
    store = Store(recall=recall, index=index)
    store.add_many(window.stored)
    window.report(
        f"openknn {index}",
        lambda q: store.search(q, K),
        lambda Q: store.search_many(Q, K).ids,
        lambda id, x: store.add(x),
        store.remove,
    )


if __name__ == "__main__":
    parser = set_parser(__doc__, "sift")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--recall", type=float, default=0.95)
    parser.add_argument("--only", nargs="+", default=["auto", *PEERS], choices=["auto", "lsh", *PEERS])
    arguments = parser.parse_args()
    for stem in arguments.sets:
        window, folder = Window(read(arguments.data, stem)), arguments.cache / stem
        folder.mkdir(parents=True, exist_ok=True)
        print(stem, window.stored.shape)
        for name in arguments.only:
            if name in PEERS:
                report_peer(window, name, arguments.recall, folder)
            else:
                report_store(window, arguments.recall, name)
