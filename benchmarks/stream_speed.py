"""What an endless stream costs: each verb beside `recognize`, and memory and time over millions of points.

python benchmarks/stream_speed.py verbs|endless [SET ...] --data DIR
"""

import resource
import time

import numpy as np
from quality_setup import main, read
from report import heading, row

import openknn

CAP = 10_000
CALLS, ROUNDS = 2_500, 4
ENDLESS = 5_000_000


class Source:
    """A set's rows, each moved a little toward a random other. A quarter of the classes are new."""

    def __init__(self, name):
        self.X, self.y = read(name)[:2]
        self.rng, self.known = np.random.default_rng(0), np.flatnonzero(self.y % 4)

    def rows(self, count, known_only=False):
        rows = self.rng.choice(self.known if known_only else len(self.X), count)
        return 0.8 * self.X[rows] + 0.2 * self.X[self.rng.choice(len(self.X), count)], self.y[rows].tolist()


def seconds(call, *columns):
    start = time.process_time()
    for arguments in zip(*columns, strict=True):
        call(*arguments)
    return time.process_time() - start


def verbs(sets):
    """CPU time a point, with all upkeep, on a model at its cap with a full buffer of novel points."""
    heading("Set", "`recognize`", "`observe`", "`observe_many`", "`learn`")
    for name in sets:
        source, model = Source(name), openknn.Recognizer(max_points=CAP)
        for _ in range(2):
            model.learn_many(*source.rows(CAP, known_only=True))
        model.observe_many(source.rows(15_000)[0])
        totals = np.zeros(4)
        for _ in range(ROUNDS):
            totals += [
                seconds(model.recognize, source.rows(CALLS)[0]),
                seconds(model.observe, source.rows(CALLS)[0]),
                seconds(model.observe_many, [source.rows(CALLS)[0]]),
                seconds(model.learn, *source.rows(CALLS, known_only=True)),
            ]
        multiples = [f"{multiple:.2f}x" for multiple in totals[1:] / totals[0]]
        row(name, f"{1e6 * totals[0] / (CALLS * ROUNDS):.1f} µs", *multiples)


def endless(sets):
    """Half the points are learned and half observed, one at a time."""
    heading("Set", "µs a point, over the tenths", "Peak MB after one tenth", "After all")
    for name in sets:
        source, model = Source(name), openknn.Recognizer(max_points=CAP)
        times, peaks = [], []
        for _ in range(10):
            spent = 0
            for _ in range(ENDLESS // 10 // 200):
                spent += seconds(model.learn, *source.rows(100, known_only=True))
                spent += seconds(model.observe, source.rows(100)[0])
            times.append(1e7 * spent / ENDLESS)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1_024)
        row(name, f"{min(times):.1f} to {max(times):.1f}", peaks[0], peaks[-1])


if __name__ == "__main__":
    main(__doc__, {verbs: "letter keystroke banking77 mnist", endless: "letter"})
