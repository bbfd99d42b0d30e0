"""A sequential test that tells a lasting change from the odd rejected observation.

It is Page's CUSUM (1954) on the normal scores of the p-values, run twice: for slight faults and for gross
ones. Rows of a slow sensor repeat each other, so in the first a run counts for its effective sample size
(Bayley and Hammersley 1946), by a correlation that successive differences show (von Neumann 1941).

This runs for each observation, so it compares where `min` and `max` would take five times as long.
"""

import math
from statistics import NormalDist

import msgspec

from openknn.recognition.scoring.rule import Rule

# All in standard deviations of a known point's score.
_SLACK = 1.25  # a source may sit this far out for ever: no two sittings are alike
_LIMIT = 5.0  # for the sum beyond that slack, over independent rows
_GROSS_SLACK, _GROSS_LIMIT = 3.5, 4.0  # even a slow source seldom gets this far, so each row counts in full
_STARK = 3.0  # the least score of a rejection by a rule that is not calibrated
_OVERRULED = 4.0  # that of one on other grounds than novelty, such as a category that was never seen
_WILDEST = 6.0
_ORDINARY = 1.0  # scores below it are evidence that an episode is over
_CALM = 10.0  # of that evidence ends one
_LEAST_CALM, _MOST_CALM = 0.25, 2.0  # that a known row gives

FEWEST_ROWS = 4  # fewer rejections are a glitch, however wild
FIRST_ROUGHNESS = 0.25  # a new source is taken to be slow until it shows otherwise
_LEAST_ROUGHNESS, _ROUGHNESS_GAIN = 0.02, 1 / 32
_DISCOUNT = 1.5  # the power of a row's worth that counts: noise makes a slow source look rougher than it is

_normal_quantile = NormalDist().inv_cdf
_ORDINARY_P, _CALMEST_P = NormalDist().cdf(-_ORDINARY), NormalDist().cdf(_MOST_CALM - _ORDINARY)


class Run(msgspec.Struct, gc=False):
    """A stretch of one source's observations that began with a rejection."""

    first: int  # the ids of its first observation, and of the latest that kept it going
    last: int
    size: int = 0  # rejections up to `last`
    rejections: int = 0
    rows: int = 0
    excess: float = 0.0  # the sum of the scores beyond the slack
    gross_excess: float = 0.0
    calm: float = 0.0
    episode: int | None = None


def roughened(roughness: float, step: float) -> float:
    """An estimate of one less the correlation of successive p-values, once two differed by `step`."""
    return roughness + _ROUGHNESS_GAIN * (6 * step * step - roughness)  # independent ones differ by 1/√6


def normal_score(p_value: float, novelty: float, is_rejected: bool, rule: Rule) -> float:
    """How many standard deviations out a verdict lies. Beyond all held-out examples, its novelty decides."""
    known = rule.known_novelties
    count = len(known)
    half_rank = 0.5 / (count + 1)
    score = -_normal_quantile(p_value - half_rank if p_value > 2 * half_rank else p_value / 2)
    if not is_rejected:
        return score if score < _SLACK else _SLACK
    if novelty <= math.nextafter(rule.threshold, math.inf):
        return _OVERRULED
    if not count:
        return _STARK
    if (beyond := novelty - known.item(-1)) > 0:
        tail = known.item(-1) - known.item(count // 2)
        score += score * beyond / tail if tail > 0 else math.inf
    if score < _STARK and not rule.calibrated:
        return _STARK
    return score if score < _WILDEST else _WILDEST


def extended(run: Run, id: int, p_value: float, novelty: float, is_rejected: bool, rule: Rule) -> Run:
    """The run with one more observation."""
    run = msgspec.structs.replace(run)
    run.rows += 1
    run.rejections += is_rejected
    if run.episode is None:
        score = normal_score(p_value, novelty, is_rejected, rule)
        run.excess += score - _SLACK
        gross_excess = run.gross_excess + score - _GROSS_SLACK
        run.gross_excess = gross_excess if gross_excess > 0 else 0.0
    elif not is_rejected:
        calm = _ORDINARY + _normal_quantile(p_value) if p_value < _CALMEST_P else _MOST_CALM
        run.calm += calm if calm > _LEAST_CALM else _LEAST_CALM
    elif run.calm or p_value > _ORDINARY_P:  # most rows of a fault change nothing, and need no score
        calm = run.calm + _ORDINARY - normal_score(p_value, novelty, is_rejected, rule)
        run.calm = calm if calm > 0 else 0.0
    if is_rejected and not run.calm:
        run.last, run.size = id, run.rejections
    return run


def is_significant(run: Run, roughness: float) -> bool:
    if run.rejections < FEWEST_ROWS:
        return False
    effective_rows = 1 + (run.rows - 1) * _worth_of_a_row(roughness) ** _DISCOUNT
    return run.excess / run.rows * effective_rows >= _LIMIT or run.gross_excess >= _GROSS_LIMIT


def is_over(run: Run, roughness: float) -> bool:
    if run.episode is None:
        return run.excess <= 0
    return run.calm >= _CALM and run.calm * math.sqrt(_worth_of_a_row(roughness)) >= _CALM


def _worth_of_a_row(roughness: float) -> float:
    """In independent rows: (1 - r) / (1 + r), for an autoregression whose correlation is r."""
    roughness = min(max(roughness, _LEAST_ROUGHNESS), 1.0)
    return roughness / (2 - roughness)
