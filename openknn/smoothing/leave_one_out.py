"""Choose a kernel's width by how well the other points account for each one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from openknn.smoothing.cloud import Cloud
from openknn.smoothing.kernels import KERNELS
from openknn.smoothing.weighing import weigh

_PAIRS = 16_000_000  # the number of probes times that of points, which bounds the cost
_FEWEST_PROBES, _MOST_PROBES = 200, 2_000
_GRIDS = (10, 8, 8)  # each spans the best width of the one before and its two neighbours


class Trials(NamedTuple):
    """How each probe (a column) fared at each width (a row)."""

    widths: np.ndarray
    log_sums: np.ndarray
    means: np.ndarray  # of the targets, weighted by the kernel; NaN where it covers no point


def choose_probes(size: int, most: int = _MOST_PROBES) -> np.ndarray:
    """The slots to leave out in turn: all, or a sample that depends only on their number."""
    count = min(max(_PAIRS // size, _FEWEST_PROBES), most, size)
    return np.sort(np.random.default_rng(size).choice(size, count, replace=False))


def best_width(
    cloud: Cloud,
    kernel: str,
    probes: np.ndarray,
    loss: Callable[[Trials], np.ndarray],
    targets: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[float, float]:
    """The least of the losses that `loss` gives for each width, and its width.

    `targets(probes)` gives the float32 value of every slot, for each probe or for all. Without targets,
    a probe's copies are left out with it, for they would drive a likelihood's width to zero.
    The cloud's frame must give its points a variance of about 1 a feature.
    """
    points, dimensions = cloud.points[probes], cloud.frame.width
    gaps = cloud.nearest(points, 1, probes)[1]
    gap = np.median(gaps[gaps > 0]) if gaps.any() else 0.01
    reach = np.sqrt(dimensions) * KERNELS[kernel].deviation(dimensions)
    low, high = gap / reach / 8, 4 * max(np.sqrt(dimensions) / reach, gaps.max())
    for count in _GRIDS:
        widths = np.geomspace(low, high, count, dtype=float)
        losses = np.nan_to_num(loss(_try(cloud, kernel, probes, widths, targets)), nan=np.inf, posinf=np.inf)
        best = count - 1 - int(losses[::-1].argmin())  # of equals, the widest
        low, high = widths[max(best - 1, 0)], widths[min(best + 1, count - 1)]
    return float(losses[best]), float(widths[best])


def _try(
    cloud: Cloud, kernel: str, probes: np.ndarray, widths: np.ndarray, targets: Callable | None
) -> Trials:
    trials = Trials(widths, *np.zeros((2, len(widths), len(probes))))

    def use(rows: slice, squares: np.ndarray) -> None:
        if targets:
            squares[np.arange(len(squares)), probes[rows]] = np.inf
            values = targets(probes[rows])
        else:
            np.copyto(squares, np.inf, where=squares == 0)
        weights, ones = np.empty_like(squares), np.ones(len(cloud), np.float32)
        for width, log_sums, means in zip(*trials, strict=True):
            weigh(squares, KERNELS[kernel].shape, np.full(len(squares), width), weights, log_sums[rows])
            if targets:
                real = weights[:, : len(cloud)]
                with np.errstate(invalid="ignore"):
                    means[rows] = np.vecdot(real, values) / np.vecdot(real, ones)

    cloud.scan(cloud.points[probes], use)
    return trials
