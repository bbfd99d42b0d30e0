"""Recognition quality of the defaults beside well-known rules. Needs scikit-learn."""

import warnings

import numpy as np
from quality_setup import (
    LARGE,
    UNSEEN,
    Split,
    distances,
    geomean,
    labels,
    load,
    main,
    nearest,
    open_set_error,
    read,
    scored,
    split,
    trained,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score


def peer_answers(s):
    """(name, candidate, novelty) for twelve well-known rules."""
    classes, rows = s.y.max() + 1, np.arange(len(s.T))[:, None]
    views = {
        "raw": lambda A: A,
        "unit": lambda A: A / np.linalg.norm(A, axis=1, keepdims=True),
        "scaled": lambda A: (A - s.X.mean(0)) / (s.X.std(0) + 1e-6),
    }
    for view, f in views.items():
        X, T = f(s.X), f(s.T)
        D = distances(T, X)
        near = np.argsort(D, 1)[:, :5]
        d, first = D[rows, near], s.y[near[:, 0]]
        votes = np.zeros((len(T), classes))
        np.add.at(votes, (rows, s.y[near]), 1 / (d + 1e-9))
        yield f"1-NN/{view}", first, d[:, 0]
        yield f"5-NN/{view}", votes.argmax(1), d[:, -1]
        yield f"OSNN/{view}", first, d[:, 0] / (np.where(s.y == first[:, None], np.inf, D).min(1) + 1e-9)
        if view == "scaled":
            logp = LogisticRegression().fit(X, s.y).predict_log_proba(T)
            yield "logistic", logp.argmax(1), -logp.max(1)
        else:
            means = np.array([X[s.y == c].mean(0) for c in range(classes)])
            w, V = np.linalg.eigh(np.cov((X - means[s.y]).T))
            W = V / np.sqrt(0.95 * np.maximum(w, 0) + 0.05 * w.mean())
            yield f"Mahalanobis/{view}", *nearest(means @ W, np.arange(classes), T @ W)


def openset(sets):
    ratios = []
    for spec in sets:
        splits, errors = [split(spec, seed) for seed in range(3)], {}
        for s in splits:
            for name, candidate, novelty in peer_answers(s):
                errors[name] = errors.get(name, 0) + open_set_error(candidate, novelty, s.t) / len(splits)
        ours = np.mean([scored(trained(s.X, s.y), s)[1] for s in splits])
        best = min(errors, key=errors.get)
        ratios.append((ours + 0.1) / (errors[best] + 0.1))
        print(
            f"{spec:14} ours {ours:5.2f}  1-NN {errors['1-NN/raw']:5.2f}  best {errors[best]:5.2f} ({best})"
        )
    print(f"error / best peer: mean {geomean(ratios):.2f}, worst {max(ratios):.2f}")


def defaults(sets):
    """With no option set: known rows named rightly, and strangers accepted."""

    def rates(s):
        answer, known = labels(trained(s.X, s.y).recognize_many(s.T).label), s.t != UNSEEN
        return 100 * np.mean((answer == s.t)[known]), 100 * np.mean(answer[~known] != UNSEEN)

    def gallery(people, photos, seed):
        X, y, T, t = read("lfw_facenet")
        chosen = np.random.default_rng(seed).choice(
            np.flatnonzero(np.bincount(y) >= 5), people, replace=False
        )
        rows = np.concatenate([np.flatnonzero(y == c)[:photos] for c in chosen])
        return Split(X[rows], y[rows], T, np.where(np.isin(t, chosen), t, UNSEEN))

    cases = {spec: [split(spec, seed) for seed in range(5)] for spec in sets}
    if "lfw_facenet" in sets:
        cases |= {
            f"faces {n} x {m}": [gallery(n, m, seed) for seed in range(20)]
            for n, m in [(1, 5), (3, 5), (10, 1)]
        }
    for name, splits in cases.items():
        right, strangers = np.mean([rates(s) for s in splits], 0)
        print(f"{name:14} known named rightly {right:.1f}  strangers accepted {strangers:.1f}")


def calibration(sets):
    """Rows are shuffled, so test rows are exchangeable with learned ones and the rate must hold."""
    for spec in sets:
        name, _, shots = spec.partition(":")
        X, y = read(name)[:2]
        runs = []
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(len(X))
            test, rows = order[:2_000], order[2_000:7_000]
            if shots:
                rows = np.concatenate([rows[y[rows] == c][: int(shots)] for c in np.unique(y)])
            model = trained(X[rows], y[rows], false_reject=0.05)
            answer = labels(model.recognize_many(X[test]).label)
            runs.append(100 * np.mean(answer == UNSEEN))
        print(f"{spec:14} asked 5.0  got {np.mean(runs):.1f}")


def fewshot(sets):
    """A fifth of the classes are enrolled from 5 examples among classes that have all theirs."""
    table = []
    for spec in sets:
        runs = []
        for seed in range(3):
            s = split(spec, seed, known=0.7)
            late = max(1, (s.y.max() + 1) // 5)
            X, y = s.X[s.y >= late], s.y[s.y >= late]
            shots = np.concatenate([np.flatnonzero(s.y == c)[:5] for c in range(late)])
            model = trained(X, y, false_reject=0.05)
            for c in range(late):
                model.enroll(c, s.X[shots][s.y[shots] == c])
            peer, d = nearest(np.r_[X, s.X[shots]], np.r_[y, s.y[shots]], s.T)
            peer[d > np.quantile(d[s.t >= late], 0.95)] = UNSEEN
            groups = [(s.t != UNSEEN) & (s.t < late), s.t >= late, s.t == UNSEEN]
            answers = [labels(model.recognize_many(s.T).label), peer]
            runs.append([[100 * np.mean((a == s.t)[g]) for g in groups] for a in answers])
        table.append(np.mean(runs, 0))
        print(f"{spec:14} enrolled, old, unseen: ours {table[-1][0].round()}  1-NN {table[-1][1].round()}")
    ours, peer = np.mean(table, 0)
    print(f"mean: ours {ours.round(1)}  1-NN {peer.round(1)}")


def ood(pairs):
    """Unseen classes of the same source are novel; rows of another source are out of distribution."""
    for pair in pairs:
        name, other = pair.split("+")
        s, z = split(name, 0), load(other)
        foreign = z["X_ood" if "X_ood" in z else "X_test"][:1_000].astype("f4")
        model = trained(s.X, s.y)
        share = [
            np.mean([v == "ood" for v in model.recognize_many(A).status])
            for A in (foreign, s.T[s.t == UNSEEN])
        ]
        print(f"{pair:22} called ood: foreign {share[0]:.0%}, unseen classes {share[1]:.0%}")


def noise(sets):
    """Accuracy and expected calibration error on clean labels, then with a tenth of the labels wrong."""
    for name in sets:
        X, y, T, t = read(name)
        rng, n_classes = np.random.default_rng(0), y.max() + 1
        rows = rng.permutation(len(X))[:15_000]
        X, y, wrong = X[rows], y[rows], rng.random(len(rows)) < 0.1
        clean = trained(X, y).recognize_many(T)
        right = labels(clean.candidate) == t
        bins = np.minimum(clean.probability * 15, 14).astype(int)
        error = np.abs(np.bincount(bins, clean.probability - right)).sum() / len(t)
        noisy = trained(X, np.where(wrong, (y + rng.integers(1, n_classes, len(y))) % n_classes, y))
        listed = wrong[[suspect.id for suspect in noisy.suspects()]]
        print(
            f"{name:14} calibration error {error:.3f}  accuracy {right.mean():.1%},"
            f" with wrong labels {np.mean(labels(noisy.recognize_many(T).candidate) == t):.1%}"
            f"  suspects: {listed.mean():.0%} are wrong, {listed.sum() / wrong.sum():.0%} of those are listed"
        )


def intents(sets):
    """Macro-F1 over the known classes and one class for all the rest, as in open intent classification."""
    for name in sets:
        X, y, T, t = read(name)
        if "X_ood" in (arrays := load(name)):
            out_of_scope = arrays["X_ood"].astype("f4")
            T, t = np.vstack([T, out_of_scope]), np.r_[t, np.full(len(out_of_scope), UNSEEN)]
        for share in 0.25, 0.5, 0.75:
            scores = []
            for seed in range(10):
                known = np.random.default_rng(seed).permutation(y.max() + 1)[: round(share * (y.max() + 1))]
                answers = labels(trained(X[np.isin(y, known)], y[np.isin(y, known)]).recognize_many(T).label)
                scores.append(
                    100 * f1_score(np.where(np.isin(t, known), t, UNSEEN), answers, average="macro")
                )
            print(f"{name:14} {share:.0%} known  macro-F1 {np.mean(scores):.1f} (sd {np.std(scores):.1f})")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    main(
        __doc__,
        {
            openset: f"{LARGE} clinc150:5 banking77:5 lfw_facenet orl_dinov2 keystroke segment",
            defaults: "lfw_facenet orl_dinov2 clinc150 banking77 letter keystroke",
            calibration: f"{LARGE} keystroke clinc150:5 banking77:5",
            fewshot: LARGE,
            ood: "banking77+clinc150 mnist+omniglot",
            noise: LARGE,
            intents: "banking77 clinc150",
        },
    )
