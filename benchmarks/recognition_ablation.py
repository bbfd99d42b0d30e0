"""What each mechanism of calibration buys: the figure that it is there for, with it and without it.

Give the names of some mechanisms in place of sets to run only those.
"""

from unittest.mock import patch

import numpy as np
from quality_setup import UNSEEN, labels, load, main, read, scored, split, trained
from recognition_thresholds import known_share, ordered_split, small_galleries
from report import figures, heading, row

import openknn
from openknn.recognition.calibration import fitting, folds, forecast, oddness, prequential, upkeep, weighting


def later_rejections():
    """later rows turned away when 5% is asked"""
    splits = [ordered_split(name, seed)[0] for name in ("outdoor", "keystroke", "hapt") for seed in range(2)]
    return np.mean(
        [100 - known_share(trained(s.X, s.y, false_reject=0.05), s.T[s.t != UNSEEN]) for s in splits]
    )


def gallery_score(mishaps=("clean", "one class", "one session", "one burst")):
    """small galleries: known in less twice strangers in"""
    results = [small_galleries(name, mishaps, 12) for name in ("voxceleb_ecapa", "lfw_facenet", "clinc150")]
    return np.mean([known - 2 * strangers for each in results for known, strangers, *_ in each.values()])


def known_beside_doubles():
    """rows of the other classes let in when a third of all have two names"""
    s = split("clinc150:10", 0, known=0.1)
    y = np.where((s.y < 5) & (np.arange(len(s.y)) % 2 == 0), s.y + 100, s.y)
    return known_share(trained(s.X, y), s.T[s.t >= 5])


def known_despite_wrong_labels():
    """known rows let in when a tenth of the labels of three classes are wrong"""
    shares = []
    for name, known in ("clinc150", 0.02), ("banking77", 0.04), ("pendigits", 0.3):
        s = split(name, 0, known)
        y = (s.y + (np.random.default_rng(0).random(len(s.y)) < 0.1)) % 3
        shares.append(known_share(trained(s.X, y), s.T[s.t != UNSEEN]))
    return np.mean(shares)


def strangers_after_sorting():
    """strangers let in at false_reject=0.05 when rows came sorted by a column"""
    s = split("letter:150", 0)
    rows = np.lexsort(s.X.T[::-1])
    return known_share(trained(s.X[rows], s.y[rows], false_reject=0.05), s.T[s.t == UNSEEN])


