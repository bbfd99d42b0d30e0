"""Values for `metric=`. Each has a `transform(X)`, after which distance is Euclidean."""

from openknn.metric.linear import Linear, Mahalanobis, Weighted

__all__ = ["Linear", "Mahalanobis", "Weighted"]
