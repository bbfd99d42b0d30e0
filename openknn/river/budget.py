"""Spend a budget of labels on the rows of a stream that the model doubts most."""

from collections import deque

_WINDOW = 200  # rows against which a doubt is ranked
_EAGERNESS = 4  # a label that comes early serves more rows, so the very highest doubt is not waited for
_SAVINGS = 10  # the most labels that can be saved up


class LabelBudget:
    """Each row earns a share of a label. The more are saved up, the lower the doubt that is worth one.

    After the variable uncertainty strategy of Zliobaite et al. (2014), with a budget that is never overdrawn
    but for the very first label.
    """

    def __init__(self) -> None:
        self._doubts: deque[float] = deque(maxlen=_WINDOW)
        self._savings = 1.0

    def spends_on(self, doubt: float, share: float) -> bool:
        rank = sum(earlier > doubt for earlier in self._doubts) / (len(self._doubts) + 1)
        self._doubts.append(doubt)
        self._savings = min(self._savings + share, _SAVINGS)
        is_worth_it = self._savings >= 1 and rank < _EAGERNESS * share * self._savings
        self._savings -= is_worth_it
        return is_worth_it
