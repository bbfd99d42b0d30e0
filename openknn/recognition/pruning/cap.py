"""How a gallery is held under `max_points`."""

import numpy as np

from openknn.recognition.calibration.sample import Sample
from openknn.recognition.points.gallery import Gallery

BLOCK = 64
_SLACK = 1 / 8  # of the cap is freed at once, which makes the cost for each point constant
_LOAD, _DRIFT_LOAD = 16.0, 0.5  # the most examples that a class's points stand for, on average
_FADED = 1 / 16


def target(cap: int) -> int:
    """The number of points to merge down to."""
    return cap - int(_SLACK * cap)


def fading(gallery: Gallery, sample: Sample, drift: bool) -> tuple[np.ndarray, np.ndarray]:
    """A factor for each class's weights, and a mask of the reserve's examples that will still count then.

    A class that has grown too heavy for its number of points is lightened. Else a busy class would come to
    outvote a rare one anywhere, and its own fresh examples too.
    """
    fresh = gallery.column("weights")[sample.fresh(gallery)]
    usual, load = float(fresh.mean()) if len(fresh) else 1.0, _DRIFT_LOAD if drift else _LOAD
    factors = np.minimum(load * usual * (gallery.sizes + 1) / np.maximum(gallery.masses, 1e-30), 1)
    if sample.reserve is None:
        return factors, np.empty(0, bool)
    own = factors[sample.reserve.examples.codes]
    return factors, (sample.reserve.examples.weights * own > _FADED * usual) | (own == 1)
