"""Time the command line beside a script that reads the same file and makes the same Python call.

    python benchmarks/cli_speed.py [--rows 1000 1000000] [--formats csv parquet] [--repeats 3]

Both run as whole processes on all cores. The script reads with polars in one call, checks nothing and writes
no verdicts. Rows have 16 features and 26 classes, and are recognised by a model of 2,000 of them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

OPENKNN = [sys.executable, "-m", "openknn"]
SCRIPT = """
import sys, polars as pl
from openknn import Recognizer
verb, model, file, format = sys.argv[1:]
frame = getattr(pl, "read_" + format)(file)
X = frame.drop("label").to_numpy()
if verb == "learn":
    new = Recognizer()
    new.learn_many(X, frame["label"].to_list())
    new.save(model)
else:
    Recognizer.load(model).recognize_many(X)
"""


def write_rows(path: Path, count: int, seed: int) -> Path:
    centres, rng = np.random.default_rng(0).normal(size=(26, 16)), np.random.default_rng(seed)
    y = rng.integers(26, size=count)
    X = (centres[y] + 0.6 * rng.normal(size=(count, 16))).round(4)
    frame = pl.DataFrame(X).with_columns(label=np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))[y])
    getattr(frame, f"write_{path.suffix[1:]}")(path)
    return path


def measure(command: list, repeats: int, fresh: Path | None = None) -> tuple[float, float]:
    """The best time in seconds, and the peak memory in MB."""
    times = []
    for _ in range(repeats):
        if fresh:
            fresh.unlink(missing_ok=True)
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - start)
        if status:
            raise SystemExit(f"failed: {command}")
    return min(times), usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv"], choices=["csv", "ndjson", "parquet"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"--help: {measure([*OPENKNN, '--help'], 5)[0]:.2f} s")
    with tempfile.TemporaryDirectory() as name:
        small, new, out = (Path(name) / each for each in ("small.knn", "new.knn", "out.csv"))
        measure([*OPENKNN, "learn", small, write_rows(Path(name) / "small.csv", 2_000, 1)], 1)
        for count in arguments.rows:
            for format in arguments.formats:
                file = write_rows(Path(name) / f"rows.{format}", count, 2)
                for verb, model, more in ("learn", new, []), ("recognize", small, ["-o", out]):
                    commands = (
                        [*OPENKNN, verb, model, file, *more],
                        [sys.executable, "-c", SCRIPT, verb, model, file, format],
                    )
                    (ours, our_peak), (theirs, peak) = (
                        measure(each, arguments.repeats, new) for each in commands
                    )
                    print(
                        f"{verb} {count:,} rows of {format}: {ours:.2f} s and {our_peak:,.0f} MB, "
                        f"script {theirs:.2f} s and {peak:,.0f} MB, ratio {ours / theirs:.2f}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
