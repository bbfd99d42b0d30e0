"""Real servers, killed, traced and starved. OPENKNN_TEST_KILLS=200 makes the long run."""

import asyncio
import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from openknn import AsyncClient, Client, Recognizer
from openknn.errors import ServiceError, StorageError
from openknn.service.process import ServerProcess
from tests.service.test_client import comparable

KILLS = int(os.environ.get("OPENKNN_TEST_KILLS", "3"))
WIDTH = 8
EAGER = """
import openknn.cli.main, openknn.service.stored as stored
stored.REPLAY_SECONDS, stored.QUICK_COPY_BYTES = 0.02, 0
openknn.cli.main.main()
"""


def write_singly(address, done, label, batch):
    rng, acknowledged = np.random.default_rng(label), []
    with Client(address, timeout=600) as client:
        while not done.is_set():
            X = rng.normal(size=(batch, WIDTH)) + 9 * np.eye(WIDTH)[label]
            ids = client.learn_many(X, [label] * batch).tolist() if batch > 1 else [client.learn(X[0], label)]
            acknowledged += zip(ids, X, strict=True)
    return acknowledged


def write_pipelined(address, done, label, observed):
    rng, acknowledged = np.random.default_rng(label), []

    async def main():
        async with AsyncClient(address, timeout=600) as client:
            while not done.is_set():
                X = rng.normal(size=(8, WIDTH)) + 9 * np.eye(WIDTH)[label]
                ids = await asyncio.gather(*(client.learn(x, label) for x in X))
                acknowledged.extend(zip(ids, X, strict=True))
                observed.extend(verdict.id for verdict in await asyncio.gather(*map(client.observe, X)))

    asyncio.run(main())
    return acknowledged


def write_and_forget(address, done):
    """A `forget` that was applied twice would raise, and a `learn` applied twice would show in its count."""
    with Client(address, timeout=600, model="second") as client:
        client.create()
        while not done.is_set():
            client.learn([1.0], "brief")
            client.learn([2.0], "brief")
            assert client.forget("brief") == 2
            time.sleep(0.05)
        return len(client)


