"""What a resolver learns without labels: where matches begin, and how far to trust each field."""

import numpy as np

from openknn.entities.index import ID_TRUST, Candidate, RecordIndex
from openknn.entities.likeness import LEAST_TRUST
from openknn.entities.postings import GONE, NO_SOURCE

USUAL_THRESHOLD = 0.6  # where to begin, and to stay unless the scores show a better place

_SAMPLE = 640
_SURE = 0.8
_GRID = np.arange(20, 91) / 100
_BLUR = 0.04  # scores this close are not told apart
# Minus the log of the prior. A false link harms a whole entity, so moving up is easier than moving down.
_PULL = 0.5 * ((_GRID - USUAL_THRESHOLD) / np.where(_GRID < USUAL_THRESHOLD, 0.15, 0.25)) ** 2
_CLEAR = 0.5  # a difference in log density that is more than noise
_FALSE_LINKS = 8.0  # for each record turned down, were all turned down
_STRAYS = 3.0  # a count of scores no greater than this is as good as none
_USUAL_AGREEMENT, _USUAL_PAIRS = 0.8, 10
_ID_PAIRS = 2  # an id begins as if this many matches had differed on it


def calibrate(index: RecordIndex, threshold: float | None) -> float:
    """Set the index's trust in each field from a sample of its records, and return the threshold to use."""
    live = np.flatnonzero(index.entity[: index.size] != GONE)
    size = min(len(live), max(_SAMPLE, len(live) // 128))
    sample = live[np.linspace(0, len(live) - 1, size).astype(int)]
    sourced = 2 * int(np.count_nonzero(index.source[sample] != NO_SOURCE)) > size
    best, wrong = (_survey_sources if sourced else _survey)(index, sample.tolist())
    if not best:
        return threshold or USUAL_THRESHOLD
    links = np.array(best)
    unpartnered = 1 - len(best) / (size + _STRAYS) if sourced else None
    threshold = threshold or pick_threshold(links[:, 2], np.array(wrong), unpartnered)
    index.tables.trust[:] = trust(index.agreement(links[links[:, 2] >= threshold, :2]), index.tables.ids)
    return threshold


def _survey(index: RecordIndex, sample: list[int]) -> tuple[list[Candidate], list[float]]:
    """Each record's link to its best older match, and its score for the best match of another entity."""
    best, wrong = [], []
    for record in sample:
        if candidates := index.search_for(record, before=record):
            other, entity, score = candidates[0]
            best.append((record, other, score))
            likely = (entity, index.entity.item(record))
            wrong += [score for _, theirs, score in candidates if theirs not in likely][:1]
    return best, wrong


def _survey_sources(index: RecordIndex, sample: list[int]) -> tuple[list[Candidate], list[float]]:
    """Each record's link to its best match, or only their score if that match prefers one of its rivals."""
    best, wrong = [], []
    for record in sample:
        for other, _, score in index.search_for(record)[:1]:
            source = index.source.item(record)
            # A link as strong as this one is far from the threshold, and not worth a second search.
            sure = score > _SURE and index.entity.item(record) == index.entity.item(other)
            choices = [] if sure else index.search_for(other)
            if any(
                better > score + 1e-6 and index.source.item(rival) == source for rival, _, better in choices
            ):
                wrong.append(score)
            else:
                best.append((record, other, score))
    return best, wrong


def pick_threshold(best: np.ndarray, wrong: np.ndarray, unpartnered: float | None = None) -> float:
    """The thinnest place among the `best` scores, above those that the `wrong` ones account for.

    Best scores are a mix of matches and of strangers who only look alike. Fitted mixtures mistake the
    strangers' long tail for matches; the gap between the two needs no assumption about either's shape.
    `unpartnered` is given for records with sources: the share of them that found no mutual match.
    """
    density = np.log(_density(best) + _STRAYS)
    peak_above = np.maximum.accumulate(density[::-1])[::-1]
    if unpartnered is not None:
        # Rivalry has already removed most strangers, so there may be no gap. Then the crossing stands.
        lowest = _crossing(best, wrong, unpartnered)
        gaps = (density[lowest] - density > _CLEAR) & (peak_above - density > 2 * _CLEAR)
        allowed = (_GRID[lowest] == _GRID) | ((_GRID[lowest] < _GRID) & gaps)
    else:
        allowed = min(np.median(wrong) if len(wrong) else 0, _GRID[-1]) <= _GRID
    # The thin air above all the matches is no gap: a place is better for having many scores above it.
    cost = density - peak_above / 2 + _PULL
    return float(_GRID[np.where(allowed, cost, np.inf).argmin()])


def _crossing(best: np.ndarray, wrong: np.ndarray, unpartnered: float) -> int:
    """The point of the grid that admits the most true links between sources for the fewest false ones.

    Records that were turned down stand for the false links hidden among the rest. Such a link needs a
    second record without a partner, so their number grows fast with the share that is turned down, and
    it is the best of several tries, so it scores a little higher.
    """
    false_links = _FALSE_LINKS * unpartnered**2 * _density(wrong + _BLUR)
    gain = np.cumsum((_density(best) - false_links)[::-1])[::-1] * 0.01 / (_BLUR * np.sqrt(2 * np.pi))
    # A weak link is believable only where nearly every record has a partner.
    gain[min(1.2 * unpartnered, USUAL_THRESHOLD - _BLUR) > _GRID] = -np.inf
    return int((gain - _STRAYS * _PULL).argmax())


def _density(scores: np.ndarray) -> np.ndarray:
    """About how many scores lie near each point of the grid."""
    return np.exp(-0.5 * ((_GRID[:, None] - scores) / _BLUR) ** 2).sum(1)


def trust(agreement: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each field's mean agreement over matched pairs, relative to the best field's.

    Fields that look like `ids` earn it only by being the same, as neighbouring ids and times are much alike.
    """
    pairs = np.count_nonzero(~np.isnan(agreement), axis=0)
    mean = (np.nansum(agreement, axis=0) + _USUAL_AGREEMENT * _USUAL_PAIRS) / (pairs + _USUAL_PAIRS)
    mean[ids] = np.maximum(np.sum(agreement > 0.999, axis=0) / (pairs + _ID_PAIRS), ID_TRUST)[ids]
    return np.maximum(mean / mean.max(), np.where(ids, ID_TRUST, LEAST_TRUST))
