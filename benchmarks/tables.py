"""Tables as they are: what categories and blank cells cost in errors.

python benchmarks/tables.py --data DIR [NAME...]

A NAME is a .csv.gz with a `label` column and a `group` that is 0 for training, or an .npz set.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from report import figures, heading, row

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


def report(name, title, model, frame, labels):
    verdicts = model.recognize_many(frame)
    is_known, is_taken = np.isin(labels, list(model.classes)), verdicts.status == "known"
    accuracy = np.mean(verdicts.candidate[is_known] == labels[is_known])
    shares = accuracy, np.mean(verdicts.label[is_known] != labels[is_known]), is_taken[~is_known].mean()
    row(name.partition(".")[0], title, *figures(100 * np.array(shares)))


def taught(frame, labels):
    model = Recognizer()
    model.learn_many(frame, labels)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("names", nargs="*", default=["nsl_kdd.csv.gz", "hapt.npz"])
    arguments = parser.parse_args()
    heading("Set", "Table", "Accuracy", "Not named rightly", "Strangers let in")
    for name in arguments.names:
        frame, labels, is_taught = load(arguments.data, name)
        asked = np.random.default_rng(0).permutation(np.flatnonzero(~is_taught))[:MOST_QUERIES]
        if np.isin(labels[asked], labels[is_taught]).all():
            is_taught &= ~np.isin(labels, np.unique(labels)[::4])
        if (coded := pd.get_dummies(frame, dtype=float).to_numpy()).shape != frame.shape:
            report(name, "one-hot", taught(coded[is_taught], labels[is_taught]), coded[asked], labels[asked])
        model, queries = taught(frame[is_taught], labels[is_taught]), frame.iloc[asked]
        report(name, "as it is", model, queries, labels[asked])
        for share in 0.05, 0.25:
            report(
                name,
                f"{share:.0%} of the queries' cells blank",
                model,
                blanked(queries, share),
                labels[asked],
            )
        frame = blanked(frame, 0.05)
        model = taught(frame[is_taught], labels[is_taught])
        report(name, "5% of all cells blank", model, frame.iloc[asked], labels[asked])


if __name__ == "__main__":
    main()
