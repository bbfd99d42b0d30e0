"""The memory that a model takes, and what a second thread gains.

    python benchmarks/footprint.py memory [--points N --width W ...]
    python benchmarks/footprint.py threads [--points N --width W]

Memory is the growth of a fresh process's resident size, over the size of the vectors as float32. The
caller's arrays are there, and the kernels loaded, before it is first read. It needs Linux.
"""

import argparse
import gc
import multiprocessing
import os
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
from report import figures, heading, row

from openknn import Recognizer, Store
from openknn.search.buffer import return_freed_memory

FEW = 4_000  # points of a first model, which loads the kernels of every layout
# Points, width, type, examples a class, and the metric. A Store has no classes.
CASES = [
    (20_000, 384, "float32", 200, None),
    (100_000, 384, "float32", 200, None),
    (100_000, 384, "float32", 200, "cosine"),
    (100_000, 384, "float32", 5, None),
    (100_000, 384, "float16", 200, None),
    (100_000, 384, "uint8", 200, None),
    (200_000, 128, "float32", 1, None),
    (500_000, 128, "float32", 200, None),
    (500_000, 128, "float64", 200, None),
    (200_000, 128, "float32", None, "euclidean"),
    (200_000, 128, "float16", None, "cosine"),
    (200_000, 128, "uint8", None, "euclidean"),
]


def draw(count, width, dtype, each):
    """Classes whose points vary most along a few directions, as embeddings do, and their labels."""
    rng, labels = np.random.default_rng(0), np.arange(count) % max(count // each, 1)
    centres = rng.standard_normal((labels.max() + 1, width), np.float32)
    axes = rng.standard_normal((16, width), np.float32)
    X = np.empty((count, width), dtype)
    for start in range(0, count, 32):  # in pieces, so that no freed memory is left for the model to reuse
        own = labels[start : start + 32]
        rows = centres[own] + rng.normal(size=(len(own), width)) + rng.normal(size=(len(own), 16)) @ axes
        X[start : start + 32] = (8 * rows + 128).clip(0, 255) if dtype == "uint8" else rows
    return X, labels


def built(X, labels, metric):
    if labels is None:
        model = Store(metric)
        model.add_many(X)
    else:
        model = Recognizer(metric=metric)
        model.learn_many(X, labels)
    return model


def ask(model, X):
    (model.search if isinstance(model, Store) else model.recognize)(X[0])


def resident(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024 * int(line.split()[1])


def measure(count, width, dtype, each, metric, path, loads):
    """At rest and at the peak. The model is saved to `path` afterwards, or if it `loads`, read from there."""
    X, labels = draw(FEW if loads else count, width, dtype, each or 200)
    small = built(X[:FEW], each and np.arange(FEW) % 4, metric)
    ask(type(small).from_state(small.state()), X)
    gc.collect()
    return_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = resident("VmRSS")
    model = type(small).load(path) if loads else built(X, each and labels, metric)
    ask(model, X)
    ratios = [(resident(field) - before) / (4 * count * width) for field in ("VmRSS", "VmHWM")]
    if not loads:
        model.save(path)
    return ratios


def memory(cases):
    heading(
        "Model", "Points", "Type", "Metric", "At rest", "Peak of the bulk call", "After `load`", "Its peak"
    )
    for count, width, dtype, each, metric in cases:
        ratios = []
        with tempfile.TemporaryDirectory() as folder:
            for loads in False, True:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    arguments = count, width, dtype, each, metric, Path(folder, "model"), loads
                    ratios += fresh.submit(measure, *arguments).result()
        name = f"Recognizer, {each} a class" if each else "Store"
        row(name, f"{count:,} x {width}", dtype, metric or "tuned", *figures(ratios, ".2f"))


def calls_a_second(call, inputs, n_threads, seconds=0.4):
    counts, stop = [], perf_counter() + seconds

    def work():
        count = 0
        while perf_counter() < stop:
            call(inputs[count % len(inputs)])
            count += 1
        counts.append(count)

    workers, start = [threading.Thread(target=work) for _ in range(n_threads)], perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return sum(counts) / (perf_counter() - start)


def threads(count, width):
    """Each call keeps to its own thread, so that a batch does not fill both cores by itself."""
    X, labels = draw(count + 1_024, width, "float32", 200)
    model, store, queries = (
        built(X[:count], labels[:count], None),
        built(X[:count], None, "euclidean"),
        X[count:],
    )
    os.environ["OPENKNN_THREADS"] = "1"
    heading("Call", "Rows a second, one thread", "Two threads", "Gain")
    for call in model.recognize, model.recognize_many, store.search, store.search_many:
        rows = 128 if call.__name__.endswith("many") else 1
        inputs = queries if rows == 1 else queries.reshape(-1, rows, width)
        call(inputs[0])
        one, two = (
            np.max([[calls_a_second(call, inputs, n) for n in (1, 2)] for _ in range(3)], axis=0) * rows
        )
        row(f"`{call.__name__}`", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["memory", "threads"])
    parser.add_argument("--points", type=int, help="in place of the usual sizes")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--type", default="float32")
    parser.add_argument("--each", type=int, default=200, help="examples a class; 0 measures a Store")
    parser.add_argument("--metric")
    given = parser.parse_args()
    if given.task == "threads":
        threads(given.points or 100_000, given.width)
    else:
        each, metric = given.each or None, given.metric or (None if given.each else "euclidean")
        memory([(given.points, given.width, given.type, each, metric)] if given.points else CASES)
