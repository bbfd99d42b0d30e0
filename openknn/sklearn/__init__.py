"""openknn's models as scikit-learn estimators. They need the `sklearn` extra."""

from openknn.sklearn.classifier import OpenSetClassifier
from openknn.sklearn.novelty import NoveltyDetector
from openknn.sklearn.regressor import KernelRegressor

__all__ = [
    "KernelRegressor",
    "NoveltyDetector",
    "OpenSetClassifier",
]
