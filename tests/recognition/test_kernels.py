"""Each kernel against a plain twin."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from openknn.recognition.calibration import folds
from openknn.recognition.calibration.holdout import Holdout
from openknn.recognition.calibration.oddness import _radii
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.ood import compare_vectors
from openknn.recognition.scoring.rule import N_CLASS_FEATURES, N_NOVELTY_FEATURES, Rule
from openknn.recognition.scoring.scorer import Neighbourhood, decide, score
from openknn.recognition.scoring.transform import TunedTransform
from openknn.recognition.scoring.vote import DISTANCE, KERNEL, LOCAL, UNIFORM, VoteSettings

seeds = st.integers(0, 2**32)
widths = st.sampled_from([1, 3, 16, 17, 50])


def plain_view(width):
    return TunedTransform("plain", np.outer([0.0, 0, 1], np.ones(width)), np.empty((0, width), "f4"), 0.0)


def random_gallery(rng, size, width, n_classes=3):
    vectors = rng.normal(size=(size, width)).astype("f4")
    examples = Examples.of(
        np.arange(size), vectors, rng.integers(n_classes, size=size), rng.uniform(0.5, 2, size)
    )
    return Gallery(plain_view(width), examples), examples


def scores_for(gallery, voting, queries):
    near = Neighbourhood(queries, *gallery.index.nearest_many(queries, voting.depth))
    return score(gallery, voting, 0.0, near).scores


def held_out_scores(gallery, probes):
    near = Holdout(gallery, probes, False).without_fold(gallery, probes.examples.vectors, 32)
    return score(gallery, VoteSettings(), 0.0, near).scores


def naive_local_cases(examples, query, k):
    distances = np.linalg.norm(examples.vectors - query, axis=1)
    voters = np.argsort(distances, kind="stable")[:k]
    weights, scores, centres, steps = examples.weights.astype(float), {}, [], {}
    for code in set(examples.codes[voters].tolist()):
        own, members = voters[examples.codes[voters] == code], examples.codes == code
        centre = np.average(examples.vectors[members], axis=0, weights=weights[members])
        offsets = np.vstack([centre, examples.vectors[own[:15]]]) - query
        centres.append(offsets[0])
        steps[code] = np.diff(offsets[1:], axis=0)
        gram = offsets @ offsets.T
        lengths = np.minimum(np.sum(steps[code] ** 2, axis=1), 16 * gram.diagonal()[len(gram) // 2])
        ridges = np.r_[0.05, 0.2 * weights[voters].mean() / weights[own[:15]]]
        reach = distances[voters[-1]]
        scores[code] = {
            "hyperplane": np.linalg.solve(gram + np.diag(ridges * gram.diagonal()), np.ones(len(gram))).sum()
            ** -0.5,
            "nearest": distances[own[0]],
            "second": distances[own[1]]
            if len(own) > 1
            else reach
            if members.sum() > 1
            else distances[own[0]],
            "centre": np.linalg.norm(centre - query),
            "reach": reach,
            "support": weights[own].sum() / weights[voters].sum() * max(k / members.sum(), 1),
            "size": members.sum(),
            "spread": np.sqrt((2 * gram[1, 1] + np.sum(lengths)) / len(gram)),
        }
    points = examples.vectors[voters[: 16 - len(scores)]] - query
    labels = np.r_[list(scores), examples.codes[voters[: len(points)]]]
    counts = [*(each["size"] for each in scores.values()), *(weights[voters] / weights[voters].mean())]
    outputs = naive_regression(
        np.array(centres), points, np.array(counts[: len(labels)]), np.vstack([*steps.values()])
    )
    return {code: fields | {"regression": outputs[labels == code].sum()} for code, fields in scores.items()}


def naive_regression(centres, points, counts, steps):
    """The weight of each row in a prediction at the origin. `steps` are differences within classes."""
    variation = np.sum(steps**2, axis=0)
    rows = np.vstack([centres, points]) / np.sqrt(
        variation + variation.mean() * (0.2 + 1 / (len(steps) + 1)) + 1e-20
    )
    squares = np.sum(rows[len(centres) :] ** 2, axis=1)
    bandwidth = 1.2 * np.minimum(squares, 16 * squares[(len(squares) - 1) // 2]).mean()

    def kernel(offsets):
        return (1 + np.minimum(np.sum(offsets**2, axis=-1) / bandwidth, 32) / 8) ** -8

    return np.linalg.solve(kernel(rows[:, None] - rows) + np.diag(0.02 + 0.1 / counts), kernel(rows))


def assert_same_cases(row, expected):
    found = {scored_class["code"]: scored_class for scored_class in row if scored_class["code"] >= 0}
    assert found.keys() == expected.keys()
    for code, fields in expected.items():
        assert {name: found[code][name] for name in fields} == pytest.approx(fields, rel=2e-3, abs=2e-5)


@given(seeds, st.integers(1, 80), widths, st.sampled_from([1, 5, 32]))
def test_local_cases(seed, size, width, k):
    rng = np.random.default_rng(seed)
    gallery, examples = random_gallery(rng, size, width)
    queries = rng.normal(size=(3, width)).astype("f4")
    for query, row in zip(queries, scores_for(gallery, VoteSettings(LOCAL, k), queries), strict=True):
        assert_same_cases(row, naive_local_cases(examples, query, k))


@given(seeds, st.integers(1, 60), st.sampled_from([UNIFORM, DISTANCE, KERNEL]), st.integers(1, 20))
def test_plain_votes(seed, size, vote, k):
    rng = np.random.default_rng(seed)
    gallery, examples = random_gallery(rng, size, 4, n_classes=7)
    query = rng.normal(size=(1, 4)).astype("f4")
    distances = np.linalg.norm(examples.vectors - query, axis=1)
    voters, votes = np.argsort(distances)[:k], defaultdict(float)
    for i in voters:
        say = {
            UNIFORM: 1,
            DISTANCE: 1 / distances[i],
            KERNEL: np.exp(-2 * (distances[i] / distances[voters[-1]]) ** 2),
        }
        votes[examples.codes[i]] += examples.weights[i] * say[vote]
    row = scores_for(gallery, VoteSettings(vote, k), query)[0]
    assert_same_cases(row, {code: {"support": share / sum(votes.values())} for code, share in votes.items()})
    assert row["code"][0] == max(votes, key=votes.get)


@given(seeds, st.integers(1, 60), st.integers(1, 4))
def test_folds(seed, size, n_sessions):
    rng = np.random.default_rng(seed)
    codes, sessions, marks = (rng.integers(most, size=size) for most in (3, n_sessions, 40))
    sessions[codes == 0] = 7
    order, expected, firsts = rng.permutation(size), {}, {}
    for row in np.argsort(order):
        firsts.setdefault((codes[row], marks[row]), row)
    for code in range(3):
        rows = [row for (own, _), row in firsts.items() if own == code]
        for turn, row in enumerate(rows):
            by_session = sessions[row] and len(set(sessions[rows])) > 1
            expected[row] = code, ("session", sessions[row]) if by_session else 4 * turn // len(rows)
    expected = [expected[firsts[key]] for key in zip(codes, marks, strict=True)]
    numbers = folds.assign(codes, order, sessions, marks).numbers
    assert (numbers[:, None] == numbers).tolist() == [[a == b for a in expected] for b in expected]


@given(seeds, st.sampled_from([16, 17, 50]))
def test_holding_out_equals_a_gallery_without_the_session(seed, width):
    rng = np.random.default_rng(seed)
    _, examples = random_gallery(rng, 60, width)
    examples.sessions[:] = rng.integers(1, 4, 60)
    probes = Probes(examples, examples.ids).take(slice(3))
    for probe, row in enumerate(held_out_scores(Gallery(plain_view(width), examples), probes)):
        is_gone = (examples.codes == examples.codes[probe]) & (examples.sessions == examples.sessions[probe])
        assert_same_cases(row, naive_local_cases(examples.take(~is_gone), examples.vectors[probe], 32))


def test_holding_out_takes_an_example_back_out_of_a_merged_point(rng):
    _, examples = random_gallery(rng, 20, 24, n_classes=1)
    examples.sessions[:] = np.arange(1, 21)
    first, rest = examples.take([0]), examples.take(np.arange(1, 20))
    merged = rest.take(np.arange(19))
    merged.vectors[0] = np.average(examples.vectors[:2], axis=0, weights=examples.weights[:2])
    merged.weights[0] = examples.weights[:2].sum()
    probes = Probes(first, merged.ids[:1])
    scored_class = held_out_scores(Gallery(plain_view(24), merged), probes)[0, 0]
    expected = naive_local_cases(rest, first.vectors[0], 32)[0]
    assert (scored_class["centre"], scored_class["nearest"]) == pytest.approx(
        (expected["centre"], expected["nearest"]), rel=1e-4
    )


@given(seeds)
def test_apply_rule(seed):
    rng = np.random.default_rng(seed)
    gallery, _ = random_gallery(rng, 60, 5, n_classes=6)
    novelties = np.sort(rng.normal(size=30))
    rule = Rule(
        rng.normal(size=N_CLASS_FEATURES),
        rng.normal(size=N_NOVELTY_FEATURES),
        novelties,
        0.01,
        0.2,
        7.0,
        far_nearest=1.0,
        least_ratio=0.7,
        threshold=0.0,
    )
    scores = scores_for(gallery, VoteSettings(), rng.normal(size=(1, 5)).astype("f4"))
    verdict, row = decide(scores, rule).summary[0], scores[0][scores[0]["code"] >= 0]

    trust = np.minimum(np.maximum(1.0, row["hyperplane"] / 0.7) / row["nearest"], 1) ** 24
    hyperplane = np.log(trust * row["hyperplane"] + (1 - trust) * row["nearest"] + 0.01)
    nearest, second, centre, spread, reach = (
        np.log(row[f] + 0.01) for f in ("nearest", "second", "centre", "spread", "reach")
    )
    size = row["size"].astype(float)
    size_correction = 0.5 * (np.log((1 + 1 / size) / (1 + 1 / 7)) / 2 + 0.2 * np.log(7 / size))
    fair = hyperplane - size_correction
    class_features = np.c_[
        fair,
        nearest - hyperplane,
        second - hyperplane,
        centre - fair,
        spread - hyperplane,
        np.log(row["support"]),
        trust * row["regression"] + (3 * (size_correction - 0.05)).clip(0, 0.55),
        size_correction,
    ]
    chances = np.exp(class_features @ rule.logit_weights)
    best = chances.argmax()
    rivals = -np.log(np.exp(-8 * np.r_[np.delete(fair, best), reach[0]]).sum()) / 8
    last = fair[best] - rivals, reach[0] - fair[best]
    novelty = np.r_[class_features[best, :7], last] @ rule.novelty_weights

    assert verdict["candidate"] == row["code"][best]
    assert (verdict["probability"], verdict["novelty"]) == pytest.approx(
        (chances[best] / chances.sum(), novelty)
    )
    assert verdict["p_value"] == pytest.approx((1 + np.sum(novelties >= novelty)) / 31)
    assert verdict["status"] == (novelty > 0)


@given(seeds, widths, st.booleans(), st.sampled_from([0.0, 0.5, 0.75]))
def test_projection(seed, width, has_knee, levelling):
    rng = np.random.default_rng(seed)
    rows, centre = rng.normal(size=(4, width)), rng.normal(size=width)
    knee, scale = rng.uniform(0.1, 2, width) * has_knee, rng.uniform(0.1, 2, width)
    axes = np.ascontiguousarray(0.8 * np.linalg.qr(rng.normal(size=(width, 2)))[0].T, "f4")
    expected = (rows - centre) / np.sqrt(1 + np.abs(rows - centre) * knee) * scale
    expected -= expected @ axes.T @ axes
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) ** levelling
    points = TunedTransform("", np.array([centre, knee, scale]), axes, levelling).project(rows)
    np.testing.assert_allclose(points, expected, rtol=1e-3, atol=1e-5)


@given(seeds, st.integers(1, 30), widths)
def test_stretches_and_angles(seed, size, width):
    rng = np.random.default_rng(seed)
    gallery, examples = random_gallery(rng, size, width)
    query = rng.normal(size=(1, width)).astype("f4")
    slots = gallery.index.nearest_many(query, 32)[0]
    units = [
        rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (examples.vectors[slots[0, :8]], query)
    ]
    expected = np.sqrt(np.mean(np.sum((units[0] - units[1]) ** 2, axis=1)))
    stretch = abs(np.log(np.linalg.norm(query) / np.linalg.norm(examples.vectors[slots[0, 0]])))
    assert compare_vectors(gallery, query, slots)[:, 0] == pytest.approx([stretch, expected], abs=1e-5)


@given(seeds)
def test_class_totals_follow_every_change(seed):
    rng = np.random.default_rng(seed)
    gallery, _ = random_gallery(rng, 10, 3)
    for id in range(10, 60):
        vector = rng.normal(size=3).astype("f4")
        gallery.add(id, vector, vector, int(rng.integers(5)), rng.uniform(0.5, 2), 0)
        gallery.recode(rng.integers(len(gallery), size=1), int(rng.integers(6)))
        if rng.random() < 0.7:
            gallery.remove_many(rng.choice(gallery.column("ids"), 1))
    stored = gallery.examples(slice(None))
    members = stored.codes == np.arange(len(gallery.sizes))[:, None]
    assert gallery.sizes.tolist() == members.sum(axis=1).tolist()
    np.testing.assert_allclose(gallery.masses, members @ stored.weights.astype(float), atol=1e-9)
    np.testing.assert_allclose(
        gallery.sums_of(np.arange(len(members))),
        members * stored.weights.astype(float) @ stored.vectors,
        atol=1e-9,
    )


@given(seeds, widths)
def test_radii(seed, width):
    rng = np.random.default_rng(seed)
    gallery, examples = random_gallery(rng, 30, width)
    points, codes = rng.normal(size=(30, width)).astype(np.float32), examples.codes
    means = [np.average(examples.vectors, 0, examples.weights * (codes == code)) for code in codes]
    expected = np.linalg.norm(points - means, axis=1)
    np.testing.assert_allclose(np.exp(_radii(gallery, points, codes)), expected, atol=1e-5)
