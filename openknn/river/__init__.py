"""openknn's models as river estimators."""

from openknn.river.anomaly import NoveltyDetector
from openknn.river.classifier import OpenSetClassifier
from openknn.river.clusterer import OpenSetClusterer
from openknn.river.evaluation import OpenSetScore, progressive_open_set_score
from openknn.river.regressor import KernelRegressor

__all__ = [
    "KernelRegressor",
    "NoveltyDetector",
    "OpenSetClassifier",
    "OpenSetClusterer",
    "OpenSetScore",
    "progressive_open_set_score",
]
