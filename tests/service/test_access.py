"""Who may connect, and what they may do. Every socket here is a file or on loopback."""

import json
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import zmq
from click.testing import CliRunner

from openknn import Client
from openknn.cli.main import main
from openknn.errors import ForbiddenError, InputError, NoReplyError, ServiceError
from openknn.service import addresses, keys
from openknn.service.access import Access
from openknn.service.process import ServerProcess
from openknn.service.server import Settings
from openknn.service.sockets import Sockets
from tests.service.test_tenants import eventually


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def curve(name):
    public, secret = keys.key_pair(f"{name}.key_secret")
    return {
        "curve_publickey": public,
        "curve_secretkey": secret,
        "curve_serverkey": keys.public_key("server.key"),
    }


@pytest.mark.parametrize(
    "address",
    [
        "tcp://*:1",
        "tcp://0.0.0.0:1",
        "tcp://[::]:1",
        "tcp://192.0.2.1:1",
        "tcp://127.0.0.1.example:1",
        "tcp://127.0.0.1:1;192.0.2.1:1",
        "ipc://@abstract",
        "connect:tcp://192.0.2.1:1",
    ],
)
def test_other_addresses_need_keys_on_every_socket(address):
    """Settings are checked before any socket exists."""
    local = {"bind": "tcp://localhost:1", "data": None, "input": ("pull", "tcp://[::1]:2")}
    Settings(**local)
    for setting in ({"bind": address}, *({name: ("", address)} for name in ("input", "output", "events"))):
        with pytest.raises(InputError, match="open to strangers"):
            Settings(**local | setting)


def test_the_defaults_are_private_durable_and_take_the_environment(monkeypatch):
    with tempfile.TemporaryDirectory() as home:
        monkeypatch.setenv("XDG_DATA_HOME", home)
        monkeypatch.setenv("OPENKNN_SETTINGS", "k=3 false-reject=0.1 drift=False metric=cosine")
        with subprocess.Popen([sys.executable, "-m", "openknn", "serve"], umask=0) as process:
            try:
                with Client(timeout=300) as client:
                    assert client.options.items() >= {"k": 3, "false_reject": 0.1, "metric": "cosine"}.items()
                assert "protocol 1" in run("ping").output
                assert json.loads(run("stats").output)["durable"]
                assert all(path.stat().st_mode & 0o077 == 0 for path in Path(home).rglob("*"))
                assert "default" in run("backup", Path(home) / "copy").output
            finally:
                process.terminate()
        assert process.returncode == 0
        assert run("ping", "--timeout", 0.1).exit_code == 1


def test_binding_spares_files_and_live_servers(server):
    with Sockets(None) as sockets:
        with pytest.raises(ServiceError, match="another server"):
            sockets.open("router", server.address)
        with pytest.raises(InputError, match="not a socket"):
            sockets.open("router", f"ipc://{server.folder}/log")
    assert addresses.socket_file(server.address).is_socket()


def test_bytes_without_a_handshake_are_no_request():
    """ZeroMQ's first framing has no greeting, so the body of a web page's POST could be read as one."""
    with Sockets(None) as sockets:
        router = sockets.open("router", "tcp://127.0.0.1:*")
        with socket.create_connection(("127.0.0.1", int(router.last_endpoint.split(b":")[-1]))) as raw:
            raw.sendall(b'\x01\x00\x0e\x00{"op":"drop"}')
            assert not router.poll(200)


def test_keygen_keeps_the_secret_private_and_overwrites_nothing(tmp_path):
    assert run("keygen", tmp_path / "cam.1").exit_code == 0
    pair = keys.key_pair(tmp_path / "cam.1.key_secret")
    assert (tmp_path / "cam.1.key_secret").stat().st_mode & 0o077 == 0
    assert pair[1] not in (tmp_path / "cam.1.key").read_bytes()
    assert "exists" in run("keygen", tmp_path / "cam.1").output
    assert keys.key_pair(tmp_path / "cam.1.key_secret") == pair
    assert "no client could connect" in run("serve", "--key", tmp_path / "cam.1.key_secret").output


