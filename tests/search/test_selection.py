"""The kernels that pick small values, against a sort."""

import numpy as np
import pytest

from openknn.jit import kernel
from openknn.search.native import as_floats, as_ints
from openknn.search.selection import FAR, kth_bound, list_within

SHAPES = {
    "even": lambda values: values,
    "negative": lambda values: values - 2,
    "with outliers": lambda values: np.where(values > 0.98, FAR, values),
    "tiny": lambda values: values * 1e-30,
}


@kernel(allocates=False)
def bound_and_list(values, count, k, places):
    bound = kth_bound(as_floats(values), count, k)
    return bound, list_within(as_floats(values), count, bound, k, as_ints(places))


def select(values, k):
    padded, places = np.append(values, np.zeros(64)).astype("f4"), np.empty(len(values) + 4, "i4")
    bound, count = bound_and_list(padded, len(values), k, places)
    assert np.array_equal(places[:count], np.flatnonzero(values <= np.float32(bound)))
    return count


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count", "k"), [(1, 1), (13, 10), (64, 1), (129, 32), (5000, 700), (40_000, 9)])
def test_a_bound_covers_k_values_and_few_more(rng, shape, count, k):
    assert k <= select(SHAPES[shape](rng.random(count)).astype("f4"), k) <= k + k // 8 + 1


def test_a_bound_covers_all_that_tie_with_the_kth(rng):
    values = rng.integers(0, 5, 300).astype("f4")
    for k in 1, 100, 300:
        assert select(values, k) == np.sum(values <= np.sort(values)[k - 1])
