"""Split a batch over the cores that this process may use."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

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
    ranges = iter([(count * part // parts, count * (part + 1) // parts) for part in range(parts)])

    def take_ranges() -> None:
        for start, stop in ranges:
            work(start, stop)

    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(take_ranges) for _ in range(threads - 1)]
        take_ranges()
    for other in others:
        other.result()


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
