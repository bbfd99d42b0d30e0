"""The everyday jobs of enrolment: claims, several looks as one, and what to label.

python benchmarks/enrolment.py claims|looks|to_label [SET ...] --data DIR
"""

import numpy as np
from quality_setup import UNSEEN, labels, load, main, open_set_error, read, trained
from report import figures, heading, row

import openknn


def in_order(name, *keys):
    """A set's training and test rows together."""
    return [np.concatenate([load(name)[f"{key}_train"], load(name)[f"{key}_test"]]) for key in keys]


def claims(sets):
    """Twelve people enrol five clips of one session. Every other clip then claims to be each of them."""
    heading("Set", "Named rightly", "Strangers let in", "True claims accepted", "False claims accepted")
    for name in sets:
        (X, y, sessions), runs = in_order(name, "X", "y", "session"), []
        for seed in range(10):
            rng, model, is_later = np.random.default_rng(seed), openknn.Recognizer(), np.ones(len(y), bool)
            people = rng.choice(np.unique(y), 12, replace=False)
            for person in people.tolist():
                session = rng.choice(sessions[y == person])
                model.enroll(person, X[sessions == session][:5], session=session)
                is_later &= sessions != session
            Q, q = X[is_later][::3], y[is_later][::3]
            accepted = np.array(
                [model.recognize_many(Q, among=each).status == "known" for each in people.tolist()]
            )
            is_true, answers = people[:, None] == q, model.recognize_many(Q).label
            is_enrolled = np.isin(q, people)
            named, let_in = (answers == q)[is_enrolled], answers[~is_enrolled].astype(bool)
            runs.append([each.mean() for each in (named, let_in, accepted[is_true], accepted[~is_true])])
        *shares, false = 100 * np.mean(runs, 0)
        row(name, *figures(shares), f"{false:.2f}")


def looks(sets):
    """Half of the people are enrolled."""

    def errors(verdicts, truth):
        answer, candidate = (
            labels([getattr(each, name) for each in verdicts]) for name in ("label", "candidate")
        )
        error = open_set_error(candidate, np.array([each.novelty for each in verdicts]), truth)
        return (
            error,
            100 * np.mean((answer != truth)[truth != UNSEEN]),
            100 * np.mean(answer[truth == UNSEEN] != UNSEEN),
        )

    heading("Set", "Asked with", "Open-set error", "Not named rightly", "Strangers let in")
    for name in sets:
        (X, y, T, t), runs = read(name), []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            known = rng.permutation(np.unique(y))[: (y.max() + 1) // 2]
            model = trained(X[np.isin(y, known)], y[np.isin(y, known)])
            threes = np.concatenate(
                [rng.permutation(np.flatnonzero(t == c))[:9].reshape(-1, 3) for c in np.unique(t)]
            )
            truth = np.where(np.isin(t[threes[:, 0]], known), t[threes[:, 0]], UNSEEN)
            ways = (
                model.recognize_many(T[threes[:, 0]]),
                model.recognize_many(T[threes].mean(axis=1)),
                list(map(model.recognize_as_one, T[threes])),
            )
            runs.append([errors(verdicts, truth) for verdicts in ways])
        titles = "one clip", "the mean of three", "`recognize_as_one` on three"
        for title, means in zip(titles, np.mean(runs, 0), strict=True):
            row(name, title, *figures(means))


def to_label(sets):
    """From five examples a class, a quarter of the classes missing: the accuracy that 100 labels gain."""
    heading("Set", "Before", "With random labels", "With those of `to_label`")
    for name in sets:
        (X, y, T, t), runs = read(name), []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            known = rng.permutation(y.max() + 1)[: 3 * (y.max() + 1) // 4]
            first = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:5] for c in known])
            traffic, model = (
                rng.permutation(np.setdiff1d(range(len(y)), first))[:3_000],
                trained(X[first], y[first]),
            )
            rows = dict(zip(model.observe_many(X[traffic]).id.tolist(), traffic, strict=True))
            choices = (
                first,
                np.r_[first, traffic[:100]],
                np.r_[first, [rows[each.id] for each in model.to_label(100)]],
            )
            runs.append(
                [
                    100 * np.mean(trained(X[each], y[each]).recognize_many(T).candidate == t)
                    for each in choices
                ]
            )
        row(name, *figures(np.mean(runs, 0)))


if __name__ == "__main__":
    main(
        __doc__,
        {
            claims: "voxceleb_ecapa",
            looks: "speechocean_ge2e",
            to_label: "banking77 clinc150",
        },
    )