def discover_beside_a_twin(address, done, name, **options):
    """Classes come and go under a cap. Every answer must be that of a model that never stopped."""
    rng, twin, labelled = np.random.default_rng(len(name)), Recognizer(**options), set()
    with Client(address, timeout=600, model=name) as client:

        def both(verb, *arguments):
            result = getattr(twin, verb)(*arguments)
            assert comparable(getattr(client, verb)(*arguments)) == comparable(result), verb
            return result

        def around(centre, count):
            return centre + rng.normal(size=(count, WIDTH))

        client.create(**options)
        known = 9 * np.eye(WIDTH)[:3]
        for turn in itertools.count():
            if turn % 8 == 0:
                stranger = 9 * np.eye(WIDTH)[3 + turn // 8 % 5]
            both("learn_many", around(known[turn % 3], 12), [turn % 3] * 12)
            both("observe_many", around(stranger, 15))
            both("relabel", both("observe", around(known[0], 1)[0]).id, 0)
            for group in both("groups")[:1]:
                if group.size > 30 and not options.get("auto_enroll"):
                    both("name", group.id, f"named {turn}")
            found = [label for label in twin.classes if isinstance(label, str)]
            labelled.update(found)
            for label in found[:-2]:
                both("forget", label)
            both("recognize_many", around(stranger / 2, 5))
            assert (client.classes, client.rates) == (twin.classes, twin.rates)
            if done.is_set() and labelled and 12 * turn > options["max_points"]:
                return len(labelled)
            time.sleep(0.02)


def kill_at_random(server, chance):
    """Returns whether a snapshot was under way. Every other kill waits for one."""
    folder = server.folder / "data/default.model"
    with Client(server.address, timeout=600) as client:
        enough = chance.randrange(2, 60)
        while client.stats()["requests"].get("learn_many", 0) < enough:
            time.sleep(0.01)
    time.sleep(chance.random() * 0.02)
    deadline = time.monotonic() + chance.choice([0, 1])
    while time.monotonic() < deadline and len(list(folder.iterdir())) == 2:
        time.sleep(0.0005)
    time.sleep(chance.random() * 0.002)
    server.kill()
    return len(list(folder.iterdir())) > 2


def test_kills_lose_no_acknowledged_write_and_repeat_none():
    server, done, chance = ServerProcess("--set", "metric=euclidean"), threading.Event(), random.Random(0)
    server.command = (sys.executable, "-c", EAGER)
    with server, ThreadPoolExecutor(6) as pool:
        writers = [
            pool.submit(write_singly, server.address, done, 0, 1),
            pool.submit(write_singly, server.address, done, 1, 5),
            pool.submit(write_pipelined, server.address, done, 2, observed := []),
        ]
        forgetter = pool.submit(write_and_forget, server.address, done)
        discover = partial(pool.submit, discover_beside_a_twin, server.address, done, max_points=100)
        discoverers = [discover("naming"), discover("enrolling", auto_enroll=True)]
        in_snapshot = 0
        try:
            for _ in range(KILLS):
                if any(job.done() for job in (*writers, forgetter, *discoverers)):
                    break  # it has failed
                in_snapshot += kill_at_random(server, chance)
                server.start()
        finally:
            done.set()
        written = [writer.result() for writer in writers]
        assert forgetter.result() == 0
        found = [discoverer.result() for discoverer in discoverers]
        server.kill()
        with Recognizer.open(server.folder / "data") as model:
            assert model.classes == {label: len(rows) for label, rows in enumerate(written)}
            every_id = sorted(observed + [id_ for rows in written for id_, _ in rows])
            assert every_id == list(range(model.observe(np.ones(WIDTH)).id))
            for rows in written:
                ids, X = zip(*rows, strict=True)
                assert list(ids) == sorted(set(ids))
                assert model.recognize_many(np.array(X)).evidence["id"][:, 0].tolist() == list(ids)
    print(f"{KILLS} kills, {in_snapshot} during a snapshot; {len(every_id)} points acknowledged")
    print("{} groups named and {} enrolled".format(*found))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_sync_precedes_the_reply(tmp_path):
    server, trace = ServerProcess(), tmp_path / "trace"
    # Each sync is slowed, so that a reply sent too early could not come after it by luck.
    options = (
        "-D -f --seccomp-bpf -y -s 64 -e trace=write,fsync,sendto,/^rename -e inject=fsync:delay_enter=20000"
    )
    server.command = ("strace", *options.split(), "-o", str(trace), *server.command)
    with server, Client(server.address) as client:
        client.ping()
        for i in range(3):
            client.learn([float(i)], "ada")
        client.forget("ada")
        client.ping()
    signs = {
        "write ": r"write\(\d+<[^>]*\.journal>",
        "save ": r"write\(\d+<[^>]*\.partial>",
        "rename ": r"rename\w*\(.*\.recognizer",
        "synced ": r"fsync.* = 0",
        "reply ": r"sendto\(.*ok.*result",
    }
    lines = trace.read_text().splitlines()
    story = "".join(word for line in lines for word, sign in signs.items() if re.search(sign, line))
    learning, forgetting = (
        "((write )+synced write reply ){3}",
        "synced (save )+synced rename (synced )+reply ",
    )
    assert re.match(learning + forgetting, story.partition("reply ")[2]), story


def test_a_disk_that_fills_up_keeps_answering_reads(tmp_path, rng):
    mount = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none "$0" && exec "$@"',
    ]
    if (
        not shutil.which("unshare")
        or subprocess.run([*mount, tmp_path, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs a mount namespace")
    server = ServerProcess("--data", tmp_path / "data")
    server.command = (*mount, str(tmp_path), *server.command)
    with server, Client(server.address) as client:
        ballast = Path(f"/proc/{server.process.pid}/root{tmp_path}/ballast")
        ballast.write_bytes(bytes(900_000))
        X, count = rng.normal(size=(200, 256)), 0
        with pytest.raises(StorageError, match="No space left"):  # noqa: PT012
            for x in X:
                count = client.learn(x, "ada") + 1
        for write in (
            lambda: client.forget("ada"),
            client.snapshot,
            lambda: client.learn_many(X, ["bo"] * 200),
        ):
            with pytest.raises(StorageError, match="No space left"):
                write()
        assert client.classes == {"ada": count}
        assert client.recognize(X[0]).label == "ada"
        ballast.unlink()
        assert client.learn(X[-1], "bo") == count
        with Recognizer.open(shutil.copytree(ballast.with_name("data"), server.folder / "copy")) as copy:
            assert copy.classes == {"ada": count, "bo": 1}


def traces(server, points):
    files = b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    sought = [b"Grace Hopper", *(x[:2].astype(dtype).tobytes() for x in points for dtype in ("f4", "f8"))]
    return [trace for trace in sought if trace in files]


def test_after_dismiss_the_bytes_are_in_no_file(server, client, blobs, rng):
    client.learn_many(*blobs)
    strangers = rng.normal(size=(40, 6)).astype("f4") + 8 * np.eye(6, dtype="f4")[4]
    ids = client.observe_many(strangers).id
    group = client.groups()[0]
    members = strangers[np.isin(ids, group.members)]
    assert len(traces(server, members)) >= group.size
    client.dismiss(group.id)
    assert traces(server, members) == []


def test_after_forget_the_bytes_are_in_no_file(server, client, blobs, rng):
    X, y = blobs
    secret = rng.normal(size=(30, 6)).astype("f4") - 7
    client.learn_many(X, y)
    client.learn_many(secret[:20], ["Grace Hopper"] * 20)
    client.snapshot()
    client.learn_many(secret[20:], ["Grace Hopper"] * 10)
    with Client(server.address, model=client.model) as other:
        assert other.observe(secret[0]).label == "Grace Hopper"  # kept in case of a retry
    assert len(traces(server, secret)) > 11
    client.forget("Grace Hopper")
    assert traces(server, secret) == []
    assert f"erased from model {client.model} by forget" in server.log


def test_a_removed_ref_leaves_the_files_with_the_next_snapshot(server, client):
    client.enroll("ada", [[0.0], [1.0]], refs=["Grace Hopper", "another"])
    with Client(server.address, model=client.model) as other:
        assert "Grace Hopper" in other.observe([0.1]).neighbors.refs  # kept in case of a retry
    client.remove("Grace Hopper")
    client.snapshot()
    assert traces(server, []) == []


@pytest.mark.parametrize("way", ["sync", "remove", "replace"])
def test_results_kept_for_retries_hold_no_record_that_has_gone(server, client, way):
    X, y, metas = [[0.0], [1.0], [9.0]], ["ada", "ada", "bo"], [{"who": "Grace Hopper"}, None, None]
    refs = ["first" if way == "replace" else "Grace Hopper", "second", "third"]
    with Client(server.address, model=client.model) as other:
        other.sync(X, y, refs, metas)
    with Client(server.address, model=client.model) as other:
        assert refs[0] in other.observe([0.1]).neighbors.refs
    match way:
        case "sync":
            assert client.sync(X[1:], y[1:], refs[1:]).removed == refs[:1]
        case "remove":
            client.remove(refs[0])
        case "replace":
            client.learn([0.0], "ada", ref=refs[0])
    client.snapshot()
    assert traces(server, []) == []


def test_a_removed_record_of_a_resolver_leaves_no_ref(server, name):
    with Client(server.address, model=name, kind="entities") as people:
        people.create()
        with Client(server.address, model=name, kind="entities") as other:
            other.add_many([{"name": "Ada Lovelace"}] * 2, refs=["Grace Hopper", "another"])
        people.remove("Grace Hopper")
        people.snapshot()
        assert traces(server, []) == []


@pytest.mark.parametrize("whom", [{"label": ["Grace", "Hopper"]}, {"session": "Grace Hopper's day"}])
def test_forget_leaves_no_ref_meta_or_session_in_any_file(server, client, blobs, rng, whom):
    secret, session = rng.normal(size=(20, 6)).astype("f4") - 7, "Grace Hopper's day"
    client.learn_many(*blobs)
    for label, rows in (("Grace", range(10)), ("Hopper", range(10, 19))):
        refs, metas = [f"Grace Hopper/{row}.jpg" for row in rows], [{"who": "Grace Hopper"}] * len(rows)
        with Client(server.address, model=client.model) as other:
            other.enroll(label, secret[rows], refs=refs, metas=metas, session=session)
    with Client(server.address, model=client.model) as other:
        seen = other.observe(secret[0] + 0.01, ref="Grace Hopper again", session=session)
    assert "Grace Hopper/0.jpg" in seen.neighbors.refs  # kept in case of a retry
    client.snapshot()
    assert len(traces(server, secret)) == 20
    assert client.forget(**whom) == 19
    assert traces(server, secret) == []


def test_a_server_restarts_with_new_options_and_refuses_a_shared_or_damaged_folder(blobs, tmp_path):
    saved = Recognizer()
    saved.learn_many(*blobs)
    saved.save(tmp_path / "saved")
    with ServerProcess("--load", tmp_path / "saved") as server, Client(server.address) as client:
        client.learn(blobs[0][0], "bo")
        assert server.stop() == 0
        server.arguments += ["--set", "false_reject=0.01"]
        server.start()  # as a unit file would, with --load still there
        assert (len(client), client.options) == (121, {"false_reject": 0.01})
        with pytest.raises(ServiceError, match="in use"), ServerProcess("--data", server.folder / "data"):
            pass
        client.backup(tmp_path / "copy")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 0
        assert not (server.folder / "socket").exists()
        (server.folder / "data/default.model/1.recognizer").write_bytes(b"OPENKNN\0 and no more")
        server.arguments = server.arguments[2:]
        with pytest.raises(ServiceError, match=r"1\.recognizer is cut short; restore it from a backup"):
            server.start()
        assert "Traceback" not in server.log
    with Recognizer.open(tmp_path / "copy") as copy:
        assert copy.classes == saved.classes | {"bo": 1}
