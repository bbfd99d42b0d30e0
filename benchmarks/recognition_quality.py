"""Classes from five examples, wrong labels, foreign data and open intents. Needs scikit-learn."""

import numpy as np
from quality_setup import (
    LARGE,
    UNSEEN,
    labels,
    load,
    main,
    nearest,
    read,
    split,
    trained,
)
from report import figures, heading, row
from sklearn.metrics import f1_score

# The best macro-F1 in the TEXTOIR toolkit's results, at each share of known intents.
PUBLISHED = {"banking77": (77.0, 83.7, 86.5), "clinc150": (84.5, 88.9, 90.5)}


def fewshot(sets):
    """A fifth of the classes are enrolled from 5 examples among classes that have all theirs."""

    def cells(ours, peer):
        return [f"{a:.0f} ({b:.0f})" for a, b in zip(ours, peer, strict=True)]

    heading("Set", "Enrolled from five", "Old classes", "Unseen, rejected")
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
        row(spec, *cells(*table[-1]))
    row("**mean**", *cells(*np.mean(table, 0)))


def ood(pairs):
    """Unseen classes of the same source are novel; rows of another source are out of distribution."""
    heading("Learned", "Foreign data", "Foreign rows", "Rows of unseen classes")
    for pair in pairs:
        name, other = pair.split("+")
        s, z = split(name, 0), load(other)
        foreign = z["X_ood" if "X_ood" in z else "X_test"][:1_000].astype("f4")
        model = trained(s.X, s.y)
        share = [
            np.mean([v == "ood" for v in model.recognize_many(A).status])
            for A in (foreign, s.T[s.t == UNSEEN])
        ]
        row(name, other, *figures(share, ".0%"))


def noise(sets):
    """Accuracy and expected calibration error on clean labels, then with a tenth of the labels wrong."""
    heading(
        "Set", "Calibration error", "Accuracy", "With wrong labels", "Suspects wrong", "Wrong ones listed"
    )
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
        accuracies = right.mean(), np.mean(labels(noisy.recognize_many(T).candidate) == t)
        shares = listed.mean(), listed.sum() / wrong.sum()
        row(name, f"{error:.3f}", *figures(accuracies, ".1%"), *figures(shares, ".0%"))


def intents(sets):
    """Macro-F1 over the known classes and one class for all the rest, as in open intent classification."""
    heading("Set", "25% known", "50%", "75%")
    for name in sets:
        X, y, T, t = read(name)
        if "X_ood" in (arrays := load(name)):
            out_of_scope = arrays["X_ood"].astype("f4")
            T, t = np.vstack([T, out_of_scope]), np.r_[t, np.full(len(out_of_scope), UNSEEN)]
        cells = []
        for share, published in zip((0.25, 0.5, 0.75), PUBLISHED[name], strict=True):
            scores = []
            for seed in range(10):
                known = np.random.default_rng(seed).permutation(y.max() + 1)[: round(share * (y.max() + 1))]
                answers = labels(trained(X[np.isin(y, known)], y[np.isin(y, known)]).recognize_many(T).label)
                scores.append(
                    100 * f1_score(np.where(np.isin(t, known), t, UNSEEN), answers, average="macro")
                )
            cells.append(f"{np.mean(scores):.1f} ({published})")
        row(name, *cells)


if __name__ == "__main__":
    main(
        __doc__,
        {
            fewshot: LARGE,
            ood: "banking77+clinc150 mnist+omniglot",
            noise: LARGE,
            intents: "banking77 clinc150",
        },
    )
