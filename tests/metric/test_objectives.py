"""The objectives and the pair kernels against plain versions of their formulas."""

import numpy as np
import pytest

from openknn.metric import objectives
from openknn.metric.examples import Examples
from openknn.metric.pairs import add_pair_gradient, pair_squares
from tests.metric.data import squares


def naive_nca(friends, rivals):
    return -np.log(np.exp(-friends).sum() / np.exp(-np.r_[friends, rivals]).sum() + objectives._LOST)


def naive_lmnn(friends, rivals):
    intrusions = [max(1 + friend - rival, 0) for friend in friends for rival in rivals]
    return objectives._PULL * friends.sum() + sum(v * v / 2 if v < 1 else v - 0.5 for v in intrusions)


def naive_lca(friends, rivals):
    return friends.sum() - np.log(1 - objectives._COINCIDENCE * np.exp(-rivals)).sum()


@pytest.mark.parametrize(
    ("loss", "naive"),
    [
        (objectives.neighbourhood_loss, naive_nca),
        (objectives.margin_loss, naive_lmnn),
        (objectives.coincidence_loss, naive_lca),
    ],
)
def test_loss_and_gradient_match_the_formula(rng, loss, naive):
    points, anchors = rng.normal(size=(12, 3)).astype("f4"), np.arange(5)
    partners = [rng.integers(5, 12, size=(5, count)) for count in (3, 4)]
    partners[0][0, 1:] = partners[1][2, 2:] = -1

    def total(points):
        pairs = squares(points, points)
        return sum(naive(*(pairs[a, each[a][each[a] >= 0]] for each in partners)) for a in anchors)

    losses, *slopes = loss(*(pair_squares(points, anchors, each) for each in partners))
    gradient = np.zeros_like(points)
    for each, slope in zip(partners, slopes, strict=True):
        add_pair_gradient(points, anchors, each, slope, gradient)
    nudges = 1e-5 * np.eye(points.size).reshape(-1, *points.shape)
    expected = [(total(points + nudge) - total(points - nudge)) / 2e-5 for nudge in nudges]
    assert losses.sum() == pytest.approx(total(points), rel=1e-4)
    np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-3, rtol=1e-3)


def test_friends_and_rivals_are_the_nearest_of_each_kind(rng):
    examples = Examples(rng.normal(size=(40, 3)).astype("f4"), np.int32([0, 1, 1, *rng.integers(2, 5, 37)]))
    anchors = rng.permutation(30)
    found = zip(anchors, examples.friends(anchors, 3), examples.rivals(anchors, 4), strict=True)
    for anchor, friends, rivals in found:
        order = np.argsort(squares(examples.X, examples.X)[anchor])[1:]
        is_kin = examples.codes[order] == examples.codes[anchor]
        assert friends.tolist() == [*order[is_kin], -1, -1, -1][:3]
        assert rivals.tolist() == order[~is_kin][:4].tolist()