def few_among_many():
    """classes of five examples among full ones, named rightly"""
    shares = []
    for name in "clinc150", "letter", "pendigits":
        s = split(name, 0, known=0.7)
        late = max(1, (s.y.max() + 1) // 5)
        model = trained(s.X[s.y >= late], s.y[s.y >= late], false_reject=0.05)
        for label in range(late):
            model.enroll(label, s.X[s.y == label][:5])
        rows = (s.t != UNSEEN) & (s.t < late)
        shares.append(100 * np.mean(labels(model.recognize_many(s.T[rows]).label) == s.t[rows]))
    return np.mean(shares)


def open_set_error():
    """open-set error"""
    splits = [
        split(name, 0) for name in ("clinc150", "banking77", "letter", "keystroke", "pendigits", "mnist")
    ]
    return np.mean([scored(trained(s.X, s.y), s)[1] for s in splits])


def probability_error():
    """expected calibration error of `probability`"""
    errors = []
    for s in (split(name, 0, known=1) for name in ("clinc150", "letter", "keystroke")):
        verdicts = trained(s.X, s.y).recognize_many(s.T)
        misses = verdicts.probability - (labels(verdicts.candidate) == s.t)
        errors.append(
            100 * np.abs(np.bincount((verdicts.probability * 14.99).astype(int), misses)).sum() / len(s.t)
        )
    return np.mean(errors)


def rejections_in_a_stream():
    """typists turned away at false_reject=0.05 once all have slowed down, with a fifth labelled late"""
    X, y, T, t = read("keystroke")
    model, rejected = trained(X, y, false_reject=0.05), []
    for rows in np.array_split(np.random.default_rng(0).permutation(len(T))[:3_000], 60):
        verdicts = model.observe_many(T[rows] * 1.25)
        rejected.append(100 * np.mean(verdicts.status != "known"))
        for id, label in zip(verdicts.id[:10], t[rows].tolist(), strict=False):
            model.relabel(id, label)
    return np.mean(rejected[30:])


def gap_known():
    """points midway between two clusters of one class that are let in"""
    rng, clusters = np.random.default_rng(0), np.repeat(range(6), 100)
    centres = 3 * rng.normal(size=(6, 32))
    model = trained(centres[clusters] + rng.normal(size=(600, 32)), clusters % 5)
    return known_share(model, (centres[0] + centres[5]) / 2 + rng.normal(size=(500, 32)))


def foreign_digits():
    """letters called `ood` among digits"""
    s = split("mnist:500", 0)
    return 100 * np.mean(trained(s.X, s.y).recognize_many(load("omniglot")["X_test"][:500]).status == "ood")


def shrunken_vectors():
    """vectors at a tenth of their scale called `ood`"""
    s = split("clinc150:5", 0, known=0.03)
    return 100 * np.mean(trained(s.X, s.y).recognize_many(s.T / 10).status == "ood")


def accuracy_after_a_change():
    """accuracy after a constant column has begun to vary widely"""
    X, y, T, t = read("letter")
    noise, model = 1_000 * np.random.default_rng(0).normal(size=(9_000, 1)), openknn.Recognizer()
    for x, label in zip(
        np.c_[X[:9_000], noise * (np.arange(9_000) >= 3_000)[:, None]], y.tolist(), strict=False
    ):
        model.learn(x, label)
    return 100 * np.mean(model.recognize_many(np.c_[T, noise[: len(T)]]).candidate == t)


def held_out_rates(measured, *_):
    """In place of the forecast: the rates of the held-out examples, as they are."""
    thresholds, (known, strangers) = forecast.candidates(measured), measured[:2]
    shares = [
        np.mean(each.values[:, None] <= thresholds, 0) if len(each.values) else 0 * thresholds
        for each in (known, strangers)
    ]
    rates = (np.tile(each[:, None], 3) for each in (1 - shares[0], shares[1]))
    return forecast.Forecast(thresholds, *rates, len(known.values), len(strangers.values))


def as_given(rule, *_):
    return rule


def no_size_correction(*arguments, fit=weighting.with_novelty_weights):
    return fit(*arguments)._replace(slope=0.0)


MECHANISMS = {
    "sittings": (later_rejections, patch.object(folds, "BLOCKS", 10**5)),
    "sorted-rows": (strangers_after_sorting, patch.object(folds, "came_sorted", return_value=False)),
    "forecast": (gallery_score, patch.object(forecast, "predict", held_out_rates)),
    "doubles": (known_beside_doubles, patch.object(fitting, "_stand_alone", lambda gains, codes: codes >= 0)),
    "oddness": (known_despite_wrong_labels, patch.object(oddness, "_ODD", np.inf)),
    "size-correction": (few_among_many, patch.object(weighting, "with_novelty_weights", no_size_correction)),
    "logit-weights": (probability_error, patch.object(weighting, "with_logit_weights", as_given)),
    "novelty-weights": (
        open_set_error,
        patch.object(weighting, "_separating_weights", lambda known, hidden, usual, caution: usual),
    ),
    "voids": (gap_known, patch.object(weighting, "_with_void_limits", as_given)),
    "late-labels": (rejections_in_a_stream, patch.object(prequential, "_DOUBT", 1e9)),
    "direction": (foreign_digits, patch.object(fitting, "_OOD_BY_ANGLE", 0)),
    "length": (shrunken_vectors, patch.object(fitting, "_stretch_limit", return_value=np.inf)),
    "change-in-kind": (accuracy_after_a_change, patch.object(upkeep, "_OTHER_KIND", 1e30)),
}


def ablation(names):
    heading("Mechanism", "Figure, in percent", "With", "Without")
    for name in names:
        figure, switch = MECHANISMS[name]
        usual = figure()
        with switch:
            row(name, figure.__doc__, *figures([usual, figure()]))


if __name__ == "__main__":
    main(__doc__, {ablation: " ".join(MECHANISMS)})
