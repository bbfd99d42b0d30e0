import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse

from openknn.checks import MAX_WIDTH, as_matrix, as_vector
from openknn.errors import InputError, LimitError

pytestmark = pytest.mark.filterwarnings("error")
ROWS = np.arange(6.0).reshape(2, 3)


class Frame:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        Frame,
        scipy.sparse.csr_array,
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(np.int64),
        lambda a: a.astype(">f4"),
        lambda a: a.astype(object),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
    ],
)
def test_usual_forms_become_plain_float_arrays(form):
    for got, expected in (as_vector(form(ROWS[1]), 3), ROWS[1]), (as_matrix(form(ROWS), None), ROWS):
        assert np.array_equal(got, expected)
        assert got.flags.carray
        assert got.dtype in (np.float32, np.float64)


def test_precision_is_kept():
    assert as_vector([1e6 + 0.001, Decimal("0.5")], None).tolist() == [1e6 + 0.001, 0.5]
    assert as_vector(np.array([2**24 + 1], np.int32), 1)[0] == 2**24 + 1
    assert as_vector(np.ones(2, np.float32), 2).dtype == np.float32


def test_one_row_is_a_vector_and_no_rows_are_a_batch():
    assert as_vector(scipy.sparse.csr_matrix(ROWS)[1], 3).tolist() == [3, 4, 5]
    assert as_matrix([], 3).shape == (0, 3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, -2e15])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bad_value_is_named(value, dtype):
    X = np.ones((1000, 4), dtype)
    X[900, 2] = value
    with pytest.raises(InputError, match="row 900, column 2"):
        as_matrix(X, 4)
    with pytest.raises(InputError, match="column 2"):
        as_vector(X[900], 4)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1, "2", 3], "column 1 is '2'"),
        ([1, None, 3], "column 1 is None"),
        ([1, 10**400, 3], "column 1 is an integer"),
        ([1, [2], 3], "cannot read"),
        (np.ma.array([1, 2, 3], mask=[0, 0, 1]), "column 2 is nan"),
        ([1j, 2, 3], "real numbers"),
        ("123", "list or array"),
        ({"a": 1}, "list or array"),
        (7, "list or array"),
        ([1, 2], "expected 3 values in a vector, got 2"),
        (ROWS, "_many"),
    ],
)
def test_what_is_no_vector_is_refused(x, message):
    with pytest.raises(InputError, match=message):
        as_vector(x, 3)


def test_what_is_no_batch_is_refused():
    with pytest.raises(InputError, match="row 2 has 1 values, expected 2"):
        as_matrix([[1, 2], [3, 4], [5]], None)
    with pytest.raises(InputError, match="wrap a single vector"):
        as_matrix([1, 2], 2)


def test_width_has_limits():
    assert len(as_vector(np.full(MAX_WIDTH, 1e15), None)) == MAX_WIDTH
    with pytest.raises(LimitError):
        as_matrix(scipy.sparse.csr_array((1000, 10**9)), None)
    with pytest.raises(InputError, match="at least one"):
        as_vector([], None)


def test_checking_does_not_load_numba():
    code = "import sys, openknn.checks; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tensors_are_accepted():
    torch = pytest.importorskip("torch")
    for dtype in torch.float32, torch.bfloat16:
        assert as_vector(torch.tensor([1, 2], dtype=dtype, requires_grad=True), 2).tolist() == [1, 2]
