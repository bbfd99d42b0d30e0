"""Plain sockets, as a client in another language would use them. OPENKNN_TEST_MALFORMED sets the count."""

import base64
import itertools
import json
import os
import re
import resource
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zmq

from openknn import Recognizer, errors
from openknn.service import inlets, sockets
from openknn.service.operations import OPERATIONS
from openknn.service.protocol import MAX_UNPACKED_BYTES
from tests.service import malformed

MALFORMED = int(os.environ.get("OPENKNN_TEST_MALFORMED", "10000"))
ROOT = Path(__file__).parents[2]


def decoded(message):
    return json.loads(message) if message.startswith(b"{") else msgspec.msgpack.decode(message)


@pytest.fixture
def ask(server, client, open_socket):
    socket = open_socket(zmq.REQ, server.address)

    def ask(encode=msgspec.json.encode, **request):
        socket.send(encode(request | {"model": client.model}))
        return decoded(socket.recv())

    return ask


def test_one_json_frame_from_a_req_socket(ask, client, blobs):
    X, y = blobs
    assert ask(op="learn_many", X=X.tolist(), y=y) == {"ok": True, "result": list(range(120))}
    assert ask(op="classes", key={"a": [1]}) == {
        "ok": True,
        "result": [["ada", 40], [1, 40], ["1", 40]],
        "key": {"a": [1]},
    }
    expected = client.recognize(X[1]).as_dict()
    expected["probabilities"] = [list(pair) for pair in expected["probabilities"].items()]
    assert ask(op="recognize", x=X[1].tolist())["result"] == expected
    packed = {"shape": [2, 6], "data": base64.b64encode(X[:2].tobytes()).decode()}
    assert ask(op="recognize_many", X=packed)["result"][1] == expected
    del expected["probabilities"], expected["neighbors"]
    assert ask(msgspec.msgpack.encode, op="recognize", x=X[1].tolist(), detail="brief")["result"] == expected
    assert ask(op="recognize_many", X=packed, detail="brief")["result"][1] == expected


def test_every_result_can_be_spelled_in_json(ask, blobs):
    X, _ = blobs
    assert ask(op="recognize", x=X[0].tolist())["result"]["candidate"] is None
    ask(op="learn_many", X=X.tolist(), y=[i % 3 == 0 for i in range(120)])
    assert ask(op="enroll", label="bo", X=X[:5].tolist())["ok"]
    for name, operation in OPERATIONS.items():
        needs_nothing = not any(form.required for form in operation.parameters.values())
        if needs_nothing and "." not in name and name not in ("download", "drop", "forget"):
            assert ask(op=name)["ok"], name


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({"op": "lern"}, "bad_request", "'lern'; choose from recognize"),
        ({"op": "learn", "x": [1]}, "bad_input", "missing required field `label`"),
        ({"op": "learn", "x": [1], "label": "a", "wieght": 2}, "bad_input", "unknown field `wieght`"),
        ({"op": "recognize", "x": [1, "2"]}, "bad_input", "$.x[1]"),
        ({"op": "remove", "id": 3}, "not_found", "3"),
        ({"op": "observe", "x": [1], "meta": json.loads("[" * 200 + "]" * 200)}, "limit", "nest"),
        ({"op": "recognize", "x": [0] * 65_537}, "limit", "65536"),
    ],
)
def test_a_refusal_names_the_fault_and_echoes_the_key(ask, request_, code, words):
    reply = ask(**request_, key="k")
    assert (reply["ok"], reply["error"]["code"], reply["key"]) == (False, code, "k")
    assert words in reply["error"]["message"]


@pytest.mark.parametrize("detail", ["full", "packed"])
def test_a_repeated_observation_gets_its_first_verdict_among_many_classes(ask, client, detail):
    client.learn_many([[float(place)] for place in range(200)], [f"class {row // 40}" for row in range(200)])
    for seq, request in enumerate([{"op": "observe", "x": [190]}, {"op": "observe_many", "X": [[190]]}]):
        first, again = (ask(**request, client="me", seq=seq, detail=detail) for _ in range(2))
        assert first == again
        assert "class 4" in str(again)


