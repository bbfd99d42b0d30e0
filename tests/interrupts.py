"""Break a call off at a chosen line of the package, as Ctrl-C or a lack of memory could."""

import sys
from pathlib import Path

import openknn

PACKAGE = str(Path(openknn.__file__).parent)
# No signal is handled between the last line of a `with` block and the release of its lock, but a tracer is.
LOCKING = "transactions.py", "parallel.py", "jit.py"


def broken_off(call, *lines, error=KeyboardInterrupt):
    """Run `call`, raising `error` at the first of these lines, and at the second while it recovers.

    Returns the number of lines that ran, or None if it was broken off.
    """
    count, waiting = 0, list(lines)

    def trace(frame, event, _):
        nonlocal count
        name = frame.f_code.co_filename
        if not name.startswith(PACKAGE) or name.endswith(LOCKING):
            return None
        count += event == "line"
        if waiting and count >= waiting[0]:
            count, _ = 0, waiting.pop(0)
            sys.setprofile(resume if waiting else None)
            raise error
        return trace

    def resume(*_):  # Python drops a tracer that raises
        sys.setprofile(None)
        sys.settrace(trace)

    sys.settrace(trace)
    try:
        call()
    except error:
        return None
    finally:
        sys.setprofile(None)
        sys.settrace(None)
    return count
