"""Split a batch over the cores that this process may use."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from openknn.errors import InputError

_PARTS_PER_THREAD = 4  # so that a core that is busy with something else holds nobody up for long


def in_parallel(work: Callable[[int, int], object], count: int, grain: int = 1) -> None:
    """Call `work(start, stop)` on ranges that together cover `range(count)`, on all allowed cores.

    `work` should spend its time in kernels, which release the GIL. `grain` is the fewest items that are
    worth a thread, about 0.3 ms of work. The threads end with the call, so forking stays safe.

    Examples
    --------
    >>> squares = [0] * 4
    >>> def work(start, stop):
    ...     squares[start:stop] = [i * i for i in range(start, stop)]
    >>> in_parallel(work, 4)
    >>> squares
    [0, 1, 4, 9]
    """
    most = count // max(grain, 1)
    threads = min(most, thread_count()) if most > 1 else 1
    if threads == 1:
        work(0, count)
        return
    parts = min(most // threads, _PARTS_PER_THREAD) * threads
    ranges = deque((count * part // parts, count * (part + 1) // parts) for part in range(parts))
    at_work = [threading.Lock() for _ in range(threads - 1)]

    def take_ranges() -> None:
        while next_range := _pop(ranges):
            work(*next_range)

    def help_out(lock: Any) -> None:
        with lock:
            take_ranges()

    with ThreadPoolExecutor(threads - 1) as pool:
        try:
            others = [pool.submit(help_out, lock) for lock in at_work]
            take_ranges()
            for other in others:
                other.result()
        except BaseException:
            _call_off(ranges, at_work)
            raise


def _pop(ranges: deque) -> tuple[int, int] | None:
    try:
        return ranges.popleft()
    except IndexError:
        return None


def _call_off(ranges: deque, at_work: list[Any]) -> None:
    """Wait for the ranges in hand, whatever comes: the caller may go on to free what their kernels read."""
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            ranges.clear()
            for lock in at_work:
                with lock:
                    pass
            return


def thread_count() -> int:
    """How many threads one call may keep busy: `OPENKNN_THREADS`, or else the cores that it may use."""
    if not (setting := os.environ.get("OPENKNN_THREADS", "").strip()):
        return _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)
    if not setting.isdecimal() or not int(setting):
        raise InputError(f"OPENKNN_THREADS must be a whole number of 1 or more; got {setting!r:.80}")
    return int(setting)


@functools.cache
def _cores(affinity: int | None) -> int:
    """Within a container's CPU quota, which is slow to read, and so is read once for each affinity."""
    from joblib import cpu_count

    return cpu_count()
