"""Two shards beside a single process.

    .ci/ray python benchmarks/ray_sharding.py --data DIR

DIR holds sift.npz. It needs two cores.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import ray
from report import figures, heading, row
from search_setup import CORES, race, read

from openknn import Recognizer, Store
from openknn.ray import ShardedStore


def speed(data):
    """One core for the single process; one for each shard, which the driver shares with them."""
    Q, X = np.split(read(data, "sift"), [5_000])
    with ShardedStore(shards=2) as sharded, ShardedStore(shards=2) as blank:
        for actor, core in zip(sharded.shards.actors + blank.shards.actors, CORES[:2] * 2, strict=True):
            ray.get(actor.__ray_call__.remote(lambda _, core=core: os.sched_setaffinity(0, [core])))
        stores, models = (Store(), sharded), (Recognizer(), Recognizer(store=blank))
        labels = (X @ X[:100].T).argmax(1)
        heading("Call", "One core", "Two shards", "Speed-up")
        compare("add_many", len(X), stores, lambda store: store.add_many(X), rounds=1)
        for rows in 5_000, 100:
            compare(f"search_many, {rows:,} rows", rows, stores, lambda s, n=rows: s.search_many(Q[:n]))
        compare("search", 100, stores, lambda store: [store.search(q) for q in Q[:100]])
        compare("add", 50, stores, lambda store: [store.add(q) for q in Q[:50]])
        for model in models:
            model.learn_many(X, labels)
        compare("recognize_many, 5,000 rows", len(Q), models, lambda model: model.recognize_many(Q))
        compare("recognize", 100, models, lambda model: [model.recognize(q) for q in Q[:100]])
        compare("learn", 50, models, lambda model: [model.learn(q, 0) for q in Q[:50]])


def compare(name, rows, pair, call, rounds=3):
    def on(cores, subject):
        os.sched_setaffinity(0, cores)
        call(subject)

    local, spread = race(lambda: on(CORES[:1], pair[0]), lambda: on(CORES[:2], pair[1]), rounds=rounds) / rows
    row(name, *(f"{float(each):,g}" for each in figures([local, spread], ".3g")), f"{local / spread:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    if not os.environ.get("OPENKNN_TEST_RAY"):
        parser.error("run this through .ci/ray, which keeps Ray off the network")
    os.sched_setaffinity(0, CORES)
    ray.init(include_dashboard=False)
    speed(arguments.data)
