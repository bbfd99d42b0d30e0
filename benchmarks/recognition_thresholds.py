"""The thresholds on data as it comes: rows in their own order, tested on later sessions, with mishaps."""

import numpy as np
from quality_setup import UNSEEN, Split, labels, load, main, read
from report import figures, heading, row

import openknn

HELD_OUT = "pendigits", "orl_dinov2", "orl_pixels", "segment"  # were kept out of the design of the threshold
MISHAPS = (
    *("clean", "one class", "one session", "one burst", "enrolled thrice", "two names", "one big class"),
    *("one wrong example", "one name for two", "two swapped", "one blank"),
)


def sessions_of(name):
    """Those of the training rows and then of the test rows, if the set has any."""
    arrays = load(name)
    return np.r_[arrays["session_train"], arrays["session_test"]] if "session_train" in arrays else None


def ordered_split(name, seed):
    """Half of the classes are known. Their training rows keep their order, and come with their sessions."""
    X, y, T, t = read(name)
    rng, sessions = np.random.default_rng(seed), sessions_of(name)
    known = rng.permutation(np.unique(y))[: max(2, round(len(np.unique(y)) / 2))]
    rows = np.sort(rng.permutation(np.flatnonzero(np.isin(y, known)))[:4_000])
    test = rng.permutation(len(T))[:1_500]
    truth = np.where(np.isin(t[test], y[rows]), t[test], UNSEEN)
    return Split(X[rows], y[rows], T[test], truth), None if sessions is None else sessions[rows]


def known_share(model, X):
    return 100 * np.mean(model.recognize_many(X).status == "known")


def later_rows(name, seed):
    """In percent: the figures in the heading that `rates` prints."""
    s, sessions = ordered_split(name, seed)
    known, model = s.t != UNSEEN, openknn.Recognizer()
    model.learn_many(s.X, s.y)
    verdicts, claimed = model.recognize_many(s.T), model.rates
    answer, novelty = labels(verdicts.label), verdicts.novelty
    possible = (labels(verdicts.candidate) == s.t) & (novelty <= np.quantile(novelty[~known], 0.1))
    errors = np.mean(answer[known] == UNSEEN), np.mean(answer[~known] != UNSEEN)
    low, high = np.array([claimed.false_reject_range, claimed.false_accept_range]).T
    model.set_options(false_reject=0.05)
    untold, told = 100 - known_share(model, s.T[known]), np.nan
    if sessions is not None:
        model = openknn.Recognizer(false_reject=0.05)
        model.learn_many(s.X, s.y, sessions=sessions)
        told = 100 - known_share(model, s.T[known])
    right = np.mean((answer == s.t)[known]), np.mean(possible[known]), errors[1]
    ranges = np.mean((low <= errors) & (errors <= high)), np.mean(high - low)
    return [*(100 * np.array(right)), untold, told, *(100 * np.array(ranges))]


def rates(sets):
    def show(title, values):
        row(title, *(cell.replace("nan", "-") for cell in figures(values[:5])), *figures(values[5:], ".0f"))

    titles = "Named rightly", "Possible", "Strangers in", "Rejected, 5 asked", "With sessions"
    heading("Set", *titles, "Ranges cover", "Width")
    table = {name: np.mean([later_rows(name, seed) for seed in range(5)], 0) for name in sets}
    if usual := [name for name in sets if name not in HELD_OUT]:
        for name in usual:
            show(name, table[name])
        show("**mean**", np.mean([table[name] for name in usual], 0))
    for name in filter(HELD_OUT.__contains__, sets):
        show(f"*{name}*", table[name])


