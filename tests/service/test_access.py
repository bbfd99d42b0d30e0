"""Who may connect, and what they may do. Every socket here is a file or on loopback."""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import zmq
from click.testing import CliRunner

from openknn import Client
from openknn.cli.main import main
from openknn.errors import ForbiddenError, InputError, NoReplyError, ServiceError
from openknn.service import addresses, keys
from openknn.service.process import ServerProcess
from openknn.service.server import Settings
from openknn.service.sockets import Sockets


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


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
        public, secret = keys.key_pair(f"{name}.key_secret")
        curve = {
            "curve_publickey": public,
            "curve_secretkey": secret,
            "curve_serverkey": keys.public_key("server.key"),
        }
        return open_socket(pattern, address, **curve)

    with ServerProcess(*arguments.split(), *streams.split()) as server:
        with client("writer") as writer, client("readers/reader") as reader:
            writer.learn([1.0], "ada")
            assert reader.recognize([1.0]).label == "ada"
            for write in (
                lambda: reader.observe([1.0]),
                lambda: reader.forget("ada"),
                reader.drop,
                lambda: reader.save("m"),
            ):
                with pytest.raises(ForbiddenError, match="may only read"):
                    write()
        with client("stranger") as stranger, pytest.raises(ForbiddenError, match="does not list"):
            stranger.ping()
        with Client(server.address, timeout=2) as keyless, pytest.raises((ForbiddenError, NoReplyError)):
            keyless.ping()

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
