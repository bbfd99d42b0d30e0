"""What the scikit-learn estimators share: their options, and the way from X to a Recognizer."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from openknn.errors import LimitError
from openknn.inputs.columns import Named, as_named
from openknn.recognition.options import Options
from openknn.recognition.recognizer import Recognizer
from openknn.recognition.verdict import Verdicts

_SKETCH_WIDTH = 2_048  # wider sparse input is projected to this many columns, unless a metric is given
_SPREAD = 4
_MOST_CELLS = 2**28  # of sparse input that is made dense


class Adapter(BaseEstimator):
    """Passes its parameters on to `recognizer_`, which `fit` makes."""

    metric: Any
    random_state: Any

    def recognize(self, X: Any) -> Verdicts:
        """The whole verdict on each row: its status, p-value, neighbours and more."""
        check_is_fitted(self)
        return self.recognizer_.recognize_many(self._rows(self._validated(X, reset=False)))

    def score_samples(self, X: Any) -> np.ndarray:
        """The opposite of each row's novelty: lower is stranger."""
        return -self.recognize(X).novelty

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "recognizer_") and len(self.recognizer_) > 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, *data: Any, reset: bool) -> Any:
        if _is_untidy(X := data[0]):
            validate_data(self, *data, reset=reset, skip_check_array=True)
            if len(data) == 1:
                return X
            check_consistent_length(*data)
            return X, column_or_1d(data[1], warn=True)
        # The Recognizer refuses NaN and infinity too, but scikit-learn's checks want their own wording.
        return validate_data(self, *data, reset=reset, accept_sparse="csr")

    def _begin(self, X: Any) -> None:
        seed = self.random_state
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31 - 1)
        given = self.get_params(deep=False).items()
        self.recognizer_ = Recognizer(
            seed=seed, **{key: value for key, value in given if key in Options.__struct_fields__}
        )
        is_wide = sparse.issparse(X) and X.shape[1] > _SKETCH_WIDTH and self.metric is None
        self._sketch = _sketch(X.shape[1], seed) if is_wide else None

    def _rows(self, X: Any) -> Any:
        if hasattr(X, "columns"):
            return X
        if self._sketch is not None:
            return X.astype(np.float32) @ self._sketch
        if sparse.issparse(X) and X.shape[0] * X.shape[1] > _MOST_CELLS:
            raise LimitError(
                f"a sparse matrix of shape {X.shape} is too large to make dense; "
                "leave `metric` unset, or put TruncatedSVD in front"
            )
        return (
            Named(self.feature_names_in_, X)
            if hasattr(self, "feature_names_in_") and not sparse.issparse(X)
            else X
        )


def _is_untidy(X: Any) -> bool:
    """Whether this is a frame with named columns that has more than numbers, such as categories or blanks."""
    if not hasattr(X, "columns") or hasattr(X, "sparse") or (named := as_named(X)) is None:
        return False
    cells = named.select()
    return cells.dtype.kind not in "biuf" or bool(np.isnan(cells).any())


def _sketch(width: int, seed: int) -> sparse.csr_array:
    """A random projection that spreads each column over exactly `_SPREAD`, so that all keep their weight."""
    random, part = np.random.default_rng(seed), _SKETCH_WIDTH // _SPREAD
    columns = random.integers(part, size=(width, _SPREAD)) + part * np.arange(_SPREAD)
    factors = random.choice([-1, 1], columns.size).astype(np.float32) * _SPREAD**-0.5
    starts = np.arange(0, columns.size + 1, _SPREAD)
    return sparse.csr_array((factors, columns.ravel(), starts), (width, _SKETCH_WIDTH))