def small_gallery(X, y, sessions, mishap, rng):
    """The examples of each class to enrol, later rows of those classes, and strangers."""
    sizes = np.bincount(y)
    count = 1 if mishap == "one class" else min(rng.choice([2, 3, 5, 10]), len(sizes) // 2)
    chosen = rng.choice(np.flatnonzero(sizes >= min(12, sizes.max())), count, replace=False)
    shots, gallery, later = rng.choice([2, 3, 5]), [], []
    for each in chosen:
        rows = rng.permutation(np.flatnonzero(y == each))
        size = min(100, len(rows) - 4) if mishap == "one big class" and not gallery else shots
        is_early = (
            sessions[rows] == sessions[rows[0]] if mishap == "one session" else np.arange(len(rows)) < size
        )
        gallery.append(X[rows[is_early][:size]])
        later.append(X[rows[~is_early][:30]])
    others = rng.permutation(np.flatnonzero(~np.isin(y, chosen)))
    match mishap:
        case "one burst":
            jitter = 0.1 * X[others[:200]].std(0)
            gallery = [rows[:1] + jitter * rng.normal(size=(20, X.shape[1])).astype("f4") for rows in gallery]
        case "enrolled thrice":
            gallery = [np.tile(rows, (3, 1)) for rows in gallery]
        case "two names":
            gallery.append(later.pop(0)[:shots])
        case "one wrong example":
            gallery[0], others = np.r_[gallery[0], X[others[:1]]], others[y[others] != y[others[0]]]
        case "one name for two":
            gallery[:2] = [np.concatenate(gallery[:2])]
        case "two swapped":
            gallery[0][0], gallery[1][0] = gallery[1][0].copy(), gallery[0][0].copy()
        case "one blank":
            gallery[0] = np.r_[gallery[0], 0 * gallery[0][:1]]
    return gallery, np.concatenate(later), X[others[:200]]


def unit(rows):
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def small_galleries(name, mishaps, n_seeds=25):
    """For each mishap, the shares of later rows and of strangers that we accept, and that an expert does.

    The expert compares with class centroids by cosine, and has the set's best threshold with hindsight.
    """
    X, y, T, t = read(name)
    X, y, sessions, ours, peers = np.r_[X, T], np.r_[y, t], sessions_of(name), {}, {}
    for mishap in (each for each in mishaps if each != "one session" or sessions is not None):
        for seed in range(n_seeds):
            gallery, *queries = small_gallery(X, y, sessions, mishap, np.random.default_rng(seed))
            model, centroids = openknn.Recognizer(), unit(np.array([unit(rows).mean(0) for rows in gallery]))
            for label, rows in enumerate(gallery):
                model.enroll(label, rows)
            cosines = [(unit(rows) @ centroids.T).max(axis=1, keepdims=True) for rows in queries]
            ours.setdefault(mishap, []).append([known_share(model, rows) for rows in queries])
            peers.setdefault(mishap, []).append(
                [100 * np.mean(c > np.linspace(0, 1, 401), 0) for c in cosines]
            )
    known, strangers = np.mean(list(peers.values()), (0, 1))
    best = np.argmax(known - 2 * strangers)
    return {mishap: [*np.mean(ours[mishap], 0), *np.mean(peers[mishap], 0)[:, best]] for mishap in ours}


def galleries(sets):
    """One to ten classes from two to five examples."""
    results = {name: small_galleries(name, MISHAPS) for name in sets}
    rows = {f"*{name}*" if name in HELD_OUT else name: list(own.values()) for name, own in results.items()}
    for mishap in MISHAPS:
        rows[f"all sets, {mishap}"] = [each[mishap] for each in results.values() if mishap in each]
    heading("Galleries", "Known in", "Strangers in", "The expert's known", "And strangers", "Behind")
    for name, runs in rows.items():
        if runs:
            means = np.mean(runs, 0)
            row(name, *figures(means), round(means @ (-1, 2, 1, -2)))


if __name__ == "__main__":
    main(
        __doc__,
        {
            rates: "voxceleb_ecapa speechocean_ge2e clinc150 banking77 mnist hapt outdoor nsl_kdd keystroke"
            " shuttle letter leaves99 pendigits segment orl_dinov2 orl_pixels",
            galleries: "voxceleb_ecapa speechocean_ge2e lfw_facenet clinc150 banking77 pendigits orl_dinov2",
        },
    )
