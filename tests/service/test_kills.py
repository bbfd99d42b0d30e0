"""Kills under many tenants, most of them closed at any moment. OPENKNN_TEST_KILLS=1000 makes the long run."""

import asyncio
import os
import subprocess
import sys

import numpy as np
import pytest

from openknn import AsyncClient
from openknn.service import async_client
from openknn.service.catalog import Catalog

KILLS = int(os.environ.get("OPENKNN_TEST_KILLS", "10"))
TENANTS, WRITERS = 60, 6

# Each line of input kills the server and forks another, which is far quicker than starting one.
FORKER = """
import os, signal, sys
from pathlib import Path
from openknn.service import budget, server, stored
server.warm_up()
stored.this_build()
stored.REPLAY_SECONDS, server._UPKEEP_SECONDS, budget._WAIT_FOR_ROOM = 0.003, 0.02, 0
while True:
    if not (child := os.fork()):
        server.serve(server.Settings(sys.argv[1], Path(sys.argv[2]), budget=8 * 2**20))
        os._exit(0)
    goes_on = sys.stdin.readline()
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    print("killed", flush=True)
    if not goes_on:
        break
"""


class Tenant:
    """A served model, and a plain account of what it must hold."""

    def __init__(self, client):
        self.client, self.examples, self.next_id = client, {}, 0

    async def step(self, rng):
        client, X, label = self.client, rng.normal(size=(3, 4)).astype("f4"), int(rng.integers(3))
        match rng.integers(10) if len(self.examples) > 6 else 0:
            case 0 | 1 | 2:
                self.note(await asyncio.gather(*(client.learn(x, label) for x in X)), X, label)
            case 3 | 4:
                self.note((await client.learn_many(X, [label] * 3)).tolist(), X, label)
            case 5 | 6:
                self.note([(await client.observe(X[0])).id], X[:1], label)
                await client.relabel(self.next_id - 1, label)
            case 7 | 8:
                await client.remove(id := int(rng.choice(list(self.examples))))
                del self.examples[id]
            case _:
                label = next(iter(self.examples.values()))[0]
                kept = {id: example for id, example in self.examples.items() if example[0] != label}
                assert await client.forget(label) == len(self.examples) - len(kept)
                self.examples = kept
        assert await client.size() == len(self.examples)

    def note(self, ids, X, label):
        """A write that was lost or doubled would shift every later id."""
        assert ids == list(range(self.next_id, self.next_id + len(X)))
        self.next_id += len(X)
        self.examples |= {id: (label, x.tolist()) for id, x in zip(ids, X, strict=True)}


async def write_through_kills(address, kill):
    steps, done, chance = [], asyncio.Event(), np.random.default_rng(0)
    async with AsyncClient(address, timeout=300) as client:
        tenants = [Tenant(client.using(f"tenant-{number}")) for number in range(TENANTS)]

        async def write(own, rng):
            while not done.is_set():
                tenant = own[rng.integers(len(own))]
                if not tenant.next_id:
                    await tenant.client.create()
                await tenant.step(rng)
                steps.append(tenant)

        async with asyncio.TaskGroup() as group:
            for number in range(WRITERS):
                group.create_task(write(tenants[number::WRITERS], np.random.default_rng(number)))
            for _ in range(KILLS):
                enough = len(steps) + chance.integers(5, 30)
                while len(steps) < enough:
                    await asyncio.sleep(0.002)
                await asyncio.to_thread(kill)
            done.set()
    return [tenant for tenant in tenants if tenant.next_id], len(steps)


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has threads")
def test_kills_among_many_tenants_lose_and_double_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(async_client, "CHECK_SECONDS", 0.02)
    address, data = f"ipc://{tmp_path}/s", tmp_path / "data"
    command = [sys.executable, "-c", FORKER, address, data]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as forker:

        def kill():
            print(file=forker.stdin, flush=True)
            assert forker.stdout.readline() == "killed\n"

        try:
            tenants, steps = asyncio.run(write_through_kills(address, kill))
        finally:
            forker.communicate()
    assert forker.returncode == 0
    catalog = Catalog(data)
    for tenant in tenants:
        model = catalog[tenant.client.model].sound_model()
        assert {each.id: (each.label, each.vector.tolist()) for each in model.examples()} == tenant.examples
        model.check()
    catalog.close()
    points = sum(tenant.next_id for tenant in tenants)
    print(f"{KILLS} kills; {steps} steps, {points} points")
