"""The server between other programs' PUSH, PULL, PUB and SUB sockets."""

import socket
import tempfile
import time
import urllib.parse
import urllib.request
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import zmq

from openknn import Client, Recognizer
from openknn.errors import ServiceError
from openknn.service import sockets, watch
from openknn.service.outlets import MAX_BACKLOG
from openknn.service.process import ServerProcess
from openknn.service.sockets import Sockets
from openknn.service.tally import Tally


@pytest.fixture
def at():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        yield lambda name: f"ipc://{folder}/{name}"


def settled(figure):
    """The figure, once it has stopped rising."""
    last = -1
    while last != (last := figure()) or not last:
        time.sleep(0.2)
    return last


def test_pull_to_push_answers_in_order_and_waits_for_its_consumer(at, open_socket, blobs, rng):
    X, y = blobs
    streams = ["--input", "pull", at("in"), "--output", "push", at("out"), "--events", "push", at("events")]
    with ServerProcess(*streams) as server, Client(server.address) as client:
        local, points = Recognizer(), rng.normal(size=(1_500, 6)) + 8 * np.eye(6)[rng.integers(0, 5, 1_500)]
        expected_events = []
        local.subscribe(expected_events.append)
        for model in (local, client):
            model.learn_many(X, y)
        source = open_socket(zmq.PUSH, at("in"), sndhwm=0)
        for key, x in enumerate(points):
            source.send(msgspec.msgpack.encode({"op": "observe", "x": x.tolist(), "key": key}))
        source.send_json({"op": "observe", "x": [1], "key": "narrow"})
        source.send_json({"op": "drop", "key": "not for streams"})
        assert settled(lambda: client.stats()["requests"].get("observe", 0)) < len(points)

        sink = open_socket(zmq.PULL, at("out"))
        for key, verdict in enumerate(local.observe_many(points)):
            brief = {name: value for name, value in verdict.as_dict().items() if not isinstance(value, dict)}
            assert msgspec.msgpack.decode(sink.recv()) == {
                "ok": True,
                "result": brief,
                "key": key,
                "number": key + 1,
            }
        assert [sink.recv_json()["error"]["code"] for _ in range(2)] == ["bad_input", "bad_request"]
        assert not any(client.stats()["dropped"].values())

        listener = open_socket(zmq.PULL, at("events"))
        events = [listener.recv_json() for _ in expected_events]
        assert [event["number"] for event in events] == list(range(1, len(events) + 1))
        assert {"class_added", "group_found"} <= {event["event"] for event in events}
        server.kill()
        server.start()
        client.learn(X[0], "cy")
        event = listener.recv_json()
        assert (event["number"], event["model"], event["label"]) == (len(events) + 1, "default", "cy")


def test_sub_never_waits_and_counts_what_it_drops(at, open_socket):
    publisher = open_socket(zmq.XPUB, at("in"), bind=True, sndhwm=0)
    streams = ["--input", "sub", f"connect:{at('in')}", "--topic", "cam", "--output", "push", at("out")]
    pytest.importorskip("prometheus_client")
    from openknn.service.metrics import exporting

    with (
        ServerProcess(*streams, "--events", "pub", at("events"), "--memory", "--metrics", 0) as server,
        Client(server.address) as client,
    ):
        subscriber = open_socket(zmq.SUB, at("events"), subscribe=b"")
        assert publisher.recv() == b"\x01cam"
        publisher.send_multipart([b"other", b'{"op": "len"}'])
        for key in range(MAX_BACKLOG + 50):
            publisher.send_multipart([b"camera", b'{"op": "len", "key": %d}' % key])
        assert settled(lambda: client.stats()["dropped"]["output"]) == 50
        first = open_socket(zmq.PULL, at("out")).recv_json()
        assert (first["key"], first["number"]) == (50, 51)
        client.learn([1.0], "ada")
        assert subscriber.recv_json()["label"] == "ada"
        client.recognize([1.0])
        assert settled(lambda: client.stats()["verdicts"].get("known", 0)) == 1

        url = server.log.partition("metrics at ")[2].split()[0]
        assert url.startswith("http://127.0.0.1:")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            metrics = response.read().decode()
        assert 'openknn_dropped_total{socket="output"} 50.0' in metrics
        assert "openknn_open_points 1.0" in metrics
        assert 'openknn_request_seconds_bucket{le="+Inf",op="learn"} 1.0' in metrics
        assert 'openknn_verdicts_total{status="known"} 1.0' in metrics
        assert "default" not in metrics
        port = urllib.parse.urlsplit(url).port
        with (
            pytest.raises(ServiceError, match=f"metrics on port {port}"),
            exporting(SimpleNamespace(tally=Tally(), gauges=dict), "127.0.0.1", port),
        ):
            pass
        assert not (server.folder / "data").exists()
        assert server.stop() == 0


@pytest.mark.parametrize("connects", [False, True])
def test_a_producer_that_closes_while_the_queue_is_full_loses_nothing(at, monkeypatch, connects):
    monkeypatch.setattr(sockets, "QUEUE_LENGTH", 5)
    with Sockets(None) as opener:
        inlet = opener.open("pull", "connect:" * connects + at("in"))
        inlet.rcvtimeo = 20_000
        with zmq.Context() as context, context.socket(zmq.PUSH) as producer:
            (producer.bind if connects else producer.connect)(at("in"))
            for number in range(100):
                producer.send(b"%500d" % number)
        time.sleep(0.1)  # for the hang-up to arrive before there is room
        assert [int(inlet.recv()) for _ in range(100)] == list(range(100))


def test_an_input_connects_again_after_a_protocol_error(open_socket, caplog, monkeypatch):
    monkeypatch.setattr(watch, "_PATIENCE_SECONDS", 0.05)
    with Sockets(None) as opener:
        with socket.create_server(("127.0.0.1", 0)) as impostor:
            address = f"tcp://127.0.0.1:{impostor.getsockname()[1]}"
            inlet = opener.open("pull", f"connect:{address}")
            with impostor.accept()[0] as connection:
                connection.sendall(
                    b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NO SUCH MECHANISM".ljust(52, b"\0")
                )
                while connection.recv(100):
                    pass
        producer = open_socket(zmq.PUSH, address, bind=True)
        assert not producer.poll(300, zmq.POLLOUT)  # ZeroMQ alone has given up
        deadline = time.monotonic() + 60
        while not producer.poll(20, zmq.POLLOUT) and time.monotonic() < deadline:
            opener.look_after()
        producer.send(b"hello", zmq.DONTWAIT)
        assert inlet.recv() == b"hello"
    assert f"a handshake on {address} failed" in caplog.text
