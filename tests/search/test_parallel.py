import threading

import pytest

from openknn.errors import InputError
from openknn.search.parallel import in_parallel


def test_one_setting_gives_the_number_of_threads(monkeypatch):
    for count in (1, 3):
        monkeypatch.setenv("OPENKNN_THREADS", str(count))
        together, threads = threading.Barrier(count, timeout=20), set()

        def work(start, stop, together=together, threads=threads):
            threads.add(threading.get_ident())
            together.wait()

        in_parallel(work, 12)
        assert len(threads) == count
    monkeypatch.setenv("OPENKNN_THREADS", "all")
    with pytest.raises(InputError, match="OPENKNN_THREADS must be a whole number"):
        in_parallel(work, 12)
