"""Values for `metric=`, and their learners. Each has a `transform(X)`, after which distance is Euclidean."""

from openknn.metric.base import from_state, load, to_state
from openknn.metric.learned import Learned
from openknn.metric.learners import LEARNERS, deep, lca, lmnn, nca
from openknn.metric.linear import Linear, Mahalanobis, Weighted
from openknn.metric.network import Network
from openknn.metric.report import Effect, Report

__all__ = [
    "LEARNERS",
    "Effect",
    "Learned",
    "Linear",
    "Mahalanobis",
    "Network",
    "Report",
    "Weighted",
    "deep",
    "from_state",
    "lca",
    "lmnn",
    "load",
    "nca",
    "to_state",
]
