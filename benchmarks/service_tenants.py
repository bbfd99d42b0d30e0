"""A server with several models, on generated 128-d points.

    python benchmarks/service_tenants.py waiting|many|together [SIZE]

The server and its clients share all the cores.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
from service_speed import points

from openknn import Client, Recognizer
from openknn.service.process import ServerProcess

LONG_SECONDS = 10


def timed(call, *arguments) -> float:
    start = perf_counter()
    call(*arguments)
    return perf_counter() - start


def spread(seconds: list[float]) -> str:
    return "p50 {:.2f} ms, p99 {:.2f} ms, worst {:.1f} ms".format(
        *np.percentile(seconds, [50, 99, 100]) * 1e3
    )


def keep_busy(address: str, verb: str, size: int) -> int:
    """Call a long verb, again if need be, for ten seconds in all. Return the number of calls."""
    queries, calls = points(size, seed=1)[0], 0
    with Client(address, 600, model="large") as client:
        work = {
            "recognize_many": lambda: client.recognize_many(queries[:250_000]),
            "tune": client.tune,
            "prune": lambda: client.prune(0.9),
        }[verb]
        end = perf_counter() + LONG_SECONDS
        while perf_counter() < end:
            work()
            calls += 1
    return calls


def waiting(size: int = 100_000) -> None:
    """One model's `recognize`, and `ping`, every 2 ms while a model of SIZE points is at long work."""
    x = points(1, seed=1)[0][0]
    with multiprocessing.get_context("spawn").Pool(1) as pool, ServerProcess() as server:
        small = Client(server.address, 600)
        small.learn_many(*points(1_000))
        small.using("large").create()
        small.using("large").learn_many(*points(size))
        for verb in ("recognize_many", "tune", "prune"):
            job, verdicts, pings = pool.apply_async(keep_busy, (server.address, verb, size)), [], []
            while not job.ready():
                verdicts.append(timed(small.recognize, x))
                pings.append(timed(small.ping))
                sleep(0.002)
            print(f"beside {job.get()} x {verb}\n  recognize: {spread(verdicts)}\n  ping: {spread(pings)}")


def many(size: int = 10_000) -> None:
    """SIZE models of 30 points: the start, first verdicts, and what the server holds afterwards."""
    X, y = points(30, classes=3)
    with tempfile.TemporaryDirectory() as folder:
        with Recognizer.open(folder) as model:
            model.learn_many(X, y)
        for number in range(size):
            shutil.copytree(f"{folder}/default.model", f"{folder}/tenant-{number}.model")
        os.sync()
        with ServerProcess("--data", folder) as server, Client(server.address) as client:
            server.stop()
            print(f"start with {size:,} models: {timed(lambda: (server.start(), client.ping())):.2f} s")
            process = Path(f"/proc/{server.process.pid}")

            def held() -> str:
                memory = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
                n_open = sum(figures["open"] for figures in client.stats()["models"].values())
                n_files = len(list((process / "fd").iterdir()))
                return f"{memory / 2**20:.0f} MiB, {n_files} files, {n_open:,} open"

            print(f"at the start: {held()}")
            tenants = [client.using(f"tenant-{number}") for number in range(min(size, 10_000))]
            for part in (tenants[: len(tenants) // 2], tenants[len(tenants) // 2 :]):
                seconds = [timed(tenant.recognize, X[0]) for tenant in part]
                print(f"first verdicts of {len(part):,} more: {spread(seconds)}; {held()}")
            seconds = [timed(tenant.learn, X[0], 0) for tenant in tenants[:2_000]]
            print(f"first writes of {len(seconds):,}: {spread(seconds)}; {held()}")


def together(size: int = 300_000) -> None:
    """Clients that each ask for one verdict at a time, of one model of SIZE points or of two."""
    queries = points(1_000, seed=1)[0]

    def ask(model: str) -> None:
        with Client(server.address, model=model) as client:
            for x in queries:
                client.recognize(x)

    with (
        ServerProcess("--memory") as server,
        Client(server.address, 600) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        for seed, model in enumerate("ab"):
            client.using(model).create()
            for start in range(0, size, 100_000):
                client.using(model).learn_many(*points(min(size - start, 100_000), seed=2 + seed + start))
        times = [
            [timed(lambda m=models: list(pool.map(ask, m))) for models in ("a", "aa", "ab")] for _ in range(3)
        ]
    alone, one, two = np.array([1, 2, 2]) * len(queries) / np.min(times, axis=0)
    print(f"two models with a client each: {two:,.0f} verdicts/s")
    print(
        f"that is {two / alone:.2f} times one model with one client, and {two / one:.2f} times one with two"
    )


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (waiting, many, together)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("size", type=int, nargs="?")
    arguments = parser.parse_args()
    measures[arguments.measure](*filter(None, [arguments.size]))
