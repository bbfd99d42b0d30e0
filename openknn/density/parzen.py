"""The Parzen-window estimate that a Density and a DensityClassifier are both made of."""

from abc import abstractmethod
from typing import Any

import msgspec
import numpy as np

from openknn.errors import InputError
from openknn.settings import as_count
from openknn.smoothing.cloud import Cloud, Weighed
from openknn.smoothing.frames import Spread, given_frame, in_data_units, kernel_widths, log_stretch
from openknn.smoothing.kernels import KERNELS
from openknn.smoothing.leave_one_out import choose_probes
from openknn.smoothing.smoother import Smoother
from openknn.smoothing.window import Window, checked_options
from openknn.transactions import reading

RULES = ("scott", "silverman", "loo")
_FEWEST_TO_LEAVE_OUT = 8  # with fewer points, Scott's rule stands in
_MOST_VALUES = 2**31  # that one call may sample


class _Fit(msgspec.Struct, frozen=True):
    window: Window
    log_height: float  # of a kernel of width 1 in the frame, as a density in the data's units
    recalls: bool = False  # chosen without repeated rows, so a stored row keeps its own label


class Parzen(Smoother):
    """A kernel on every point. Each point's value is the code of its class."""

    _VALUE, _FIT = np.int32, _Fit

    def __init__(self, kernel: Any, bandwidth: Any, k: Any, usual_rule: str) -> None:
        bandwidth = usual_rule if bandwidth is None and k is None else bandwidth
        super().__init__(checked_options(kernel, bandwidth, k, RULES))

    @property
    @reading
    def bandwidth(self) -> np.ndarray | None:
        """The kernel's present width along each feature. None without points, and where `k` sets it."""
        if not len(self) or self._fit.window.k:
            return None
        return kernel_widths(self._cloud.frame, self._fit.window.width)

    @property
    def _patience(self) -> float:
        return 0.1 if self._options["bandwidth"] in ("scott", "silverman") else 0.5

    @abstractmethod
    def _spread(self, cloud: Cloud) -> tuple[Spread, float]:
        """How a class varies, and how many points one has on average."""

    @abstractmethod
    def _leave_one_out(self, cloud: Cloud, probes: np.ndarray) -> tuple[float, float]:
        """The least loss in the cloud's frame, and its width."""

    def _choose(self, cloud: Cloud) -> tuple[Cloud, _Fit]:
        name, bandwidth, k = (self._options[each] for each in ("kernel", "bandwidth", "k"))
        kernel, dimensions = KERNELS[name], cloud.frame.width
        if not isinstance(bandwidth, str):
            frame = given_frame(cloud.vectors, bandwidth)
            cloud = cloud.for_search(frame) if k else cloud.in_frame(frame)
            width = bandwidth if isinstance(bandwidth, float) else 1.0
        elif (
            bandwidth == "loo" and len(cloud) >= _FEWEST_TO_LEAVE_OUT and np.ptp(cloud.vectors, axis=0).any()
        ):
            probes = choose_probes(len(cloud))
            framed = map(cloud.in_frame, self._spread(cloud)[0].frames(whiten=True))
            tried = ((*self._leave_one_out(each, probes), each) for each in framed)
            _, width, cloud = min(tried, key=lambda outcome: outcome[0])
        else:
            spread, count = self._spread(cloud)
            count *= (dimensions + 2) / 4 if bandwidth == "silverman" else 1
            width = count ** (-1 / (dimensions + 4)) / kernel.deviation(dimensions)
            cloud = cloud.in_frame(spread.whitened())
        return cloud, _Fit(Window(name, width, k), log_stretch(cloud.frame) - kernel.log_volume(dimensions))

    def _log_density(self, vectors: np.ndarray, only: np.ndarray | None = None) -> np.ndarray:
        """The log density of all points, or of those marked in `only`."""
        if not len(self):
            return np.full(len(vectors), -np.inf)
        cloud, count = self._cloud, len(self) if only is None else np.count_nonzero(only)

        def summarise(weighed: Weighed) -> np.ndarray:
            return weighed.log_sums - vectors.shape[1] * np.log(weighed.widths)

        logs = cloud.smooth(
            cloud.project(vectors), self._fit.window, summarise, np.empty(len(vectors)), only=only
        )
        return logs + (self._fit.log_height - np.log(count))

    def _sample(self, count: int, seed: int | None, only: np.ndarray | None = None) -> np.ndarray:
        if self._options["k"]:
            raise InputError("a density whose width is set by k does not sum to 1; use a bandwidth to sample")
        if not len(self):
            raise InputError("there are no points to sample from; call `learn` first")
        cloud, window = self._cloud, self._fit.window
        count = as_count(count, "count", 0, _MOST_VALUES // cloud.frame.width)
        rng = np.random.default_rng(None if seed is None else as_count(seed, "seed", 0))
        slots = rng.choice(len(cloud) if only is None else np.flatnonzero(only), count)
        offsets = window.width * KERNELS[window.kernel].draw(count, cloud.frame.width, rng)
        return cloud.vectors[slots] + in_data_units(cloud.frame, offsets)
