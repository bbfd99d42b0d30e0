"""The server's speed beside its floors, on generated 128-d points.

    python benchmarks/service_speed.py wire|stream|restart

The server runs on one core, and its clients on another.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
import zmq
from report import figures, heading, row

from openknn import Client, Recognizer
from openknn.service.process import ServerProcess

WIDTH = 128
CORES = sorted(os.sched_getaffinity(0))


def points(rows: int, classes: int = 20, seed: int = 0) -> tuple[np.ndarray, list[int]]:
    centres = np.random.default_rng(0).standard_normal((classes, WIDTH), "f4")
    rng = np.random.default_rng(seed + 1)
    y = rng.integers(classes, size=rows)
    return centres[y] + rng.standard_normal((rows, WIDTH), "f4"), y.tolist()


def on_the_servers_core() -> None:
    os.sched_setaffinity(0, CORES[-1:])


@contextmanager
def served(*arguments: object) -> Iterator[tuple[ServerProcess, Client]]:
    with (
        ServerProcess(*arguments, preexec_fn=on_the_servers_core) as server,
        Client(server.address, 600) as client,
    ):
        yield server, client


@contextmanager
def running(loop: Any, *arguments: Any) -> Iterator[None]:
    process = multiprocessing.get_context("fork").Process(target=loop, args=arguments, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.terminate()


def best_times(*runs: Any, rounds: int = 3) -> list[float]:
    """Taken in turns, so that noise falls on all alike."""
    times = np.empty((rounds, len(runs)))
    for turn, which in np.ndindex(times.shape):
        start = perf_counter()
        runs[which]()
        times[turn, which] = perf_counter() - start
    return times.min(0).tolist()


def echo(address: str) -> None:
    on_the_servers_core()
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind(address)
    while True:
        socket.send_multipart(socket.recv_multipart())


def wire(folder: str) -> None:
    """A served call against the same call in process plus a bare round trip."""
    (X, y), queries, local = points(15_000), points(2_000, seed=1)[0], Recognizer()
    with (
        running(echo, f"ipc://{folder}/echo"),
        served() as (_, client),
        zmq.Context().socket(zmq.DEALER) as bare,
    ):
        bare.connect(f"ipc://{folder}/echo")
        local.learn_many(X, y)
        client.learn_many(X, y)
        one, own, trip, many, own_many = best_times(
            lambda: [client.recognize(x) for x in queries],
            lambda: [local.recognize(x) for x in queries],
            lambda: [(bare.send(x.tobytes()), bare.recv()) for x in queries],
            lambda: client.recognize_many(queries),
            lambda: local.recognize_many(queries),
        )
    heading("Call", "Served, µs a row", "In process", "Bare round trip", "Served over those two")
    for call, total, *floors in ("`recognize`", one, own, trip), ("`recognize_many`", many, own_many, 0):
        row(call, *figures(1e6 * np.array([total, *floors]) / len(queries)), f"{total / sum(floors):.2f}")


def forward(source: str, sink: str, decode: Any) -> None:
    on_the_servers_core()
    context = zmq.Context()
    inlet, outlet = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    inlet.bind(source)
    outlet.bind(sink)
    while True:
        message = inlet.recv()
        decode(message)
        outlet.send(message)


class Pump:
    """Sends messages, with at most 2,000 under way, and takes as many back."""

    def __init__(self, source: str, sink: str) -> None:
        context = zmq.Context.instance()
        self.out, self.back = context.socket(zmq.PUSH), context.socket(zmq.PULL)
        self.out.connect(source)
        self.back.connect(sink)

    def __call__(self, messages: list[bytes]) -> None:
        for start in range(0, len(messages) + 1_000, 1_000):
            for message in messages[start : start + 1_000]:
                self.out.send(message)
            for _ in range(1_000 if start else 0):
                self.back.recv()


def stream(folder: str) -> None:
    """Single points through PULL and PUSH, against loops that only decode and forward them."""
    queries = points(10_000, seed=1)[0]
    lists, packed = queries.tolist(), [{"shape": [WIDTH], "data": x.tobytes()} for x in queries]
    spellings = [
        ("JSON, json.loads", msgspec.json.encode, lists, json.loads),
        ("JSON, msgspec", msgspec.json.encode, lists, msgspec.json.decode),
        ("msgpack", msgspec.msgpack.encode, lists, msgspec.msgpack.decode),
        ("msgpack, packed", msgspec.msgpack.encode, packed, msgspec.msgpack.decode),
    ]
    source, sink = f"ipc://{folder}/in", f"ipc://{folder}/out"
    with served("--input", "pull", source, "--output", "push", sink) as (_, client):
        client.learn_many(*points(1_000))
        ours = Pump(source, sink)
        heading("Messages", "Bare loop", "`recognize`", "`observe`, on disk")
        for number, (name, encode, rows, decode) in enumerate(spellings):
            asked, observed = (
                [encode({"op": op, "x": x, "key": key}) for key, x in enumerate(rows)]
                for op in ("recognize", "observe")
            )
            ends = f"{source}{number}", f"{sink}{number}"
            with running(forward, *ends, decode):
                times = best_times(partial(Pump(*ends), asked), partial(ours, asked), partial(ours, observed))
            bare, *rates = len(rows) / np.array(times)
            row(name, f"{round(bare, -3):,.0f}", *(f"{round(r, -3):,.0f} ({r / bare:.2f})" for r in rates))
        assert not client.stats()["errors"]


def restart(folder: str) -> None:
    """A million points, and a kill while a snapshot is being written, when the journal is longest."""
    with served() as (server, client):
        for seed in range(10):
            client.learn_many(*points(100_000, seed=seed))
        client.snapshot()
        model, batches = server.folder / "data/default.model", (points(1, seed=s) for s in count(10))

        def waits_until(journals: int) -> list[float]:
            waits = []
            while len(list(model.glob("*.journal"))) != journals:
                waits += best_times(partial(client.learn_many, *next(batches)), rounds=1)
            return waits

        longest = max(waits_until(2)[-1], *waits_until(1))
        waits_until(2)
        server.kill()
        seconds = best_times(lambda: (server.start(), client.recognize(np.ones(WIDTH))), rounds=1)[0]
        forgetting = best_times(partial(client.forget, 0), rounds=1)[0]
    heading("First verdict after a kill", "Slowest write during a snapshot", "`forget`")
    row(f"{seconds:.1f} s", f"{1e3 * longest:.0f} ms", f"{forgetting:.1f} s")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (wire, stream, restart)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    os.sched_setaffinity(0, CORES[:1])
    with tempfile.TemporaryDirectory() as temporary:
        measures[parser.parse_args().measure](temporary)
