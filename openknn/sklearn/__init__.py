"""openknn's models as scikit-learn estimators. They need the `sklearn` extra."""

from openknn.sklearn.classifier import OpenSetClassifier

__all__ = [
    "OpenSetClassifier",
]
