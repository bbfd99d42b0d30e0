"""The scores beside strong peers: on later rows and from normal rows alone. Needs scikit-learn."""

import warnings

import numpy as np
from quality_setup import (
    UNSEEN,
    Split,
    distances,
    geomean,
    main,
    nearest,
    open_set_error,
    read,
    scored,
    trained,
)
from report import figures, heading, row
from scipy.linalg import solve
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import ExtraTreesClassifier, IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

import openknn

FLOOR = 0.3  # is added to each error, so that a few rows do not decide a ratio


def later_split(spec, seed):
    """Half of the classes are known. Their training rows keep their order, unless only a few are drawn."""
    name, _, shots = spec.partition(":")
    X, y, T, t = read(name)
    rng = np.random.default_rng(seed)
    known = rng.permutation(np.unique(y))[: max(2, round(len(np.unique(y)) / 2))]
    rows = np.sort(rng.permutation(np.flatnonzero(np.isin(y, known)))[:4_000])
    if shots:
        rows = np.concatenate([rng.permutation(rows[y[rows] == c])[: int(shots)] for c in known])
    code, present = np.full(max(y.max(), t.max()) + 1, UNSEEN), np.unique(y[rows])
    code[present] = np.arange(len(present))
    test = rng.permutation(len(T))[:1_500]
    return Split(X[rows], code[y[rows]], T[test], code[t[test]])


def unit(A):
    return A / (np.linalg.norm(A, axis=1, keepdims=True) + 1e-12)


def standardised(X, T):
    return [(A - X.mean(0)) / (X.std(0) + 1e-6) for A in (X, T)]


def peer_answers(s):
    """(name, candidate, novelty) for twelve well-known rules."""
    classes, rows = s.y.max() + 1, np.arange(len(s.T))[:, None]
    views = {
        "raw": lambda A: A,
        "unit": lambda A: A / np.linalg.norm(A, axis=1, keepdims=True),
        "standardised": lambda A: (A - s.X.mean(0)) / (s.X.std(0) + 1e-6),
    }
    for view, f in views.items():
        X, T = f(s.X), f(s.T)
        D = distances(T, X)
        near = np.argsort(D, 1)[:, :5]
        d, first = D[rows, near], s.y[near[:, 0]]
        votes = np.zeros((len(T), classes))
        np.add.at(votes, (rows, s.y[near]), 1 / (d + 1e-9))
        yield f"1-NN, {view}", first, d[:, 0]
        yield f"5-NN, {view}", votes.argmax(1), d[:, -1]
        yield f"OSNN, {view}", first, d[:, 0] / (np.where(s.y == first[:, None], np.inf, D).min(1) + 1e-9)
        if view == "standardised":
            logp = LogisticRegression().fit(X, s.y).predict_log_proba(T)
            yield "logistic", logp.argmax(1), -logp.max(1)
        else:
            means = np.array([X[s.y == c].mean(0) for c in range(classes)])
            w, V = np.linalg.eigh(np.cov((X - means[s.y]).T))
            W = V / np.sqrt(0.95 * np.maximum(w, 0) + 0.05 * w.mean())
            yield f"Mahalanobis, {view}", *nearest(means @ W, np.arange(classes), T @ W)


def peer_errors(s):
    """Those of the twelve simple rules, and of class centroids, extra trees and kernel ridge regression."""
    targets = np.eye(s.y.max() + 1)[s.y]
    scores = {
        "centroids": unit(s.T) @ unit(targets.T @ unit(s.X)).T,
        "extra trees": ExtraTreesClassifier(100, random_state=0).fit(s.X, s.y).predict_proba(s.T),
    }
    for view, (X, T) in {"unit": (unit(s.X), unit(s.T)), "standardised": standardised(s.X, s.T)}.items():
        squares = distances(X, X) ** 2
        width = np.median(squares) / 2
        weights = solve(np.exp(-squares / width) + 0.1 * np.eye(len(X)), targets, assume_a="pos")
        scores[f"kernel ridge, {view}"] = np.exp(-(distances(T, X) ** 2) / width) @ weights
    answers = [*peer_answers(s), *((name, S.argmax(1), -S.max(1)) for name, S in scores.items())]
    return {name: open_set_error(candidate, novelty, s.t) for name, candidate, novelty in answers}


def compare(sets, errors):
    """Print our error beside the best peer's. `errors` gives ours and a dict of theirs."""
    heading("Task", "openknn", "Best peer", "Which")
    ratios = {}
    for spec in sets:
        ours, peers = errors(spec)
        best = min(peers, key=peers.get)
        ratios[spec] = (ours + FLOOR) / (peers[best] + FLOOR)
        row(spec, *figures([ours, peers[best]]), best)
    print(f"openknn's error over the best peer's: {geomean(list(ratios.values())):.2f}")


def later(sets):
    def errors(spec):
        splits = [later_split(spec, seed) for seed in range(3)]
        runs = [peer_errors(s) for s in splits]
        ours = np.mean([scored(trained(s.X, s.y), s)[1] for s in splits])
        return ours, {name: np.mean([run[name] for run in runs]) for name in runs[0]}

    compare(sets, errors)


def monitor(sets):
    """The largest class is normal, or the N largest. Ours is the worse of learning in bulk and one by one."""

    def errors(spec):
        name, _, count = spec.partition(":")
        X, y, T, t = read(name)
        normal, rng = np.argsort(-np.bincount(y), kind="stable")[: int(count or 1)], np.random.default_rng(0)
        X = X[np.sort(rng.permutation(np.flatnonzero(np.isin(y, normal)))[:3_000])]
        test = rng.permutation(len(T))[:4_000]
        T, is_odd = T[test], ~np.isin(t[test], normal)

        def error(scores):
            return 100 * (1 - roc_auc_score(is_odd, scores))

        models = trained(X, ["normal"] * len(X), false_reject=0.01), openknn.Recognizer(false_reject=0.01)
        for x in X:
            models[1].learn(x, "normal")
        ours = max(error(model.recognize_many(T).novelty) for model in models)
        X, T = standardised(X, T)
        return ours, {
            "Mahalanobis": error(LedoitWolf().fit(X).mahalanobis(T)),
            "isolation forest": error(-IsolationForest(random_state=0).fit(X).score_samples(T)),
            "LOF": error(-LocalOutlierFactor(novelty=True).fit(X).score_samples(T)),
            "5-NN": error(np.sort(distances(T, X), 1)[:, 4]),
        }

    compare(sets, errors)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    main(
        __doc__,
        {
            later: "voxceleb_ecapa:3 lfw_facenet orl_dinov2 orl_pixels clinc150 clinc150:5 banking77 mnist"
            " hapt nsl_kdd tennessee keystroke shuttle segment letter speechocean_ge2e outdoor pendigits"
            " leaves99",
            monitor: "tennessee nsl_kdd hapt:6 shuttle keystroke:3 segment:3 letter:5 mnist:3 banking77:10",
        },
    )
