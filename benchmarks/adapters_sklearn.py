"""`predict` beside KNeighborsClassifier at its quickest setting, both with a plain vote of 5, on one core.

The peer's algorithm and float type are chosen by a trial on the first queries.
"""

from functools import partial
from itertools import product

from search_setup import np, race, set_parser

# isort: split
from report import figures, heading, row
from sklearn.neighbors import KNeighborsClassifier

from openknn.sklearn import OpenSetClassifier


def quickest_peer(X, y, queries):
    # Trees take minutes to build on wide data, where they search no faster than brute force.
    algorithms = ("brute", "kd_tree", "ball_tree") if X.shape[1] <= 64 else ("brute",)
    settings = list(product(algorithms, ("float32", "float64")))
    peers = [
        KNeighborsClassifier(algorithm=algorithm).fit(X.astype(dtype), y) for algorithm, dtype in settings
    ]
    trials = [
        partial(peer.predict, queries[:256].astype(dtype))
        for peer, (_, dtype) in zip(peers, settings, strict=True)
    ]
    best = race(*trials, rounds=2).argmin()
    return peers[best], settings[best][1]


def count_ties(peer, queries):
    """The rows where two classes have the most votes, or the sixth neighbour is as near as the fifth."""
    if not len(queries):
        return 0
    votes, distances = np.sort(peer.predict_proba(queries)), peer.kneighbors(queries, 6)[0]
    return np.sum(np.isclose(votes[:, -1], votes[:, -2]) | np.isclose(distances[:, 4], distances[:, 5]))


def main():
    parser = set_parser(__doc__, "letter clinc150 mnist")
    parser.add_argument("--queries", type=int, default=1_000)
    options = parser.parse_args()
    heading(
        "Set", "Peer, µs a row", "openknn", "Ratio", "One row a call", "Labels that differ", "Ties among them"
    )
    for name in options.sets:
        arrays = np.load(options.data / f"{name}.npz")
        X, y, queries = arrays["X_train"], arrays["y_train"], arrays["X_test"][: options.queries]
        peer, dtype = quickest_peer(X, y, queries)
        ours = OpenSetClassifier(k=5, vote="uniform", metric="euclidean").fit(X.astype(dtype), y)
        queries = queries.astype(dtype)
        many, one = (
            race(*(partial(model.predict, batch) for model in (peer, ours))) / len(batch)
            for batch in (queries, queries[:1])
        )
        ratios = [f"{theirs / own:.1f}x" for theirs, own in (many, one)]
        differing = queries[peer.predict(queries) != ours.predict(queries)]
        row(name, *figures(many, ",.1f"), *ratios, len(differing), count_ties(peer, differing))


if __name__ == "__main__":
    main()
