"""Sharded against single-process: the same answers, their speed, and the driver's memory.

    .ci/ray python benchmarks/ray_sharding.py --data DIR same speed memory scoring

DIR holds clinc150.npz (X_train, y_train, X_test, X_ood) and sift.npz (X). `speed` needs two cores.
"""

import argparse
import os
import runpy
import tempfile
import threading
from pathlib import Path
from time import perf_counter

import numpy as np
import ray
from search_setup import CORES, race, read

from openknn import Recognizer, Store
from openknn.ray import ShardedStore


def share_equal(one, other):
    return np.mean([a == b for a, b in zip(one, other, strict=True)])


def same(data):
    z = np.load(data / "clinc150.npz")
    Q = np.vstack([z["X_test"], z["X_ood"]])
    with ShardedStore(shards=2) as store:
        models = Recognizer(), Recognizer(store=store)
        for step, call in {
            "learned": lambda model: model.learn_many(z["X_train"], z["y_train"]),
            "observed": lambda model: model.observe_many(Q),
            "pruned": lambda model: model.prune(0.25),
        }.items():
            verdicts = [(call(model), model.recognize_many(Q))[1] for model in models]
            print(
                f"clinc150 {step}: {share_equal(*verdicts):.2%} of {len(Q):,} verdicts equal in every field"
            )
        print(f"clinc150 groups equal: {models[0].groups() == models[1].groups()}")

    Q, X = np.split(read(data, "sift"), [10_000])
    with ShardedStore(shards=2) as sharded:
        local, spread = ((store.add_many(X), store.search_many(Q))[1] for store in (Store(), sharded))
    equal = ((local.ids == spread.ids) & (local.distances == spread.distances)).all(axis=1)
    print(f"sift: {equal.mean():.2%} of {len(Q):,} queries have equal ids and distances")


def speed(data):
    """One core for the single process; one for each shard, which the driver shares with them."""
    Q, X = np.split(read(data, "sift"), [5_000])
    with ShardedStore(shards=2) as sharded, ShardedStore(shards=2) as blank:
        for actor, core in zip(sharded.shards.actors + blank.shards.actors, CORES[:2] * 2, strict=True):
            ray.get(actor.__ray_call__.remote(lambda _, core=core: os.sched_setaffinity(0, [core])))
        stores, models = (Store(), sharded), (Recognizer(), Recognizer(store=blank))
        labels = (X @ X[:100].T).argmax(1)
        print("microseconds a row            one core  two shards  ratio")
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
    print(f"{name:28} {local:9.1f} {spread:11.1f} {local / spread:6.2f}", flush=True)


def own_megabytes():
    """Resident memory that no file backs."""
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024


def memory(data):
    """What the driver needs beyond its start, at the peak of each step and after it."""
    rng, done, peak = np.random.default_rng(0), threading.Event(), [0.0]
    centres, labels = rng.normal(size=(100, 256)).astype("f4"), np.arange(10_000) % 100

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], own_megabytes())

    def learn(model, batches):
        for _ in range(batches):
            model.learn_many(centres[labels] + rng.standard_normal((len(labels), 256), "f4"), labels)

    with ShardedStore(shards=2) as store, tempfile.TemporaryDirectory() as folder:
        learn(Recognizer(store=store), 1)
        model, start = Recognizer(store=store), own_megabytes()
        threading.Thread(target=watch, daemon=True).start()
        print("500,000 x 256 values are 488 MB, and one process holds them more than twice")
        for step, call in {
            "learn": lambda: learn(model, 50),
            "save": lambda: model.save(f"{folder}/model"),
            "load": lambda: Recognizer.load(f"{folder}/model", store=store),
        }.items():
            peak[0] = 0
            call()
            print(f"{step}: peak {peak[0] - start:.0f} MB, then {own_megabytes() - start:.0f} MB", flush=True)
        done.set()


def scoring(data, rows=1_000_000):
    import pyarrow as pa
    import pyarrow.parquet as pq

    z, model = np.load(data / "clinc150.npz"), Recognizer()
    model.learn_many(z["X_train"], z["y_train"])
    Q = np.vstack([z["X_test"], z["X_ood"]]).astype("f4")
    vectors = pa.FixedSizeListArray.from_arrays(Q.ravel(), Q.shape[1])
    table = pa.table({"row": np.arange(len(Q)), "vector": vectors})
    with tempfile.TemporaryDirectory() as name:
        model_file, source, target = (f"{name}/{part}" for part in ("model", "rows.parquet", "verdicts"))
        model.save(model_file)
        with pq.ParquetWriter(source, table.schema, use_dictionary=False) as writer:
            for _ in range(rows // len(Q) + 1):
                writer.write_table(table)
        start = perf_counter()
        example = Path(__file__).parent.parent / "examples/score_parquet_with_ray.py"
        runpy.run_path(str(example))["score"](model_file, source, target)
        seconds, scored = perf_counter() - start, pq.read_table(target).to_pydict()
        size = Path(source).stat().st_size
    equal = share_equal(scored["label"], model.recognize_many(Q).label[scored["row"]])
    print(
        f"{len(scored['row']):,} rows, {size / 1e9:.1f} GB, in {seconds:.0f} s; {equal:.2%} of labels equal"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (same, speed, memory, scoring)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    if not os.environ.get("OPENKNN_TEST_RAY"):
        parser.error("run this through .ci/ray, which keeps Ray off the network")
    os.sched_setaffinity(0, CORES)
    ray.init(include_dashboard=False)
    for part in arguments.parts:
        parts[part](arguments.data)
