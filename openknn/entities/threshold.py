"""Where matches begin, judged without labels from the scores of a sample's best links."""

import numpy as np

USUAL_THRESHOLD = 0.55  # where to begin, and to stay unless the scores show a better place
LOWEST_THRESHOLD = 0.1

_GRID = np.arange(100 * LOWEST_THRESHOLD, 91) / 100
_BLUR = 0.05  # scores this close are not told apart
_PULL = 0.5 * ((_GRID - USUAL_THRESHOLD) / 0.14) ** 2  # minus the log of the prior
_AMBIGUITY = 5.0  # the cost of a threshold at which every matched record would match two entities
_LASTING = 0.4  # of false links between sources; the true partner arrives and displaces the rest
_RISE = 1.3  # a ratio of densities that is more than noise
_STRAYS = 3.0  # a count of scores no greater than this is as good as none


def find_gap(best: np.ndarray, runners_up: np.ndarray) -> float:
    """The thinnest place among records' `best` scores, above those of their next best entities.

    Best scores are a mix of matches and of strangers who only look alike. Fitted mixtures mistake the
    strangers' long tail for matches; the gap between the two needs no assumption about either's shape.
    """
    density = np.log(_density(np.append(best, runners_up)) / 2 + _STRAYS)
    peak_above = np.maximum.accumulate(density[::-1])[::-1]
    # The thin air above all the matches is no gap: a place is better for having many scores above it.
    cost = density - 0.7 * peak_above + _PULL
    cost += _AMBIGUITY * _reaching(runners_up) / (_reaching(best) + _STRAYS)
    return float(_GRID[cost.argmin()])


def find_crossing(scores: np.ndarray, is_mutual: np.ndarray, ends: np.ndarray, sources: np.ndarray) -> float:
    """The threshold that admits the most true links between sources for the fewest false ones.

    A record whose best match prefers a rival is a decoy: had that match lacked a partner, the two would be a
    false link. Where few lack one, weak links are thus believable, and the threshold can go below the gap.

    Parameters
    ----------
    scores, is_mutual : ndarray
        For each record's best link, its score and whether the other record has no better one.
    ends : ndarray
        For each link, the sources of the record and of its match.
    sources : ndarray
        The source of every sampled record, with or without a link.
    """
    false = np.zeros(len(_GRID))
    for source in np.unique(ends[~is_mutual, 1]):
        partnered = _reaching(scores[is_mutual & (ends[:, 0] == source)])
        odds = (np.count_nonzero(sources == source) - partnered + _STRAYS) / (partnered + 1)
        # A false link is the best of several tries, so it scores a little higher than a decoy.
        false += odds * _density(scores[~is_mutual & (ends[:, 1] == source)] + _BLUR)
    mutual = _density(scores[is_mutual])
    surplus = np.cumsum((mutual - _LASTING * false)[::-1])[::-1]
    gain = surplus * (_GRID[1] - _GRID[0]) / (_BLUR * np.sqrt(2 * np.pi)) - _PULL / 2
    downwards = np.flatnonzero(find_gap(scores[is_mutual], np.zeros(0)) >= _GRID)[::-1]
    # Matches thin out towards low scores. Where links grow denser again, strangers have paired off.
    density = mutual[downwards] + _STRAYS
    allowed = downwards[np.logical_and.accumulate(density <= _RISE * np.minimum.accumulate(density))]
    return float(_GRID[allowed[gain[allowed].argmax()]])


def _reaching(scores: np.ndarray) -> np.ndarray:
    """How many scores reach each point of the grid."""
    return (scores >= _GRID[:, None]).sum(1)


def _density(scores: np.ndarray) -> np.ndarray:
    """About how many scores lie near each point of the grid."""
    return np.exp(-0.5 * ((_GRID[:, None] - scores) / _BLUR) ** 2).sum(1)
