"""Tables as they are: what categories and blank cells cost in errors and in time.

python benchmarks/tables.py --data DIR [NAME...]

A NAME is a .csv.gz with a `label` column and a `group` that is 0 for training, or an .npz set.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from openknn import Recognizer

MOST_QUERIES = 4_000


def load(folder, name):
    """Features, labels, and which rows are for training."""
    if name.endswith(".npz"):
        data = np.load(folder / name)
        frame = pd.DataFrame(np.vstack([data["X_train"], data["X_test"]])).add_prefix("x")
        labels = np.concatenate([data["y_train"], data["y_test"]])
        return frame, labels, np.arange(len(frame)) < len(data["X_train"])
    frame = pd.read_csv(folder / name)
    return frame.drop(columns=["label", "group"]), frame["label"].to_numpy(), frame["group"].to_numpy() == 0


def blanked(frame, share):
    return frame.mask(np.random.default_rng(0).random(frame.shape) < share)


def report(title, model, frame, labels):
    start = time.process_time()
    verdicts = model.recognize_many(frame)
    each = (time.process_time() - start) / len(frame)
    is_known, is_taken = np.isin(labels, list(model.classes)), verdicts.status == "known"
    accuracy = np.mean(verdicts.candidate[is_known] == labels[is_known])
    wrong, accepted = np.mean(verdicts.label[is_known] != labels[is_known]), is_taken[~is_known].mean()
    print(
        f"  {title:28} accuracy {accuracy:.4f}  false rejects {1 - is_taken[is_known].mean():.4f}"
        f"  false accepts {accepted:.4f}  open-set error {(wrong + accepted) / 2:.4f}  {each * 1e6:.0f} us",
        flush=True,
    )


def taught(frame, labels):
    model = Recognizer()
    model.learn_many(frame, labels)
    return model


def best_time(function):
    times = []
    for _ in range(3):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def compare_rates(frame, labels):
    model, rows = taught(frame[:1_000], labels[:1_000]), frame[:1_000].to_dict("records")
    vectors = [example.vector for example in model.examples()]
    singly = [best_time(lambda X=X: list(map(model.recognize, X))) for X in (vectors, rows)]
    together = [best_time(lambda X=X: model.recognize_many(X)) for X in (np.array(vectors), rows)]
    print(
        f"  rate of dicts to vectors: {singly[0] / singly[1]:.2f}, in a batch {together[0] / together[1]:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("names", nargs="*", default=["nsl_kdd.csv.gz", "hapt.npz"])
    arguments = parser.parse_args()
    for name in arguments.names:
        print(name)
        frame, labels, is_taught = load(arguments.data, name)
        asked = np.random.default_rng(0).permutation(np.flatnonzero(~is_taught))[:MOST_QUERIES]
        if np.isin(labels[asked], labels[is_taught]).all():
            is_taught &= ~np.isin(labels, np.unique(labels)[::4])
        if len(coded := pd.get_dummies(frame, dtype=float).columns) > frame.shape[1]:
            vectors = pd.get_dummies(frame, dtype=float).to_numpy()
            model = taught(vectors[is_taught], labels[is_taught])
            report(f"one-hot, {len(coded)} wide", model, vectors[asked], labels[asked])
            compare_rates(frame, labels)
        model = taught(frame[is_taught], labels[is_taught])
        report("as it is", model, frame.iloc[asked], labels[asked])
        for share in 0.05, 0.25:
            report(
                f"{share:.0%} of the queries blank", model, blanked(frame.iloc[asked], share), labels[asked]
            )
        frame = blanked(frame, 0.05)
        report(
            "5% of all cells blank",
            taught(frame[is_taught], labels[is_taught]),
            frame.iloc[asked],
            labels[asked],
        )


if __name__ == "__main__":
    main()