def test_keys_decide_who_reads_and_who_writes(tmp_path, open_socket, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("readers").mkdir()
    for name in ("server", "writer", "readers/reader", "stranger"):
        keys.generate(name)
    arguments = (
        "--bind tcp://127.0.0.1:* --key server.key_secret --allow-read readers --allow-write writer.key"
    )
    streams = "--input pull ipc://in --output push ipc://out"

    def client(name):
        return Client(server.address, key=f"{name}.key_secret", server_key="server.key")

    def stream(pattern, address, name):
        return open_socket(pattern, address, **curve(name))

    with ServerProcess(*arguments.split(), *streams.split()) as server:
        with client("writer") as writer, client("readers/reader") as reader:
            writer.learn([1.0], "ada")
            assert reader.recognize([1.0]).label == "ada"
            for write in (
                lambda: reader.observe([1.0]),
                lambda: reader.forget("ada"),
                reader.drop,
                lambda: reader.save("m"),
                lambda: reader.backup("b"),
            ):
                with pytest.raises(ForbiddenError, match="may only read"):
                    write()
        with client("stranger") as stranger, pytest.raises(ForbiddenError, match="does not list"):
            stranger.ping()
        with Client(server.address) as keyless, pytest.raises(ForbiddenError, match="asks for keys"):
            keyless.ping()
        with (
            Client(server.address, key="writer.key_secret", server_key="stranger.key") as mistaken,
            pytest.raises(ForbiddenError, match="not that server's public key"),
        ):
            mistaken.ping()

        spy, sink = stream(zmq.PULL, "ipc://out", "stranger"), stream(zmq.PULL, "ipc://out", "readers/reader")
        learn = {"op": "learn", "x": [2.0], "label": "bo"}
        stream(zmq.PUSH, "ipc://in", "stranger").send_json(learn)
        open_socket(zmq.PUSH, "ipc://in").send_json(learn)
        stream(zmq.PUSH, "ipc://in", "readers/reader").send_json(learn)
        assert sink.recv_json()["error"]["code"] == "forbidden"
        stream(zmq.PUSH, "ipc://in", "writer").send_json(learn)
        assert sink.recv_json() == {"ok": True, "result": 1, "number": 2}
        assert not sink.poll(100)
        assert not spy.poll(0)


GRANTS = """
[[allow]]
keys = "acme.key"
write = ["acme-*"]
read = ["shared"]
"""


def test_a_key_is_limited_to_its_models_on_every_socket_until_the_lists_change(
    tmp_path, open_socket, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("server", "admin", "acme"):
        keys.generate(name)
    Path("access.toml").write_text(GRANTS)
    arguments = "--key server.key_secret --allow-write admin.key --access access.toml --memory"
    streams = "--input pull ipc://in --output push ipc://out --events pub ipc://events"
    with (
        ServerProcess(*arguments.split(), *streams.split()) as server,
        Client(server.address, key="admin.key_secret", server_key="server.key") as admin,
        Client(server.address, key="acme.key_secret", server_key="server.key") as acme,
    ):
        models = ["acme-1", "other", "shared", "shared-not"]
        for model in models:
            admin.using(model).create()
        assert list(acme.stats()["models"]) == ["acme-1", "shared"]
        assert (acme.using("acme-1").learn([1.0], "ada"), len(acme.using("shared"))) == (0, 0)
        with pytest.raises(ForbiddenError, match="may only read"):
            acme.using("shared").learn([1.0], "ada")
        assert acme.backup("backup") == ["acme-1"]
        for model in ("other", "shared-not", "acme", "missing"):
            with pytest.raises(ForbiddenError, match="no rights"):
                len(acme.using(model))

        labels = iter(range(10_000))

        def heard(subscriber):
            """The topics of one event from each model, once it is known that the subscription stands."""
            while not subscriber.poll(20):
                admin.using("acme-1").learn([1.0], next(labels))
            for model in [*models[1:], "acme-1"]:
                admin.using(model).learn([1.0], label := next(labels))
            topics = set()
            while True:
                topic, event = subscriber.recv_multipart()
                topics.add(topic.decode())
                if json.loads(event)["label"] == label:
                    return topics

        def reload(text, answer):
            before = server.log.count(answer)
            Path("access.toml").write_text(text)
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: server.log.count(answer) > before)

        limited, full = (
            open_socket(zmq.SUB, "ipc://events", subscribe=b"", **curve(name)) for name in ("acme", "admin")
        )
        assert heard(limited) == {"acme-1/", "shared/"}
        assert heard(full) == {f"{model}/" for model in models}

        spy = open_socket(zmq.PULL, "ipc://out", **curve("acme"))
        eventually(lambda: "from a PUSH socket" in server.log)
        sink, source = (
            open_socket(zmq.PULL, "ipc://out", **curve("admin")),
            open_socket(zmq.PUSH, "ipc://in", **curve("acme")),
        )
        for model in ("other", "shared"):
            source.send_json({"op": "len", "model": model})
        assert [sink.recv_json()["ok"] for _ in range(2)] == [False, True]
        assert not spy.poll(0)

        faulty = open_socket(zmq.XSUB, "ipc://events", **curve("acme"))
        faulty.send(b"no subscription")
        eventually(lambda: "sent data to the events socket" in server.log)

        reload("[[allow]", "stay as they were")
        assert len(acme.using("shared"))
        while limited.poll(50):
            limited.recv_multipart()
        reload(GRANTS.replace("shared", "other"), "reloaded")
        assert heard(limited) == {"acme-1/", "other/"}
        reload("", "reloaded")
        with pytest.raises(ForbiddenError, match="does not list"):
            acme.ping()


def test_a_limited_key_hears_that_its_own_streamed_request_was_malformed(tmp_path, open_socket, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("server", "acme"):
        keys.generate(name)
    Path("access.toml").write_text(GRANTS)
    arguments = (
        "--key server.key_secret --access access.toml --memory --input pull ipc://in --output pub ipc://out"
    )
    with ServerProcess(*arguments.split()):
        sink = open_socket(zmq.SUB, "ipc://out", subscribe=b"", **curve("acme"))
        source = open_socket(zmq.PUSH, "ipc://in", **curve("acme"))
        while not sink.poll(20):
            source.send_json({"op": "len", "model": "shared"})
        for model in ("other", 7, "acme-1"):
            source.send_json({"op": "observe", "model": model, "x": [1.0, None], "key": model})
        while (frames := sink.recv_multipart())[0] == b"shared/":
            pass
        assert (frames[0], json.loads(frames[1])["key"]) == (b"acme-1/", "acme-1")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GRANTS.replace("write", "wirte"), "unknown field `wirte`"),
        (GRANTS.replace("acme-*", "*-acme"), "matches no model"),
        (GRANTS.replace("acme.key", ""), "length >= 1"),
    ],
)
def test_a_faulty_access_file_is_named(tmp_path, text, words):
    (tmp_path / "access.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        Access(zmq.curve_keypair(), file=tmp_path / "access.toml")


def test_a_proxy_whose_server_is_down_is_not_taken_for_a_wrong_key():
    def hang_up_on_all():
        with suppress(OSError):
            while True:
                proxy.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(0.5)
        threading.Thread(target=hang_up_on_all).start()
        with Client(f"tcp://127.0.0.1:{proxy.getsockname()[1]}", 0.7) as client, pytest.raises(NoReplyError):
            client.ping()
