"""A system without socket files, as Windows is."""

import json
import sys

import pytest
import zmq

from openknn import Client
from openknn.errors import ForbiddenError, NoReplyError, ServiceError
from openknn.service import addresses, loopback
from openknn.service.process import ServerProcess
from openknn.service.sockets import Sockets

WITHOUT_IPC = "import zmq, openknn.cli.main as m; zmq.has = lambda name: name != 'ipc'; m.main()"


def test_the_default_server_listens_on_loopback_for_its_owner_alone(monkeypatch):
    monkeypatch.setattr(zmq, "has", lambda name: name != "ipc")
    monkeypatch.setattr(ServerProcess, "command", (sys.executable, "-c", WITHOUT_IPC))
    path = addresses.home() / "socket"
    with Client(timeout=0.2) as client:
        with pytest.raises(NoReplyError, match="running"):
            client.ping()
        client.timeout = 60
        with ServerProcess("--bind", addresses.default_address()) as server:
            assert client.learn([1.0], "ada") == 0
            assert path.stat().st_mode & 0o077 == 0
            endpoint = json.loads(path.read_bytes())[0]
            assert endpoint.startswith("tcp://127.0.0.1:")
            with Client(endpoint) as stranger, pytest.raises(ForbiddenError, match="asks for keys"):
                stranger.ping()
            with Sockets(None) as sockets, pytest.raises(ServiceError, match="another server"):
                sockets.open_for_owner(path)
            keys = loopback.read(path)
            server.kill()
            server.start()
            assert client.classes == {"ada": 1}
            assert loopback.read(path).secret != keys.secret
    assert not path.exists()
