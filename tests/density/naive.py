"""Kernel sums in float64, straight from their formulas."""

import numpy as np
from scipy.integrate import quad
from scipy.spatial.distance import cdist
from scipy.special import gamma

PROFILES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "boxcar": lambda r: 1.0 * (r <= 1),
    "epanechnikov": lambda r: np.maximum(1 - r**2, 0),
    "tricube": lambda r: np.maximum(1 - r**3, 0) ** 3,
}


def weights(kernel, X, T, bandwidth=None, k=None):
    """The kernel of unit volume, from each row of T to each of X."""
    dimensions, profile = X.shape[1], PROFILES[kernel]
    distances = cdist(T, X)
    widths = np.sort(distances)[:, [min(k, len(X)) - 1]] if k else bandwidth
    radial = quad(lambda r: profile(r) * r ** (dimensions - 1), 0, 40 if kernel == "gaussian" else 1)[0]
    volume = radial * 2 * np.pi ** (dimensions / 2) / gamma(dimensions / 2)
    return profile(distances / widths) / (volume * widths**dimensions)
