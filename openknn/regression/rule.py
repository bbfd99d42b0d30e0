"""One way to estimate a target: a window, and what is fitted inside it."""

import msgspec
import numpy as np

from openknn.regression.local_fit import COUNT, FLAT, SLOPES, VALUE, VARIANCE, fit_locally
from openknn.smoothing.cloud import Cloud, Weighed
from openknn.smoothing.repeats import COPIES, stored_rows
from openknn.smoothing.window import Window

KNN, NADARAYA_WATSON, LOCAL_LINEAR = METHODS = ("knn", "nadaraya-watson", "local-linear")
CROWD = 5  # the distance to this many neighbours says whether a query is inside the data

_PRIOR_POINTS = 4  # what the overall error is worth, beside a query's own neighbours


class Rule(msgspec.Struct, frozen=True):
    """A method with all its settings, and what leaving points out showed about it."""

    method: str
    window: Window
    ridge: float = FLAT
    error: float = np.inf  # the root mean square
    spread_factor: float = 1.0
    reach: float = 0.0  # a query whose crowd is farther away is outside
    copies: int | None = None  # how often a row usually occurs, if it was chosen without their repeats

    def __post_init__(self) -> None:
        if self.copies is not None and self.copies < 1:
            raise ValueError(f"a row cannot occur {self.copies} times")

    def answers(self, cloud: Cloud, points: np.ndarray) -> np.ndarray:
        """The `fits` for queries. Where repeated rows agree on their targets, a stored row gets its own."""
        fits = self.fits(cloud, points)
        if self.copies:
            fits[:, COUNT] = np.maximum(fits[:, COUNT] / self.copies, 1)
            rows = stored_rows(cloud, points)
            fits[rows, VALUE] = Rule(NADARAYA_WATSON, COPIES).fits(cloud, points[rows])[:, VALUE]
        return fits

    def fits(
        self, cloud: Cloud, points: np.ndarray, selves: np.ndarray | None = None, slopes: bool = False
    ) -> np.ndarray:
        """The result of `fit_locally` at each point, leaving out its own slot in `selves`."""
        stored, targets, columns = cloud.points, cloud.values, SLOPES + slopes * points.shape[1]

        def summarise(near: Weighed) -> np.ndarray:
            return fit_locally(stored, targets, near.points, near.slots, near.weights, self.ridge, columns)

        fits = np.empty((len(points), columns))
        return cloud.smooth(points, self.window, summarise, fits, selves=selves, or_nearest=True)

    def spreads(self, fits: np.ndarray) -> np.ndarray:
        """The scatter of the neighbours, drawn toward the overall error where they are few."""
        scatter = fits[:, VARIANCE] * fits[:, COUNT] + _PRIOR_POINTS * self.error**2
        return self.spread_factor * np.sqrt(scatter / (fits[:, COUNT] - 1 + _PRIOR_POINTS))
