"""Writing a snapshot while the model goes on changing.

`copied` and `forked` each fix the state as it is now, and return the rest of the work for another thread.
"""

import errno
import gc
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NoReturn

from openknn import archive
from openknn.archive import State

STUCK_SECONDS = 300  # for a child to copy the state; after that it is taken to wait for a lock, and ends

_forking = threading.Lock()  # filelock refuses a fork while another thread is in the middle of one

Job = Callable[[], None]
Writer = Callable[[Path, str, Callable[[], State]], Job]


def copied(path: Path, kind: str, get_state: Callable[[], State]) -> Job:
    """The caller waits while the state is copied, which for a gigabyte can take a second."""
    state = get_state()

    def finish() -> None:
        with archive.replacing(path, private=True) as file:
            _fill(file, kind, state)

    return finish


def forked(path: Path, kind: str, get_state: Callable[[], State]) -> Job:
    """The caller waits only for a fork. No other thread may be using the model, whose lock it could hold.

    The parent does the renaming, so a child that outlives a killed server changes nothing.
    """
    with ExitStack() as stack:
        file = stack.enter_context(archive.replacing(path, private=True))
        with _forking:
            child = os.fork()
        if not child:
            _fill_and_exit(file, kind, get_state)
        unfinished = stack.pop_all()

    def finish() -> None:
        with unfinished:
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                raise OSError(status, os.strerror(status) if status > 0 else "its writer was killed")

    return finish


def _fill_and_exit(file: BinaryIO, kind: str, get_state: Callable[[], State]) -> NoReturn:
    status = errno.ECANCELED
    try:
        gc.disable()  # no finalizer of the parent's may run here
        os.closerange(0, file.fileno())  # the folder's lock and the sockets must end with the server
        os.closerange(file.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        with suppress(OSError):  # if memory runs out, the system should end this process, not the server
            Path("/proc/self/oom_score_adj").write_text("1000")
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(STUCK_SECONDS)
        state = get_state()
        signal.alarm(0)
        _fill(file, kind, state)
        file.flush()
        status = 0
    except OSError as error:
        status = error.errno or status
    finally:
        os._exit(status)


def _fill(file: BinaryIO, kind: str, state: State) -> None:
    for piece in archive.pieces(kind, state):
        if file.write(piece) == archive.PIECE_BYTES:
            archive.sync(file.fileno())  # one long sync at the end would hold up those of the journal
