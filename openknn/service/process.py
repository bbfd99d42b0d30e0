"""A server in a child process, for demonstrations and tests."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from openknn.errors import ServiceError


class ServerProcess:
    """`openknn serve` with these arguments, running while the `with` block does.

    Its socket, its log and (unless the arguments say `--data` or `--memory`) its data are in a temporary
    folder. Keyword arguments go to `subprocess.Popen`.

    Attributes
    ----------
    address : str
        Where it listens.
    folder : Path
        The temporary folder, with the data in `folder / "data"`.
    """

    command: tuple[str, ...] = (sys.executable, "-m", "openknn")

    def __init__(self, *arguments: object, **popen: Any) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="openknn-")
        self.folder = Path(self._temporary.name)
        self.address = f"ipc://{self.folder}/socket"
        self.arguments, self._popen = [str(argument) for argument in arguments], popen
        if not {"--data", "--memory"} & set(self.arguments):
            self.arguments += ["--data", str(self.folder / "data")]

    @property
    def log(self) -> str:
        """What the server has written since it last started."""
        return (self.folder / "log").read_text()

    def start(self) -> None:
        """Start it, or start it again on the same data, and wait until it listens."""
        command = [*self.command, "serve", "--bind", self.address, *self.arguments]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log, **self._popen)
        while True:
            ended = self.process.poll() is not None
            address, newline, _ = self.log.partition("listening on ")[2].partition("\n")
            if newline:
                self.address = address
                return
            if ended:
                raise ServiceError(f"the server did not start:\n{self.log}")
            time.sleep(0.02)

    def stop(self) -> int:
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait()

    def kill(self) -> None:
        """End it as a crash would."""
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._temporary:
            self.stop()
