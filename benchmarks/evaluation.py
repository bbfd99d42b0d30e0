"""Whether the ranges of `openknn evaluate` hold what the later rows of a set then give.

python benchmarks/evaluation.py --data DIR [SET ...]

A fifth of the classes are left out of the early rows, so that the later ones have strangers.
"""

import argparse
from pathlib import Path

import numpy as np
from report import heading, row

from openknn import Recognizer
from openknn.cli.evaluation.methods import by_hiding
from openknn.cli.evaluation.trials import taught
from openknn.cli.sampling import Sample


def report(name, data, with_sessions, share_unseen):
    labels = np.random.default_rng(0).permutation(np.unique(data["y_train"]))
    known = labels[round(share_unseen * len(labels)) :]
    is_early = np.isin(data["y_train"], known)
    X, y = data["X_train"][is_early].astype(np.float32), data["y_train"][is_early].astype(object)
    sessions = (data["session_train"][is_early].astype(np.int32) + 1) * with_sessions
    foreseen = by_hiding(Recognizer(), Sample(X, y, len(X), sessions), name)
    is_accepted = taught(X, y, sessions, {}).recognize_many(data["X_test"]).status == "known"
    is_known = np.isin(data["y_test"], known)
    cells, ranges = [], (foreseen.false_reject_range, foreseen.false_accept_range)
    for (low, high), errors in zip(ranges, (~is_accepted[is_known], is_accepted[~is_known]), strict=True):
        cells += [f"{100 * low:.1f} to {100 * high:.1f}", f"{100 * errors.mean():.1f}"]
    row(name, "given" if with_sessions else "not given", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["hapt", "outdoor", "keystroke"], help="with sessions")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--unseen", type=float, default=0.2, help="the share of classes to leave out")
    args = parser.parse_args()
    heading("Set", "Sessions", "False rejects foreseen", "Later", "False accepts foreseen", "Later")
    for name in args.sets:
        data = dict(np.load(args.data / f"{name}.npz"))
        for with_sessions in True, False:
            report(name, data, with_sessions, args.unseen)


if __name__ == "__main__":
    main()
