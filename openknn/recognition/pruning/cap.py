"""Hold a gallery under `max_points`."""

from openknn.recognition.decider import Decider
from openknn.recognition.pruning.merging import cuts_down_to
from openknn.recognition.upkeep import Upkeep

_SLACK = 1 / 8  # of the cap is freed at once, which makes the cost for each point constant
_BLOCK = 64


def thin(decider: Decider, upkeep: Upkeep, cap: int) -> Decider:
    """Merge a gallery that has outgrown its cap, and return the decider to use."""
    gallery, before = decider.gallery, len(decider.gallery)
    upkeep.set_sample_aside(gallery, cap)
    for cut in cuts_down_to(gallery, upkeep.sample, cap - int(_SLACK * cap), _BLOCK):
        cut.apply(gallery, upkeep.sample)
    return upkeep.calibrate(decider) if len(gallery) < (1 - 2 * _SLACK) * before else decider
