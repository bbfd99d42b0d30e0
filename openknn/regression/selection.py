"""Choose a regression's frame, method and width by leaving each point out."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from openknn.regression.local_fit import SLOPES, VALUE
from openknn.regression.rule import CROWD, KNN, LOCAL_LINEAR, METHODS, NADARAYA_WATSON, Rule
from openknn.search.embedding import Embedding
from openknn.smoothing.cloud import Cloud
from openknn.smoothing.frames import Spread, given_frame
from openknn.smoothing.leave_one_out import Trials, best_width, choose_probes
from openknn.smoothing.repeats import distinct_rows, without_repeats
from openknn.smoothing.window import Window

_PROBES = 500
_MOST_NEIGHBOURS = 100  # that K-NN averages
_SPANS = (8, 16, 32, 64, 128, 256, 512)  # the numbers of points through which a plane may be fitted
_RIDGES = (1e-6, 0.01, 0.1, 1.0, 10.0)
_USUAL_RIDGE = 0.1
_WIDEST_FOR_PLANES = 64  # beyond this they are slow, and tried only on request
_CLEAR_GAIN = 0.98  # of the error, for a frame that was fitted to the same points
_REWEIGHINGS, _LEAST_RELEVANCE = 3, 0.1
_REACH = 1.25  # times the distance within which 99% of the points have their crowd
_GRID_REACH = 0.9  # of the usual step between distinct points, where a crowd is all copies


class _Trial:
    """Leaves out some points of one cloud."""

    def __init__(self, cloud: Cloud, options: dict[str, Any]) -> None:
        self.cloud, self._options = cloud, options
        self._probes = choose_probes(len(cloud), _PROBES)
        self._points, self._truth = cloud.points[self._probes], cloud.values[self._probes]

    def best(self, methods: Iterable[str]) -> Rule:
        searches = {KNN: self.knn, NADARAYA_WATSON: self._nadaraya_watson, LOCAL_LINEAR: self._local_linear}
        return min((searches[method]() for method in methods), key=_error)

    def knn(self) -> Rule:
        if window := _given_window(self._options, KNN):
            return self._tried(Rule(KNN, window))
        slots = self.cloud.nearest(self._points, _MOST_NEIGHBOURS, self._probes)[0]
        misses = (self.cloud.values[slots] - self._truth[:, None]).cumsum(axis=1) / np.arange(
            1, slots.shape[1] + 1
        )
        errors = np.sqrt(np.mean(misses**2, axis=0))
        return Rule(KNN, Window("boxcar", k=int(errors.argmin()) + 1), error=float(errors.min()))

    def relevant_frame(self) -> Embedding:
        """The frame in which each feature is stretched by how steeply the target follows it."""
        frame = self.cloud.frame
        rule = Rule(LOCAL_LINEAR, Window("tricube", k=max(8 * frame.width, 32)), _USUAL_RIDGE)
        slopes = rule.fits(self.cloud, self._points, self._probes, slopes=True)[:, SLOPES:]
        spreads = self.cloud.points.std(axis=0, dtype=float)
        spreads[spreads == 0] = 1
        steepness = np.abs(slopes).mean(axis=0) * spreads
        relevance = np.maximum(steepness / (steepness.max() or 1), _LEAST_RELEVANCE)
        scale = frame.scale / spreads * relevance / np.sqrt(np.mean(relevance**2))
        return Embedding(frame.width, origin=frame.origin, scale=scale)

    def calibrated(self, rule: Rule) -> Rule:
        """The rule, with spreads that match its errors and a reach that covers the data."""
        fits = rule.fits(self.cloud, self._points, self._probes)
        factor = _root_mean_square((fits[:, VALUE] - self._truth) / rule.spreads(fits)) if rule.error else 1.0
        distances = self.cloud.nearest(self._points, CROWD, self._probes)[1][:, -1]
        reach = _REACH * float(np.quantile(distances, 0.99)) or _GRID_REACH * _usual_step(self.cloud)
        return replace(rule, spread_factor=factor, reach=reach)

    def _nadaraya_watson(self) -> Rule:
        window = _given_window(self._options, NADARAYA_WATSON)
        if window is None:
            kernel, centre = self._options["kernel"] or "gaussian", self.cloud.values.mean()
            targets = ((self.cloud.values - centre) / (self.cloud.values.std() or 1)).astype(np.float32)

            def losses(trials: Trials) -> np.ndarray:
                return np.mean((np.nan_to_num(trials.means) - targets[self._probes]) ** 2, axis=1)

            window = Window(
                kernel, best_width(self.cloud, kernel, self._probes, losses, lambda _: targets)[1]
            )
        return self._tried(Rule(NADARAYA_WATSON, window))

    def _local_linear(self) -> Rule:
        window = _given_window(self._options, LOCAL_LINEAR)
        if window is None:
            kernel, size = self._options["kernel"] or "tricube", len(self.cloud)
            spans = sorted({min(span, size) for span in _SPANS if span > min(self.cloud.frame.width, 128)})
            window = self._descend(
                Rule(LOCAL_LINEAR, Window(kernel, k=k), _USUAL_RIDGE) for k in spans
            ).window
        return self._descend(Rule(LOCAL_LINEAR, window, ridge) for ridge in _RIDGES[::-1])

    def _descend(self, rules: Iterator[Rule]) -> Rule:
        """The best of the rules, up to the second that fails to improve."""
        best, failures = self._tried(next(rules)), 0
        for rule in map(self._tried, rules):
            best, failures = (rule, 0) if rule.error <= best.error else (best, failures + 1)
            if failures == 2:
                break
        return best

    def _tried(self, rule: Rule) -> Rule:
        values = rule.fits(self.cloud, self._points, self._probes)[:, VALUE]
        return replace(rule, error=_root_mean_square(values - self._truth))


def choose(cloud: Cloud, options: dict[str, Any]) -> tuple[Cloud, Rule]:
    """The cloud in its best frame, and the best rule that the options allow."""
    methods = _methods(options, cloud.frame.width)
    is_given = options["bandwidth"] is not None or options["k"] is not None
    if is_given or len(cloud) == 1:
        cloud = cloud.in_frame(given_frame(cloud.vectors, options["bandwidth"]))
    if len(cloud) == 1:
        return cloud, Rule(methods[0], _given_window(options, methods[0]) or Window("boxcar", k=1))
    distinct, copies = (cloud, None) if is_given else without_repeats(cloud)
    trial = _Trial(cloud, options) if is_given else _in_best_frame(distinct, options)
    rule = trial.calibrated(trial.best(methods))
    if copies:
        window = replace(rule.window, k=rule.window.k and rule.window.k * copies)
        rule = replace(rule, window=window, ridge=rule.ridge * copies, copies=copies)
    return cloud.for_search(trial.cloud.frame), rule


def _usual_step(cloud: Cloud) -> float:
    """The median distance from a point to the nearest one that differs."""
    distinct = cloud.take(distinct_rows(cloud.points)[0])
    gaps = distinct.nearest(distinct.points[choose_probes(len(distinct), _PROBES)], 2)[1]
    return float(np.median(gaps[:, -1]))


def _given_window(options: dict[str, Any], method: str) -> Window | None:
    """The window that the options spell out, if they do."""
    kernel, bandwidth, k = options["kernel"], options["bandwidth"], options["k"]
    if k is not None:
        return Window(kernel or ("boxcar" if method == KNN or k == 1 else "tricube"), k=k)
    if bandwidth is not None:
        return Window(kernel or "gaussian", bandwidth if isinstance(bandwidth, float) else 1.0)
    return None


def _methods(options: dict[str, Any], width: int) -> list[str]:
    if options["method"]:
        return [options["method"]]
    suits = {
        KNN: options["bandwidth"] is None and options["kernel"] in (None, "boxcar"),
        NADARAYA_WATSON: True,
        LOCAL_LINEAR: width <= _WIDEST_FOR_PLANES,
    }
    return [method for method in METHODS if suits[method]]


def _in_best_frame(cloud: Cloud, options: dict[str, Any]) -> _Trial:
    """Frames are compared by K-NN, whose errors at every K come from one search."""
    trials = (_Trial(cloud.in_frame(frame), options) for frame in Spread(cloud.vectors).frames(whiten=False))
    error, best = min(((trial.knn().error, trial) for trial in trials), key=lambda outcome: outcome[0])
    can_weigh = 1 < cloud.frame.width <= min(_WIDEST_FOR_PLANES, len(cloud) // 8)
    for _ in range(_REWEIGHINGS if can_weigh else 0):  # a better frame shows the slopes better
        relevant = _Trial(cloud.in_frame(best.relevant_frame()), options)
        if not (lower := relevant.knn().error) < _CLEAR_GAIN * error:
            break
        error, best = lower, relevant
    return best


def _error(rule: Rule) -> float:
    return rule.error


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
