"""What a detector's scores mean, on any scale: where each stands, and how often it continues a track."""

import math

import numpy as np

from openknn import archive
from openknn.jit import helper, kernel
from openknn.tracking import layout as at
from openknn.tracking.frames import Frame
from openknn.tracking.nesting import nesting

BANDS = 16  # of scores, from weak to strong
UNSCORED = BANDS  # one more band
# The rows of a tally. A track that has been BORN in a band has LASTED once it is established.
SEEN, CONTINUED, BORN, LASTED = range(4)

_SAMPLE, _SAMPLED_A_FRAME = 1000, 64
_MEMORY = 2000  # detections
_PRIOR = 10.0  # a band starts with this many detections at the usual rate
_RELIABLE = 0.92  # a band that continues tracks this often is not held against one, however well others do
_CERTAIN = 0.99
_FIRST_CONTINUING, _FIRST_LASTING = 0.96, 0.3  # the rates that are supposed before any is known

# Quality is the log odds that a detection is worth reporting. These are the weights of what it is made from.
_BASE, _BY_STANDING, _BY_CONTINUING, _BY_CLEANNESS, _BY_NESTING = -2.3, 5.0, 0.7, 5.5, -2.5
_PILED = 0.35  # the span of the lowest quarter of the scores over that of the middle half
_BEYOND_DOUBT = 3.0  # log odds of continuing a track, from which no standing can make the quality negative
_UNSCORED_QUALITY = 4.0


