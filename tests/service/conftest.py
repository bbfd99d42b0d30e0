import itertools

import numpy as np
import pytest
import zmq

from openknn import Client
from openknn.service.process import ServerProcess

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _no_default_server(tmp_path, monkeypatch):
    """Keep every default inside the test's own folder."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    for name in ("ADDRESS", "CLIENT_KEY", "SERVER_KEY"):
        monkeypatch.delenv(f"OPENKNN_{name}", raising=False)


@pytest.fixture(scope="package")
def server():
    with ServerProcess() as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def name():
    return f"model-{next(_numbers)}"


@pytest.fixture
def client(server, name):
    """A client of a new, empty model on the shared server."""
    with Client(server.address, model=name) as client:
        client.create()
        yield client
        client.drop()


@pytest.fixture
def open_socket():
    """Opens plain ZeroMQ sockets, whose reads give up after a while."""
    context, sockets = zmq.Context(), []

    def open_socket(pattern, address, *, bind=False, **options):
        socket = context.socket(pattern)
        sockets.append(socket)
        for option, value in ({"rcvtimeo": 20_000} | options).items():
            setattr(socket, option, value)
        (socket.bind if bind else socket.connect)(address)
        return socket

    yield open_socket
    context.destroy(linger=0)


@pytest.fixture
def blobs(rng):
    """120 points of three classes, whose labels a careless format would confuse."""
    codes = np.arange(120) % 3
    X = rng.normal(size=(120, 6)) + 6 * np.eye(6)[codes]
    return X.astype("f4"), [["ada", 1, "1"][code] for code in codes]
