"""Predict-then-learn through dicts, beside river's default KNNClassifier, on one core.

Both take the same shuffled stream from its start. river's window stops growing at 1,000 points, so its
rate is taken on the first `--peer-rows` rows; openknn keeps every point, and runs to the end.
A point that openknn turns away counts as an error.
"""

from itertools import islice
from time import perf_counter

from search_setup import np, set_parser

# isort: split
from river import neighbors

from openknn.river import OpenSetClassifier


def run(model, rows):
    """Rows a second, and whether each prediction was right."""
    right, start = [], perf_counter()
    for x, y in rows:
        right.append(model.predict_one(x) == y)
        model.learn_one(x, y)
    return len(right) / (perf_counter() - start), np.array(right)


def main():
    parser = set_parser(__doc__, "letter clinc150")
    parser.add_argument("--peer-rows", type=int, default=2_000)
    options = parser.parse_args()
    for name in options.sets:
        arrays = np.load(options.data / f"{name}.npz")
        order = np.random.default_rng(0).permutation(len(arrays["y_train"]))
        X, y = arrays["X_train"][order].astype(float), arrays["y_train"][order].tolist()
        keys = [f"x{column}" for column in range(X.shape[1])]
        rows = [(dict(zip(keys, row, strict=True)), label) for row, label in zip(X.tolist(), y, strict=True)]
        run(OpenSetClassifier(), islice(rows, 2_000))  # loads the kernels
        peer_rate, peer_right = run(neighbors.KNNClassifier(), rows[: options.peer_rows])
        print(f"{name}: river {peer_rate:,.0f} rows/s; accuracy {peer_right.mean():.3f}", end="")
        print(f", with a full window {peer_right[1_000:].mean():.3f}")
        for part, abstain in (rows[: options.peer_rows], True), (rows, True), (rows, False):
            rate, right = run(OpenSetClassifier(abstain=abstain), part)
            print(
                f"  openknn, {len(part):,} rows, {abstain=}: {rate:,.0f} rows/s, "
                f"{rate / peer_rate:.0f}x; accuracy {right.mean():.3f}"
            )


if __name__ == "__main__":
    main()
