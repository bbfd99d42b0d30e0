"""The scores beside strong peers: on later rows, from normal rows alone, and in a contaminated stream."""

import warnings

import numpy as np
from quality_setup import UNSEEN, Split, distances, geomean, main, open_set_error, read, scored, trained
from recognition_quality import peer_answers
from river import anomaly, preprocessing
from scipy.linalg import solve
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import ExtraTreesClassifier, IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

import openknn
from openknn.river import NoveltyDetector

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


def peer_errors(s):
    """Those of the twelve simple rules, and of class centroids, extra trees and kernel ridge regression."""
    targets = np.eye(s.y.max() + 1)[s.y]
    scores = {
        "centroids": unit(s.T) @ unit(targets.T @ unit(s.X)).T,
        "trees": ExtraTreesClassifier(100, random_state=0).fit(s.X, s.y).predict_proba(s.T),
    }
    for view, (X, T) in {"unit": (unit(s.X), unit(s.T)), "scaled": standardised(s.X, s.T)}.items():
        squares = distances(X, X) ** 2
        width = np.median(squares) / 2
        weights = solve(np.exp(-squares / width) + 0.1 * np.eye(len(X)), targets, assume_a="pos")
        scores[f"kernel ridge/{view}"] = np.exp(-(distances(T, X) ** 2) / width) @ weights
    answers = [*peer_answers(s), *((name, S.argmax(1), -S.max(1)) for name, S in scores.items())]
    return {name: open_set_error(candidate, novelty, s.t) for name, candidate, novelty in answers}


def compare(sets, errors):
    """Print our error beside the best peer's. `errors` gives ours and a dict of theirs."""
    ratios = []
    for spec in sets:
        ours, peers = errors(spec)
        best = min(peers, key=peers.get)
        ratios.append((ours + FLOOR) / (peers[best] + FLOOR))
        print(
            f"{spec:18} ours {ours:4.1f}  best peer {peers[best]:4.1f} ({best})  {ratios[-1]:.2f}", flush=True
        )
    print(f"error / best peer: mean {geomean(ratios):.2f}, worst {max(ratios):.2f}")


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


def recurring(sets):
    """One row in twenty is not of the largest class. Each is scored, and then learned as normal."""
    for name in sets:
        X, y = read(name)[:2]
        rng, is_odd = np.random.default_rng(0), y != np.bincount(y).argmax()
        usual, odd = (rng.permutation(np.flatnonzero(mask)) for mask in (~is_odd, is_odd))
        rows = rng.permutation(np.r_[usual[:3_800], odd[:200]])
        trees = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        for title, detector in {"ours": NoveltyDetector(), "HalfSpaceTrees": trees}.items():
            scores = []
            for row in X[rows].tolist():
                scores.append(detector.score_one(dict(enumerate(row))))
                detector.learn_one(dict(enumerate(row)))
            auc = roc_auc_score(is_odd[rows][500:], scores[500:])
            print(f"{name:12} {title:16} AUC after 500 rows {auc:.3f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    main(
        __doc__,
        {
            later: "voxceleb_ecapa:3 lfw_facenet orl_dinov2 orl_pixels clinc150 clinc150:5 banking77 mnist"
            " hapt nsl_kdd tennessee keystroke shuttle segment letter"
            " speechocean_ge2e outdoor pendigits leaves99",
            monitor: "tennessee nsl_kdd hapt:6 shuttle keystroke:3 segment:3 letter:5 mnist:3 banking77:10",
            recurring: "nsl_kdd",
        },
    )
