"""Whether the ranges of `openknn evaluate` hold what the later rows of a set then give.

python benchmarks/evaluation.py --data DIR hapt outdoor keystroke

A fifth of the classes are left out of the early rows, so that the later ones have strangers.
"""

import argparse
from pathlib import Path

import numpy as np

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
    for kind, errors in ("false_reject", ~is_accepted[is_known]), ("false_accept", is_accepted[~is_known]):
        if len(errors):
            low, high = getattr(foreseen, f"{kind}_range")
            print(
                f"{name}, {'with' if with_sessions else 'no'} sessions, {kind}:",
                f"measured {getattr(foreseen, kind):.1%}, rates {getattr(foreseen.rates, kind):.1%},",
                f"range {low:.1%} to {high:.1%}; later {errors.mean():.1%}",
                "" if low <= errors.mean() <= high else "OUTSIDE",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", help="names of .npz files with sessions")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--unseen", type=float, default=0.2, help="the share of classes to leave out")
    args = parser.parse_args()
    for name in args.sets:
        data = dict(np.load(args.data / f"{name}.npz"))
        for with_sessions in True, False:
            report(name, data, with_sessions, args.unseen)


if __name__ == "__main__":
    main()
