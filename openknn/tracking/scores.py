"""What a detector's scores mean, on any scale: how often a detection with each one continues a track."""

import math

import numpy as np

from openknn.jit import helper, kernel

_BINS = 16  # over three standard deviations each side of the mean
_COUNT, _MEAN, _VARIANCE, _SEEN = range(4)
_CONTINUED = _SEEN + _BINS
TALLY_SIZE = _CONTINUED + _BINS

_MEMORY = 2000  # detections
_RELIABLE = 0.95  # a score that does this well is not held against a track, however well others do
_PRIOR = 10.0  # a bin starts with this many detections at the usual rate


@helper(inline=True)
def _bin(tally: np.ndarray, score: float) -> int:
    standard = (score - tally[_MEAN]) / math.sqrt(tally[_VARIANCE]) if tally[_VARIANCE] > 0 else 0.0
    return int(min(max((standard + 3) / 6 * _BINS, 0.0), _BINS - 1.0))


@kernel
def merit(tally: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How much likelier than usual each detection is to be real, in log odds."""
    seen = continued = 0.0
    for place in range(_BINS):
        seen, continued = seen + tally[_SEEN + place], continued + tally[_CONTINUED + place]
    prior = (continued + 1) / (seen + 2)
    chances, floor, expected = np.empty(_BINS), 0.0, 0.0
    for place in range(_BINS):
        count = tally[_SEEN + place]
        chance = (tally[_CONTINUED + place] + _PRIOR * prior) / (count + _PRIOR)
        expected += count * chance
        chances[place] = max(chance, floor)  # a higher score is never worse than a well-tried lower one
        floor = chances[place] if count > _PRIOR else floor
    usual = min(expected / seen if seen > 0 else prior, _RELIABLE)
    result = np.empty(len(scores))
    for place in range(len(scores)):
        chance = chances[_bin(tally, scores[place])]
        result[place] = math.log(chance / (1 - chance) * (1 - usual) / usual)
    return result


@kernel
def learn(tally: np.ndarray, scores: np.ndarray, chosen: np.ndarray) -> None:
    """Take in a frame's scores, and the rows of `motion.gate` that say which of them continued a track."""
    for score in scores:
        tally[_COUNT] = min(tally[_COUNT] + 1, _MEMORY)
        share, deviation = 1 / tally[_COUNT], score - tally[_MEAN]
        tally[_MEAN] += share * deviation
        tally[_VARIANCE] = (1 - share) * (tally[_VARIANCE] + share * deviation**2)
    for place in range(_SEEN, TALLY_SIZE):
        tally[place] *= math.exp(-len(scores) / _MEMORY)
    for score in scores:
        tally[_SEEN + _bin(tally, score)] += 1
    for pair in chosen:
        tally[_CONTINUED + _bin(tally, scores[int(pair[1])])] += 1