class ScoreModel:
    """A sample of the latest scores, and a tally of what became of the detections in each band of them."""

    def __init__(self) -> None:
        self._sample = np.empty(0)
        self._tally = np.zeros((4, BANDS + 1))

    def marks(self, frame: Frame) -> np.ndarray:
        """Take in a frame's scores, and give each detection's class, score, band, merit and quality.

        Merit, which guides matching, is how much likelier than usual it is to continue a track, in log odds.
        Unlike quality it is relative, so a run of failed matches cannot feed itself.
        """
        marks, scores = plain_marks(len(frame.points)), frame.scores
        if frame.classes is not None:
            marks[:, at.ITS_CLASS] = frame.classes
        if scores is not None:
            sampled = scores[:: 1 + len(scores) // _SAMPLED_A_FRAME]
            self._sample = np.concatenate((self._sample, sampled))[-_SAMPLE:]
            _judge(marks, frame.points, scores, np.sort(self._sample), self._tally)
        return marks

    def learn(self, tracks: np.ndarray, marks: np.ndarray, had_tracks: bool) -> np.ndarray:
        """Take in the tracks after a frame. Return the chance, for each band, that a new track lasts."""
        return _learn(self._tally, tracks, marks, had_tracks)

    def state(self) -> archive.State:
        return {"sample": self._sample.copy(), "tally": self._tally.copy()}

    def restore(self, state: archive.State) -> None:
        self._sample = archive.checked(state["sample"], "f8", None).copy()
        self._tally = archive.checked(state["tally"], "f8", 4, BANDS + 1).copy()


@kernel
def plain_marks(count: int) -> np.ndarray:
    """The marks of detections that have no class and no score."""
    marks = np.zeros((count, at.MARKS))
    for mark in marks:
        mark[at.ITS_CLASS], mark[at.ITS_SCORE] = at.NO_CLASS, math.nan
        mark[at.ITS_BAND], mark[at.ITS_QUALITY] = UNSCORED, _UNSCORED_QUALITY
    return marks


@helper(inline=True)
def _logit(chance: float) -> float:
    return math.log(chance / (1 - chance))


@helper
def _rates(tries: np.ndarray, successes: np.ndarray, expected: float, rates: np.ndarray) -> float:
    """Fill in each band's rate of success, and return that of all. `expected` holds until there are tries."""
    all_tries, all_successes = _PRIOR, _PRIOR * expected
    for band in range(len(tries)):
        all_tries, all_successes = all_tries + tries[band], all_successes + successes[band]
    usual, floor = all_successes / all_tries, 0.0
    for band in range(len(tries)):
        rate = (successes[band] + _PRIOR * usual) / (tries[band] + _PRIOR)
        rates[band] = min(max(rate, floor, 1e-3), 0.999)
        if tries[band] > _PRIOR:  # a higher score is never worse than a well-tried lower one
            floor = rates[band]
    return max(usual, 1e-3)


@helper
def _cleanness(ordered: np.ndarray) -> float:
    """Below zero if scores pile up at the lowest, as false ones do. A cut through true ones leaves none."""
    count = len(ordered)
    lowest, middle = ordered[count // 4] - ordered[0], ordered[3 * count // 4] - ordered[count // 4]
    if lowest == 0 or middle == 0:  # scores of a few fixed values have no shape
        return 0.0
    return min(max(math.log(lowest / middle / _PILED), -0.1), 0.35) * count / (count + 30)


@helper
def _standing(ordered: np.ndarray, score: float) -> tuple[float, float]:
    """A score's rank, and its standing: the mean of that and of its place in the range. Both are in (0, 1).

    Rank alone would lift the best of many false detections, and value alone would lump skewed scores.
    """
    below = (np.searchsorted(ordered, score) + np.searchsorted(ordered, score, "right")) / 2
    span = ordered[len(ordered) * 19 // 20] - ordered[0]
    place = min(max((score - ordered[0]) / span, 0.0), 1.0) if span > 0 else below / len(ordered)
    return (below + 0.5) / (len(ordered) + 1), ((below + place * len(ordered)) / 2 + 2) / (len(ordered) + 4)


@kernel
def _judge(
    marks: np.ndarray, points: np.ndarray, scores: np.ndarray, ordered: np.ndarray, tally: np.ndarray
) -> None:
    rates = np.empty(BANDS)
    usual_rate = _rates(tally[SEEN, :BANDS], tally[CONTINUED, :BANDS], _FIRST_CONTINUING, rates)
    usual = _logit(min(usual_rate, _RELIABLE))
    base = _BASE + _BY_CLEANNESS * _cleanness(ordered)
    nested = nesting(points, marks, scores)
    for place in range(len(scores)):
        mark, score = marks[place], scores[place]
        rank, standing = _standing(ordered, score)
        # Where scores fall into groups, a band by rank alone would straddle two. A second box on an object
        # goes with the weak ones.
        band = int(min(rank, standing) * (1 - nested[place]) * BANDS)
        continuing = _logit(min(rates[band], _CERTAIN))
        quality = base + _BY_STANDING * standing + _BY_CONTINUING * continuing
        mark[at.ITS_SCORE], mark[at.ITS_BAND] = score, band
        mark[at.ITS_MERIT] = _logit(rates[band]) - usual
        mark[at.ITS_QUALITY] = max(quality + _BY_NESTING * nested[place] ** 3, continuing - _BEYOND_DOUBT)


@kernel
def _learn(tally: np.ndarray, tracks: np.ndarray, marks: np.ndarray, had_tracks: bool) -> np.ndarray:
    kept = math.exp(-min(len(marks) / _MEMORY, 0.1))
    for row in tally:
        for band in range(len(row)):
            row[band] *= kept
    for track in tracks:
        if track[at.DETECTION] != at.NO_DETECTION:
            band = int(marks[int(track[at.DETECTION]), at.ITS_BAND])
            tally[SEEN, band] += had_tracks  # or else there was none to continue
            tally[CONTINUED, band] += track[at.HITS] > 1
            tally[BORN, band] += track[at.HITS] == 1
            tally[LASTED, int(track[at.FIRST_BAND])] += track[at.HITS] == at.ESTABLISHED
    chances = np.empty(BANDS + 1)
    _rates(tally[BORN, :BANDS], tally[LASTED, :BANDS], _FIRST_LASTING, chances)
    _rates(tally[BORN, BANDS:], tally[LASTED, BANDS:], _FIRST_LASTING, chances[BANDS:])
    return chances
