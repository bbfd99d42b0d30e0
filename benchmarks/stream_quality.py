"""Discovery and pruning on real data, beside offline clustering and the classic rules.

python benchmarks/stream_quality.py discover|unaided|identities|prune [SET ...] --data DIR
"""

import copy
from collections import Counter

import numpy as np
from quality_setup import LARGE, labels, main, nearest, read, scored, split, trained
from report import figures, heading, row
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans
from sklearn.metrics import pair_confusion_matrix, pairwise_distances

import openknn


def shuffled(name, seed=0):
    X, y, T, t = read(name)
    order = np.random.default_rng(seed).permutation(len(X) + len(T))
    return np.r_[X, T][order], np.r_[y, t][order]


def capped(X, y, **options):
    model = openknn.Recognizer(max_points=len(X) // 10, **options)
    for x, label in zip(X, y.tolist(), strict=True):
        model.learn(x, label)
    return model


def commonest(values):
    return int(np.bincount(values).argmax())


def discovered(name):
    X, y, T, t = read(name)
    rng = np.random.default_rng(0)
    new = rng.permutation(y.max() + 1)[: max(2, round((y.max() + 1) / 4))]
    first, stream = np.array_split(rng.permutation(len(X))[:10_000], 2)
    first, test = first[~np.isin(y[first], new)], rng.permutation(len(T))[:4_000]
    T, t, is_new = T[test], t[test], np.isin(t[test], new)

    def outcome(answer, n_groups):
        return (
            100 * np.mean((answer == t)[is_new]),
            100 * np.mean((answer == t)[~is_new]),
            n_groups / len(new),
        )

    model = trained(X[first], y[first])
    truth = dict(zip(model.observe_many(X[stream]).id, y[stream], strict=True))
    groups = model.groups()
    for group in groups:
        model.name(group.id, commonest([truth[id] for id in group.members]))
    yield outcome(labels(model.recognize_many(T).candidate), len(groups))

    distance = nearest(X[first], y[first], X[stream])[1]
    held = stream[distance > np.quantile(distance[~np.isin(y[stream], new)], 0.95)]
    for clusterer in HDBSCAN(min_cluster_size=5, copy=True), KMeans(2 * len(new), n_init=3, random_state=0):
        clusters = clusterer.fit_predict(X[held])
        names = np.array([commonest(y[held][clusters == each]) for each in range(clusters.max() + 1)])
        rows, named = np.r_[first, held[clusters >= 0]], np.r_[y[first], names[clusters[clusters >= 0]]]
        yield outcome(nearest(X[rows], named, T)[0], len(names))


def table(columns, sets, measure, cell):
    heading("Set", *columns)
    rows = []
    for name in [*sets, "**mean**"]:
        rows.append(list(measure(name)) if name in sets else np.mean(rows, axis=0))
        row(name, *(cell.format(*each) for each in rows[-1]))


def discover(sets):
    """Half the rows come unlabelled, with a quarter of the classes new. Each group is then named once."""
    table(["openknn", "HDBSCAN", "k-means"], sets, discovered, "{:.1f}, {:.1f}, {:.1f}")


def founded_in_vain(X, y):
    """The classes that `auto_enroll` founds on 10,000 points of known classes, or on all that a set has."""
    taught = int(np.clip(len(X) - 10_000, 990, 5_000))
    model = trained(X[:taught], y[:taught], auto_enroll=True)
    before = len(model.classes)
    model.observe_many(X[taught : taught + 10_000])
    return len(model.classes) - before


def unaided(sets):
    """The classes that an empty model founds on 6,000 points, and how they sort 2,000 more."""
    heading("Set", "True classes", "Founded", "Fresh points known", "Purity", "Founded in vain")
    for name in sets:
        (X, y), model = shuffled(name), openknn.Recognizer(auto_enroll=True)
        model.observe_many(X[:6_000])
        answers = zip(model.recognize_many(X[6_000:8_000]).label, y[6_000:8_000], strict=True)
        pairs = Counter(pair for pair in answers if pair[0] is not None)
        purity = (
            sum({label: count for (label, _), count in pairs.most_common()[::-1]}.values()) / pairs.total()
        )
        shares = figures([pairs.total() / 2_000, purity], ".0%")
        row(name, y.max() + 1, len(model.classes), *shares, founded_in_vain(X, y))


def pairwise_f1(answers, y):
    """A row with the answer None or -1 is paired with no other."""
    keys = [f"row {row}" if answer in (None, -1) else str(answer) for row, answer in enumerate(answers)]
    (_, joined), (parted, right) = pair_confusion_matrix(y, keys)
    return 2 * right / (2 * right + joined + parted)


def identities(sets):
    """How an empty model sorts all rows of the classes that have ten or more, over three shuffles.

    Its labels are read in two ways: by recognising each row again, and as they were given in the stream, by a
    verdict or by enrolment. DBSCAN has the cosine radius and the core size that are best with hindsight.
    """

    def frequent(name, seed):
        X, y = shuffled(name, seed)
        is_kept = np.bincount(y)[y] >= 10
        return X[is_kept], y[is_kept]

    def once(X, y):
        model = openknn.Recognizer(auto_enroll=True)
        verdicts = model.observe_many(X)
        enrolled = {example.id: example.label for example in model.examples()}
        given = map(enrolled.get, verdicts.id.tolist(), verdicts.label)
        return pairwise_f1(model.recognize_many(X).label, y), pairwise_f1(given, y)

    def measure(name):
        yield from np.mean([once(*frequent(name, seed)) for seed in range(3)], axis=0)[:, None]
        X, y = frequent(name, 0)
        distances = pairwise_distances(X, metric="cosine")
        peers = (
            DBSCAN(radius, min_samples=cores, metric="precomputed")
            for radius in np.arange(0.05, 0.7, 0.025)
            for cores in (3, 5)
        )
        yield [max(pairwise_f1(peer.fit_predict(distances), y) for peer in peers)]

    table(["Recognised again", "In the stream", "DBSCAN"], sets, measure, "{:.3f}")


def pruned(name):
    s = split(name, 0)
    whole = trained(s.X, s.y)
    for arguments in {"keep": 1}, {}, {"keep": 0.1}, None, {"rule": "hart"}, {"rule": "wilson"}:
        model = capped(s.X, s.y) if arguments is None else copy.deepcopy(whole)
        if arguments is not None:
            model.prune(**arguments)
        yield *scored(model, s), len(model) / len(s.X)


def prune(sets):
    """Each way to prune, with half of the classes unseen."""
    columns = ["Unpruned", "`prune()`", "`keep=0.1`", "`max_points` of a tenth", "Hart", "Wilson"]
    table(columns, sets, pruned, "{:.1f}, {:.1f} ({:.0%})")


if __name__ == "__main__":
    main(
        __doc__, dict.fromkeys([discover, unaided, prune], LARGE) | {identities: "voxceleb_ecapa lfw_facenet"}
    )
