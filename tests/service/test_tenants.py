"""Many models on one server: none waits for another, and only those in use are open."""

import asyncio
import os
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zmq

from openknn import AsyncClient, Client, Recognizer
from openknn.errors import DamagedFileError, NoReplyError
from openknn.service import budget
from openknn.service.budget import Budget
from openknn.service.catalog import Catalog
from openknn.service.process import ServerProcess

# `tune` lasts until the test writes to a named pipe.
GATED = """
import sys, openknn.cli.main
from openknn import Recognizer
gate, tune = sys.argv.pop(1), Recognizer.tune
def gated(self) -> tune.__annotations__["return"]:
    open(gate).read()
    return tune(self)
Recognizer.tune = gated
openknn.cli.main.main()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def tight():
    """A server with room for three small models."""
    server = ServerProcess("--budget", "3.5M")
    os.mkfifo(server.folder / "gate")
    server.command = (sys.executable, "-c", GATED, str(server.folder / "gate"))
    with server:
        yield server
        assert "Traceback" not in server.log


def open_models(client):
    return {name for name, figures in client.stats()["models"].items() if figures["open"]}


def test_a_long_call_holds_up_its_own_model_alone(tight, open_socket, blobs):
    with Client(tight.address, model="slow") as slow, ThreadPoolExecutor(1) as pool:
        for client in (slow, slow.using("quick")):
            client.create()
            client.learn_many(*blobs)
        ordered = open_socket(zmq.DEALER, tight.address)
        ordered.send_json({"op": "tune", "model": "slow", "key": 0})
        ordered.send_json({"op": "len", "model": "quick", "key": 1})
        ordered.send_json({"op": "ping", "key": 2, "ordered": False})

        async def beside_a_waiting_call():
            async with AsyncClient(tight.address, model="slow") as client:
                waiting = asyncio.gather(*(client.size() for _ in range(300)))
                await asyncio.sleep(0)
                async with client.using("quick") as quick:
                    assert (await quick.recognize(blobs[0][0])).candidate == "ada"
                assert await client.ping()
                assert not waiting.done()
                await asyncio.wrap_future(pool.submit(gate.close))
                return await waiting

        with (tight.folder / "gate").open("w") as gate:  # opens once `tune` has begun
            assert ordered.recv_json()["key"] == 2
            assert slow.using("quick").learn(blobs[0][0], "bo") == 120
            assert slow.stats()["models"]["slow"]["size"] == 120
            with pytest.raises(NoReplyError, match="busy"), Client(tight.address, 0.2, model="slow") as late:
                late.recognize(blobs[0][0])
            assert not ordered.poll(0)
            assert asyncio.run(beside_a_waiting_call()) == [120] * 300
        assert [ordered.recv_json()["key"] for _ in range(2)] == [0, 1]


def test_models_close_under_the_budget_and_open_again_whole(tight):
    with Client(tight.address) as client:
        tenants = [client.using(f"home-{number}") for number in range(12)]
        for number, tenant in enumerate(tenants):
            tenant.create()
            tenant.learn([float(number)], number)
        eventually(lambda: open_models(client) == {"default", "home-9", "home-10", "home-11"})
        assert [tenant.learn([0.5], "bo") for tenant in tenants] == [1] * 12
        assert [tenant.classes for tenant in tenants] == [{number: 1, "bo": 1} for number in range(12)]
        if sys.platform == "linux":
            descriptors = Path(f"/proc/{tight.process.pid}/fd")
            eventually(lambda: not any(".model" in str(path.resolve()) for path in descriptors.iterdir()))
        tenants[0].drop()
    assert "created model home-0 (recognizer)" in tight.log
    assert "dropped model home-0" in tight.log


def test_an_idle_model_is_closed_although_there_is_room(tmp_path, monkeypatch):
    catalog, uses = Catalog(tmp_path), Budget(2**30)
    for name in ("default", "ada"):
        catalog.create(name, "recognizer", {})
        catalog[name].opening_seconds = 0
        uses.note(name, catalog[name])
    assert not uses.is_idle("ada")
    monkeypatch.setattr(budget, "IDLE_SECONDS", -1)
    assert (uses.is_idle("ada"), uses.is_idle("default"), uses.surplus(())) == (True, False, [])
    catalog.close()


def test_the_room_that_a_model_keeps_for_observations_counts(tmp_path):
    with Recognizer.open(tmp_path) as model:
        model.learn_many(np.eye(512, dtype="f4")[:4], [0, 0, 1, 1])
        model.observe(-np.ones(512))
    catalog = Catalog(tmp_path)
    tracemalloc.start()
    estimate, (allocated, _) = catalog["default"].memory_bytes, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    catalog.close()
    assert estimate > allocated - 2**20


def test_after_a_crash_unused_models_are_settled_and_a_damaged_one_harms_no_other(tmp_path):
    catalog = Catalog(tmp_path)
    for name in ("idle", "damaged"):
        catalog.create(name, "recognizer", {})
    catalog.close()
    with Recognizer.open(tmp_path) as model:
        model.remove(model.learn_many([[1.0], [2.0]], ["ada", "bo"])[0])
        journal = (tmp_path / "default.model/0.journal").read_bytes()
    (tmp_path / "idle.model/0.journal").write_bytes(journal)
    (tmp_path / "damaged.model/0.journal").write_bytes(journal.replace(b"ada", b"eve"))
    with ServerProcess("--data", tmp_path) as server, Client(server.address) as client:
        eventually(lambda: "model damaged cannot be opened" in server.log)
        eventually(lambda: not (tmp_path / "idle.model/0.journal").exists())
        assert client.using("idle").classes == {"bo": 1}
        with pytest.raises(DamagedFileError, match="is altered"):
            len(client.using("damaged"))
        client.using("damaged").drop()
        assert client.stats()["models"].keys() == {"default", "idle"}


def test_a_backup_passes_over_a_model_that_is_dropped_meanwhile(client, tmp_path, monkeypatch):
    doomed = client.using(f"{client.model}-doomed")
    doomed.create()
    stats = client.stats()
    doomed.drop()
    monkeypatch.setattr(client, "stats", lambda: stats)
    assert set(client.backup(tmp_path / "copy")) == stats["models"].keys() - {doomed.model}
