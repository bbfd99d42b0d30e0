"""Kernel density estimation, of all points and of each class."""

from openknn.density.classifier import DensityClassifier
from openknn.density.density import Density

__all__ = ["Density", "DensityClassifier"]
