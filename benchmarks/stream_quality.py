"""Discovery and pruning on real data, beside offline clustering and the classic rules.

python benchmarks/stream_quality.py discover|restraint|unaided|prune|plain|rate [SET ...] --data DIR
"""

import copy
from collections import Counter

import numpy as np
from quality_setup import LARGE, UNSEEN, labels, main, nearest, open_set_error, read, scored, split, trained
from sklearn.cluster import HDBSCAN, KMeans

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

    def figures(answer, n_groups):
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
    yield figures(labels(model.recognize_many(T).candidate), len(groups))

    distance = nearest(X[first], y[first], X[stream])[1]
    held = stream[distance > np.quantile(distance[~np.isin(y[stream], new)], 0.95)]
    for clusterer in HDBSCAN(min_cluster_size=5, copy=True), KMeans(2 * len(new), n_init=3, random_state=0):
        clusters = clusterer.fit_predict(X[held])
        names = np.array([commonest(y[held][clusters == each]) for each in range(clusters.max() + 1)])
        rows, named = np.r_[first, held[clusters >= 0]], np.r_[y[first], names[clusters[clusters >= 0]]]
        yield figures(nearest(X[rows], named, T)[0], len(names))


def table(heading, columns, sets, measure):
    print(f"{heading}: {' | '.join(columns)}")
    rows = []
    for name in [*sets, "mean"]:
        rows.append(np.mean(rows, axis=0) if name == "mean" else list(measure(name)))
        print(f"{name:10}", " | ".join(" ".join(f"{x:5.1f}" for x in cell) for cell in rows[-1]), flush=True)


def discover(sets):
    """Half the rows come unlabelled, with a quarter of the classes new. Each group is then named once."""
    table("right on new, on old, groups a class", ["openknn", "HDBSCAN", "k-means"], sets, discovered)


def restraint(sets):
    """The classes that `auto_enroll` founds on 10,000 points of known classes, or on all that a set has."""
    for name in sets:
        X, y = shuffled(name)
        taught = int(np.clip(len(X) - 10_000, 990, 5_000))
        model = trained(X[:taught], y[:taught], auto_enroll=True)
        before, seen = len(model.classes), len(model.observe_many(X[taught : taught + 10_000]))
        print(
            f"{name:10} {taught} taught, {seen} observed, {len(model.classes) - before} founded", flush=True
        )


def unaided(sets):
    """The classes that an empty model founds on 6,000 points, and how they sort 2,000 more."""
    for name in sets:
        (X, y), model = shuffled(name), openknn.Recognizer(auto_enroll=True)
        model.observe_many(X[:6_000])
        answers = zip(model.recognize_many(X[6_000:8_000]).label, y[6_000:8_000], strict=True)
        pairs = Counter(pair for pair in answers if pair[0] is not None)
        purity = (
            sum({label: count for (label, _), count in pairs.most_common()[::-1]}.values()) / pairs.total()
        )
        print(
            f"{name:10} {len(model.classes)} founded for {y.max() + 1};"
            f" known {pairs.total() / 2_000:.0%}, purity {purity:.0%}",
            flush=True,
        )


def pruned(name):
    s = split(name, 0)
    whole, (candidate, distance) = trained(s.X, s.y), nearest(s.X, s.y, s.T)
    yield 100, 100 * np.mean((candidate == s.t)[s.t != UNSEEN]), open_set_error(candidate, distance, s.t)
    for arguments in {"keep": 1}, {"keep": 0.5}, {"keep": 0.1}, None, {"rule": "hart"}, {"rule": "wilson"}:
        model = copy.deepcopy(whole) if arguments else capped(s.X, s.y)
        if arguments:
            model.prune(**arguments)
        yield 100 * len(model) / len(s.X), *scored(model, s)


def prune(sets):
    """Each way to prune, with half of the classes unseen."""
    columns = ["1-NN", "unpruned", "keep=0.5", "keep=0.1", "max_points", "Hart", "Wilson"]
    table("points kept, accuracy, open-set error", columns, sets, pruned)


def plain(sets):
    """How many points `prune()` keeps, and the errors before and after, over three splits."""

    def once(name, seed):
        s = split(name, seed)
        model = trained(s.X, s.y)
        yield 100, *scored(model, s)
        model.prune()
        yield 100 * len(model) / len(s.X), *scored(model, s)

    def measure(name):
        return np.mean([list(once(name, seed)) for seed in range(3)], axis=0)

    table("points kept, accuracy, open-set error", ["unpruned", "prune()"], sets, measure)


def rate(sets):
    """False rejections at false_reject=0.05, over three shuffles."""

    def once(name, seed):
        X, y = shuffled(name, seed)
        whole = trained(X[:6_000], y[:6_000], false_reject=0.05)
        tenth = copy.deepcopy(whole)
        tenth.prune(0.1)
        for model in whole, tenth, capped(X[:6_000], y[:6_000], false_reject=0.05):
            yield [100 * np.mean(labels(model.recognize_many(X[6_000:9_000]).label) == UNSEEN)]

    def measure(name):
        return np.mean([list(once(name, seed)) for seed in range(3)], axis=0)

    table("rejected", ["unpruned", "keep=0.1", "max_points"], sets, measure)


if __name__ == "__main__":
    main(__doc__, dict.fromkeys([discover, restraint, unaided, prune, plain, rate], LARGE))
