"""What the search benchmarks share. Import it first: it holds the process and its peers to one core."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[:1])
os.environ["OMP_NUM_THREADS"] = "1"
if "avx512f" in Path("/proc/cpuinfo").read_text():
    # faiss ships an OpenBLAS that takes new AMD processors for old ones, and then runs about 4x slower.
    os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")

import numpy as np  # noqa: E402

from openknn.search.buffer import return_freed_memory  # noqa: E402

K = 10


def set_parser(description: str | None, sets: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=sets.split(), help="stems of .npz files with X or X_train")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds them")
    return parser


def read(folder: Path, name: str) -> np.ndarray:
    arrays = np.load(folder / f"{name}.npz")
    if "X" in arrays:
        return arrays["X"].astype("f4")
    return np.random.default_rng(0).permutation(arrays["X_train"]).astype("f4")


def race(*runs: Callable[[], object], rounds: int = 3) -> np.ndarray:
    """Each run's best time in microseconds, taken in turns so that noise falls on all alike."""
    best = np.full(len(runs), np.inf)
    for _ in range(rounds):
        for i, run in enumerate(runs):
            start = perf_counter()
            run()
            best[i] = min(best[i], perf_counter() - start)
    return best * 1e6


def time_each(call: Callable, items: object) -> np.ndarray:
    """The microseconds that each call takes."""
    times = []
    for item in items:
        start = perf_counter()
        call(item)
        times.append(perf_counter() - start)
    return np.array(times) * 1e6


def resident_bytes() -> int:
    return_freed_memory()  # freed memory is not the store's
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
