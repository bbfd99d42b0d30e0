"""Regression by neighbours and kernels."""

from openknn.regression.regressor import Choice, Estimate, Estimates, Regressor

__all__ = ["Choice", "Estimate", "Estimates", "Regressor"]
