"""Hold a gallery under `max_points`."""

import numpy as np

from openknn.recognition.calibration.sample import Sample
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.pruning.merging import cuts_down_to

_SLACK = 1 / 8  # of the cap is freed at once, which makes the cost for each point constant
_BLOCK = 64
_LOAD, _DRIFT_LOAD = 16.0, 0.5  # the most examples that a class's points stand for, on average
_FADED = 1 / 16


def thin(gallery: Gallery, upkeep: Upkeep, cap: int) -> None:
    """Merge a gallery that has outgrown its cap."""
    _fade(gallery, upkeep.sample, _DRIFT_LOAD if upkeep.options.drift else _LOAD)
    upkeep.set_sample_aside(gallery, cap)
    for cut in cuts_down_to(gallery, upkeep.sample, cap - int(_SLACK * cap), _BLOCK):
        cut.apply(gallery, upkeep.sample)


def _fade(gallery: Gallery, sample: Sample, load: float) -> None:
    """Lighten the classes that have grown too heavy for their number of points.

    Else a busy class would come to outvote a rare one anywhere, and its own fresh examples too.
    """
    fresh = gallery.column("weights")[sample.fresh(gallery)]
    usual = float(fresh.mean()) if len(fresh) else 1.0
    factors = np.minimum(load * usual * (gallery.sizes + 1) / np.maximum(gallery.masses, 1e-30), 1)
    if factors.min() < 1:
        gallery.reweigh(factors[gallery.column("codes").clip(0)])
        sample.reweigh(factors)
        sample.keep(lambda examples: (examples.weights > _FADED * usual) | (factors[examples.codes] == 1))
