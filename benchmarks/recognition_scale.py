"""What `enroll`, `rename` and `forget` cost with 10,000 and with 100,000 classes, beside one search.

python benchmarks/recognition_scale.py
"""

import time

import numpy as np

from openknn import Recognizer

WIDTH, CALLS = 512, 60


def milliseconds(call, arguments):
    """The median call, in CPU time. A rare one measures the model again, which costs many searches."""
    times = []
    for each in arguments:
        start = time.process_time()
        call(*each)
        times.append(time.process_time() - start)
    return 1e3 * np.median(times)


def measure(n_classes):
    rng, model = np.random.default_rng(0), Recognizer()
    model.learn_many(rng.standard_normal((n_classes, WIDTH), "f4"), range(n_classes))
    photos = [
        row + 0.3 * rng.standard_normal((3, WIDTH), "f4") for row in rng.standard_normal((CALLS, WIDTH), "f4")
    ]
    search = milliseconds(model.recognize_many, zip(photos))
    enroll = milliseconds(model.enroll, ((f"new {n}", rows) for n, rows in enumerate(photos)))
    rename = milliseconds(model.rename, ((n, f"old {n}") for n in range(CALLS)))
    merge = milliseconds(model.rename, ((n, n + CALLS) for n in range(CALLS, 2 * CALLS)))
    forget = milliseconds(model.forget, zip(range(3 * CALLS, 4 * CALLS)))
    print(
        f"{n_classes:7,} classes, ms: search {search:.3f}  enroll less search {enroll - search:.3f}"
        f"  rename {rename:.3f}  merge {merge:.3f}  forget {forget:.3f}"
    )


if __name__ == "__main__":
    measure(10_000)
    measure(100_000)
