"""The survey that chooses a layout for the exact scan, in short steps between which the table may change.

No copy of a point outlasts a step, so none can outlast the point's removal.
"""

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from openknn.search.axes import leading_axes
from openknn.search.clustered import Clustered
from openknn.search.codes import EUCLIDEAN
from openknn.search.costs import Sample
from openknn.search.flat import Flat
from openknn.search.projected import Projected
from openknn.search.table import Table

Layout = Flat | Projected | Clustered

FEWEST_POINTS = 1024

_PROBES, _USUAL_K = 32, 32
_VALUES_A_STEP = 1 << 26  # that the probes' searches cover
_FEWEST_FOR_AXES, _FEWEST_BYTES = 2048, 1 << 17  # points and their codes; with fewer, a fit cannot pay
_FEW_AXES = 96
_GAIN = 0.8  # a new layout must cost at most this share of the present one
_BLURRED = 1.25  # a flat scan that costs this many times its bytes measures many points in vain
_STALE = 1.4  # axes that cost this many times what they did are fitted again


class _Option(NamedTuple):
    cost: float
    build: Callable[[], Layout]


class Surveyor:
    """Surveys one table, and remembers when axes were last fitted, as that is the costly part."""

    def __init__(self, table: Table) -> None:
        self._table, self._surveys = table, 0
        self._fitted_size, self._fitted_cost, self._surveys_at_fit = 0, math.inf, 0

    def steps(self, layout: Layout) -> Iterator[Layout | None]:
        """Yield None after each step, and at last the best layout: this one, or a new and empty one."""
        table = self._table
        self._surveys += 1
        flat = partial(Flat, table, EUCLIDEAN, stop=0)
        if table.size < FEWEST_POINTS:
            yield layout if isinstance(layout, Flat) else flat()
            return
        rng = np.random.default_rng(self._surveys)
        probes = rng.integers(table.size, size=_PROBES)
        limits = yield from self._limits(layout, probes)
        draw = partial(Sample, table, probes, limits, rng)
        present, options, fit = self._weigh(layout, draw(), flat)
        if fit:
            options.append((yield from self._fit_axes(*fit, draw, rng)))
        best = min(options, key=lambda option: option.cost)
        yield best.build() if best.cost < _GAIN * present else layout

    def _limits(self, layout: Layout, probes: np.ndarray) -> Generator[None, None, np.ndarray]:
        """The distance at which a search ends for each probe."""
        table, limits = self._table, np.empty(len(probes), np.float32)
        step = _VALUES_A_STEP // (table.size * table.width) + 1
        for first in range(0, len(probes), step):
            slots = np.minimum(probes[first : first + step], table.size - 1)
            distances = layout.plan().search_many(table.points_in(slots), _USUAL_K)[1]
            limits[first : first + step] = distances[:, -1]
            yield
        return limits

    def _fit_axes(
        self, origin: np.ndarray, dimension: float, draw: Callable[[], Sample], rng: np.random.Generator
    ) -> Generator[None, None, _Option]:
        """Fit a few axes, which is far quicker, and all that have room only if more could pay."""
        table = self._table
        possible = _axis_counts(table.size, table.width)
        few = [count for count in possible if count <= max(_FEW_AXES, 2.5 * dimension)]
        for counts in few, possible:
            axes = yield from leading_axes(table, origin, counts[-1], rng)
            yield
            (cost, usual_rest), count = min(
                zip(draw().projected_costs(origin, axes, counts), counts, strict=True)
            )
            if counts == possible or (count < counts[-1] and cost < table.width):
                break
        self._fitted_size, self._fitted_cost, self._surveys_at_fit = table.size, cost, self._surveys
        return _Option(cost, partial(Projected, table, origin, axes[:, :count], usual_rest))

    def _weigh(
        self, layout: Layout, sample: Sample, flat: Callable[[], Layout]
    ) -> tuple[float, list[_Option], tuple[np.ndarray, float] | None]:
        """The present layout's cost, the options without axes, and what a fit needs if one is due."""
        table, flat_cost = self._table, sample.flat_cost()
        if isinstance(layout, Flat):
            present, options = flat_cost, [_Option(flat_cost, flat)]
        else:  # the plain layout is the smallest, so it need only be as quick
            present, options = self._cost_of(layout, sample), [_Option(_GAIN * flat_cost, flat)]
        if flat_cost > _BLURRED * sample.scan_cost:
            clusters = sample.clusters()
            options.append(_Option(sample.clustered_cost(*clusters), partial(Clustered, table, *clusters)))
        is_stale = isinstance(layout, Projected) and present > _STALE * self._fitted_cost
        is_old = table.size > 3 * self._fitted_size or self._surveys > self._surveys_at_fit + 4
        is_sharp = sample.blur_cost < min(present, *(option.cost for option in options))
        is_large = table.size >= _FEWEST_FOR_AXES and table.size * sample.scan_cost >= _FEWEST_BYTES
        if not ((is_stale or is_old) and is_sharp and is_large):
            return present, options, None
        dimension = sample.dimension()
        have_room = dimension < 1.5 * max(_axis_counts(table.size, table.width), default=0)
        return present, options, (sample.origin, dimension) if have_room else None

    def _cost_of(self, layout: Projected | Clustered, sample: Sample) -> float:
        if isinstance(layout, Clustered):
            return sample.clustered_cost(layout.centres, layout.reaches)
        if 2 * self._table.size < self._fitted_size:  # its axes now take too much room
            return math.inf
        axes = layout.sketcher.axes
        return sample.projected_costs(layout.sketcher.origin, axes, [axes.shape[1]])[0][0]


def _axis_counts(size: int, width: int) -> list[int]:
    """The numbers of axes to choose from. With the last value, their sketches fill whole words.

    Sketches and axes together take up to an eighth of the points' bytes, less what codes and ids take
    beyond a quarter. The work of one step grows with the width and the square of the count.
    """
    room = max(width / 2 - 36, width / 4) / (1 + 4 * width / size)
    most = int(min(room + 1, 256, math.sqrt(2**27 / width))) & -4
    depths = {4 * round(most / 4 / 1.25**step) for step in range(12)}
    return sorted(depth - 1 for depth in depths if depth >= 8)
