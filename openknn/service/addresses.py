"""Where a server lives by default, and which addresses only this machine can reach."""

import ipaddress
import os
from pathlib import Path


def home() -> Path:
    """The folder of the default socket and the default data."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "openknn"


def default_address() -> str:
    return f"ipc://{home()}/socket"


def socket_file(address: str) -> Path | None:
    """The file of an ipc address. An abstract socket (`@name`) has none, and so no permissions."""
    scheme, _, place = address.partition("://")
    return Path(place) if scheme == "ipc" and place and place[0] not in "@*" else None


def is_local(address: str) -> bool:
    """Whether this is a socket file or a loopback address. A host's name may stand for anything."""
    scheme, _, place = address.partition("://")
    if scheme != "tcp":
        return socket_file(address) is not None
    try:
        return ipaddress.ip_address(place.rpartition(":")[0].strip("[]")).is_loopback
    except ValueError:
        return False


def spelled_out(address: str) -> str:
    """ZeroMQ cannot bind to "localhost"."""
    return address.replace("tcp://localhost:", "tcp://127.0.0.1:")