def test_a_seq_that_another_write_has_used_is_the_clients_fault(ask):
    assert ask(op="observe", x=[1], client="me", seq=1)["ok"]
    assert ask(op="learn", x=[1], label="ada", client="me", seq=1)["error"]["code"] == "bad_request"


def test_extra_frames_are_refused(server, open_socket):
    for pattern in (zmq.REQ, zmq.DEALER):
        socket = open_socket(pattern, server.address)
        socket.send_multipart([b"one", b'{"op": "ping"}'])
        assert socket.recv_json()["error"]["code"] == "bad_request"


@pytest.fixture
def _memory_cap(server):
    """Half a gigabyte more address space than the server has now."""
    if sys.platform != "linux":
        pytest.skip("needs prlimit")
    pid = server.process.pid
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    usual = resource.prlimit(pid, resource.RLIMIT_AS)
    resource.prlimit(pid, resource.RLIMIT_AS, (used + 2**29, usual[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_AS, usual)


@pytest.mark.usefixtures("_memory_cap")
def test_malformed_messages_are_all_refused_and_change_nothing(server, client, blobs, open_socket, tmp_path):
    client.learn_many(*blobs)
    client.save(tmp_path / "before")
    socket, messages = open_socket(zmq.DEALER, server.address), malformed.messages(client.model, MALFORMED)
    while batch := list(itertools.islice(messages, 200)):
        for message in batch:
            socket.send(message)
        for message in batch:
            reply = decoded(socket.recv())
            assert not reply["ok"], message
            assert reply["error"]["code"] != "service", message
    client.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.usefixtures("_memory_cap")
def test_large_messages_are_refused_within_the_memory_cap(server, open_socket):
    socket, count = open_socket(zmq.DEALER, server.address), MAX_UNPACKED_BYTES - 100
    for start, piece, end in [
        (b'{"op":"recognize","x":[', b"0," * count, b"0]}"),
        (b'{"op":"recognize_many","X":[', b"[0]," * (count // 4), b"[0]]}"),
        (b'{"op":"ping","key":[', b"[]," * (count // 3), b"[]]}"),
        (b'{"op":[', b"{}," * (count // 3), b"{}]}"),
        (b"\x82\xa2op\xa4ping\xa3key\xdd" + count.to_bytes(4), b"\x90" * count, b""),
        (b"\x82\xa2op\xa9recognize\xa1x\xdd" + count.to_bytes(4), b"\x00" * count, b""),
        (
            b"\x82\xa2op\xaerecognize_many\xa1X\xdd" + (count // 2).to_bytes(4),
            b"\x91\x00" * (count // 2),
            b"",
        ),
    ]:
        started = time.monotonic()
        socket.send(start + piece + end)
        assert decoded(socket.recv())["error"]["code"] in ("limit", "bad_request"), start
        print(f"refused in {time.monotonic() - started:.2f} s")


def test_a_peer_that_never_reads_holds_up_nobody_and_is_counted(server, client, open_socket):
    deaf = open_socket(zmq.DEALER, server.address, rcvhwm=1, sndhwm=0)
    before = client.stats()["dropped"]["replies"]
    for _ in range(3_000):
        deaf.send_json({"op": "ping", "key": "k" * 500})
    deaf.send_json({"op": "learn", "x": [1], "label": "last", "model": client.model})
    while not len(client):
        time.sleep(0.01)
    dropped, received = client.stats()["dropped"]["replies"] - before, 0
    assert dropped > 0
    while received + dropped < 3_001:
        received += bool(deaf.recv())
    assert not deaf.poll(50)


def test_large_replies_that_are_not_read_are_limited_in_bytes(open_socket, monkeypatch):
    monkeypatch.setattr(inlets, "MAX_UNREAD_BYTES", 5 * 2**20)
    with sockets.Sockets(None) as opener:
        inlet = inlets.Inlet(opener.open("router", "tcp://127.0.0.1:*"), None)
        peers = [open_socket(zmq.DEALER, inlet.socket.last_endpoint, rcvhwm=1, rcvbuf=4096) for _ in range(2)]
        calls = []
        for peer in peers:
            peer.send(b"{}")
            inlet.socket.poll()
            calls += inlet.take()
            calls[-1].reply = "x" * 2**20
        sent = sum(inlet.reply(calls[0]) for _ in range(100))
        assert 5 <= sent < 20
        assert inlet.reply(calls[1])
        peers[0].close(0)
        while not inlet.reply(calls[0]):  # a peer that has gone holds nothing
            time.sleep(0.01)
        inlet.socket.linger = 0


def test_the_specification_lists_every_operation_and_error():
    text = (ROOT / "docs/protocol.md").read_text()
    rows = dict(re.findall(r"^\| `([\w.]+)` \|(.*)\|$", text, re.MULTILINE))
    for name, operation in OPERATIONS.items():
        effect, arguments, _ = rows[name].split("|")
        listed = [(word, not mark) for word, mark in re.findall(r"`(\w+)`(\??)", arguments)]
        assert effect.strip() == operation.effect
        assert listed == [(name, form.required) for name, form in operation.parameters.items()]
    codes = {error.code for error in vars(errors).values() if hasattr(error, "code")}
    assert codes - {"error", "no_reply"} <= rows.keys()


@pytest.mark.skipif(
    not (shutil.which("node") and (ROOT / "examples/node/node_modules").exists()),
    reason="needs node, and `npm ci` in examples/node",
)
def test_the_node_client(server):
    command = ["node", ROOT / "examples/node/demo.mjs", server.address]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert "known: ada" in output
    assert "not_found" in output


def float_list(values, mark):
    """As msgpack's encoders write doubles, or floats."""
    items = [mark + struct.pack(">d" if mark == b"\xcb" else ">f", value) for value in values]
    return msgspec.Raw(b"\xdc" + len(items).to_bytes(2) + b"".join(items))


def test_msgpack_lists_of_any_spelling_are_read_and_journalled_alike(
    server, client, open_socket, rng, tmp_path
):
    X, local = rng.normal(size=(60, 18)).astype("f4").astype("f8"), Recognizer()
    X[:, -1] = 3
    for model in (local, client):
        model.learn_many(X[:20], [0, 1] * 10)
    rows = X[20:].tolist()
    spelled = [float_list(x, b"\xcb") for x in rows[:10]] + [float_list(x, b"\xca") for x in rows[10:20]]
    spelled += [[*x[:-1], 3] for x in rows[20:30]]
    spelled += [float_list(x, mark) for x, mark in zip(rows[30:], [b"\xca", b"\xcb"] * 5, strict=True)]
    unusable = [
        float_list(rows[0][:10], b"\xca"),
        float_list([np.nan] * 18, b"\xcb"),
        float_list([], b"\xcb"),
        [*rows[0][:-1], "8 bytes!"],
    ]
    socket = open_socket(zmq.DEALER, server.address)
    for batch in (spelled[:10], spelled[10:20], spelled[20:] + unusable):
        for x in batch:
            socket.send(msgspec.msgpack.encode({"op": "observe", "x": x, "model": client.model}))
        for x in batch:
            reply = decoded(socket.recv())
            if any(x is bad for bad in unusable):
                assert reply["error"]["code"] == "bad_input"
            else:
                assert reply["result"]["neighbors"] == local.observe(rows.pop(0)).neighbors._asdict()
    shutil.copytree(server.folder / f"data/{client.model}.model", tmp_path / "default.model")
    with Recognizer.open(tmp_path) as replayed:
        for model in (local, replayed):
            for id in range(20, 60):
                model.relabel(id, 2)
        assert replayed.recognize_many(X).neighbors == local.recognize_many(X).neighbors
