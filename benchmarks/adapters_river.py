"""Predict-then-learn through dicts, beside river's default KNNClassifier, on one core.

Both take the same shuffled rows. river keeps the last 1,000 and openknn all of them. A point that openknn
turns away counts as an error.
"""

from itertools import islice
from time import perf_counter

from search_setup import np, set_parser

# isort: split
from report import figures, heading, row
from river import neighbors

from openknn.river import OpenSetClassifier


def run(model, rows):
    """The seconds from the start to the end of each row, and whether each prediction was right."""
    right, ends, start = [], [], perf_counter()
    for x, y in rows:
        right.append(model.predict_one(x) == y)
        model.learn_one(x, y)
        ends.append(perf_counter())
    return np.array(ends) - start, np.array(right)


def main():
    parser = set_parser(__doc__, "letter clinc150")
    parser.add_argument("--rows", type=int, help="stop after this many")
    options = parser.parse_args()
    heading("Set", "Rows", "river, rows a second", "openknn", "Ratio", "river, accuracy", "openknn")
    for name in options.sets:
        arrays = np.load(options.data / f"{name}.npz")
        order = np.random.default_rng(0).permutation(len(arrays["y_train"]))[: options.rows]
        X, y = arrays["X_train"][order].astype(float), arrays["y_train"][order].tolist()
        keys = [f"x{column}" for column in range(X.shape[1])]
        rows = [(dict(zip(keys, x, strict=True)), label) for x, label in zip(X.tolist(), y, strict=True)]
        run(OpenSetClassifier(), islice(rows, 2_000))  # loads the kernels
        peer_ends, peer_right = run(neighbors.KNNClassifier(), rows)
        ends, right = run(OpenSetClassifier(), rows)
        for count in sorted({min(3_000, len(rows)), len(rows)}):
            peer_rate, rate = count / peer_ends[count - 1], count / ends[count - 1]
            rates = figures([peer_rate, round(rate, -2)], ",.0f")
            accuracies = figures([peer_right[:count].mean(), right[:count].mean()], ".3f")
            row(name, f"{count:,}", *rates, f"{rate / peer_rate:.1f}x", *accuracies)


if __name__ == "__main__":
    main()
