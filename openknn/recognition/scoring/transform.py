"""Transforms: how a user's vectors become the points between which neighbours are sought."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types

from openknn import archive
from openknn.checks import MAX_MAGNITUDE
from openknn.jit import helper
from openknn.search import lanes
from openknn.search.buffer import Buffer
from openknn.search.embedding import Embedding
from openknn.search.lanes import STRIP, load_rest, load_strip, strip_of
from openknn.search.native import Doubles, Floats, Pointer, Struct, as_doubles, as_floats, floats_on_stack
from openknn.search.packing import FLOAT32, FLOAT64, unpack
from openknn.search.space import Space
from openknn.search.views import View

_GROUP = 4  # axes that are taken together
_AXES_A_PASS = 8  # cost as much as the other steps
_LARGEST = 1e38
# The float32 rows that kernels read, in whole strips. The rest is what float32 drops of the centre.
_CENTRE, _REST, _KNEE, _SCALE, _AXES = range(5)
_TUNED = Struct(centre=Doubles, rows=Floats, n_axes=types.int64, levelling=types.float64)
_open_tuned = _TUNED.opener


class _Parameters(NamedTuple):
    name: str
    features: np.ndarray  # float64 rows: the centre, one over the knee (or zero), and the scale
    axes: np.ndarray  # float32 orthogonal rows; a length of sqrt(s) takes the share s off its direction
    levelling: float


class TunedTransform(_Parameters):
    """A transform chosen from the data. Each step can be undone, so none hides that a point is strange.

    A vector is centred, its tails are drawn in beyond a knee, and its features are scaled. It is then
    shrunk along a few axes, and last divided by its length to the power of `levelling`. That is below
    one, so a point a hundred times too long stays far away.
    """

    can_refuse = False

    def __reduce__(self) -> tuple:
        return TunedTransform, tuple(self)  # a copy must not share the view's addresses

    @property
    def distance(self) -> str:
        return "euclidean"

    @property
    def out_width(self) -> int:
        return self.features.shape[1]

    @property
    def cost(self) -> int:
        """That of a projection, beside a plain one's."""
        return 1 + len(self.axes) // _AXES_A_PASS

    @cached_property
    def view(self) -> View:
        centre, (n_axes, width) = np.array(self.features[0]), self.axes.shape
        rows = Buffer(np.float32, (width + -width % STRIP,), _AXES + n_axes + -n_axes % _GROUP)
        own = rows.array[:, :width]
        own[[_CENTRE, _KNEE, _SCALE]] = self.features.clip(-_LARGEST, _LARGEST)
        own[_REST], own[_AXES : _AXES + n_axes] = (centre - own[_CENTRE]).clip(-_LARGEST, _LARGEST), self.axes
        fields = _TUNED.new(
            centre=centre.ctypes.data, rows=rows.address, n_axes=n_axes, levelling=self.levelling
        )
        return View(_project, fields, centre, rows)

    def project(self, rows: np.ndarray) -> np.ndarray:
        return self.view.points(rows)

    def project_one(self, vector: np.ndarray) -> np.ndarray:
        return self.view.point(vector)

    def takes(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), bool)

    def reported(self, evidence: np.ndarray) -> np.ndarray:
        return evidence

    def state(self) -> archive.State:
        return self._asdict()

    @classmethod
    def from_state(cls, state: archive.State, width: int) -> "TunedTransform":
        features = archive.checked(state["features"], "f8", 3, width)
        axes = archive.checked(state["axes"], "f4", None, width)
        levelling = float(state["levelling"])
        is_sound = np.isfinite(features).all() and (features[1] >= 0).all() and (np.abs(axes) <= 1).all()
        if not (is_sound and 0 <= levelling < 1):
            raise ValueError("its transform is out of range")
        return cls(str(state["name"]), features, axes, levelling)


class GivenTransform:
    """The transform that the user's `metric` defines. `rows` are typical vectors, which settle its origin."""

    can_refuse, cost = True, 1

    def __init__(self, metric: Any, rows: np.ndarray) -> None:
        self.name = metric if isinstance(metric, str) else type(metric).__name__
        self.space = Space(metric)
        self.distance = self.space.distance
        self._embedding = self.space.embedding_for(self.space.rows(rows))

    @property
    def out_width(self) -> int:
        return self._embedding.out_width

    @property
    def view(self) -> View | None:
        return self.space.view_under(self._embedding)

    def project(self, rows: np.ndarray) -> np.ndarray:
        return self._embedding.many(self.space.rows(rows))

    def project_one(self, vector: np.ndarray) -> np.ndarray:
        return self._embedding.one(self.space.rows(vector[None])[0])

    def takes(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that `project` would not refuse."""
        return np.logical_or(rows.any(axis=1), not self.space.is_cosine)

    def reported(self, evidence: np.ndarray) -> np.ndarray:
        """The evidence, with its distances as the metric defines them."""
        if self.space.is_cosine:
            evidence["distance"] = self.space.reported(evidence["distance"])
        return evidence

    def state(self) -> archive.State:
        return self._embedding.state()

    @classmethod
    def from_state(cls, state: archive.State, width: int, metric: Any) -> "GivenTransform":
        transform = cls(metric, np.ones((1, width)))
        expected, transform._embedding = transform._embedding, Embedding.from_state(state)
        if (transform._embedding.width, transform.out_width) != (expected.width, expected.out_width):
            raise ValueError("its transform does not fit its metric")
        return transform


Transform = TunedTransform | GivenTransform


@helper(strict=True)
def _project(context: int, row: Pointer, form: int, width: int, point: Pointer) -> None:
    transform, stride = _open_tuned(context), (width + STRIP - 1) & -STRIP
    rows, work = transform.rows, floats_on_stack(stride)
    if form == FLOAT64:
        _centre_doubles(as_doubles(row), transform.centre, rows, width, stride, work)
    elif form != FLOAT32:
        unpack(row, form, width, work)
    values, has_knee = as_floats(row) if form == FLOAT32 else work, rows[_KNEE * stride] > 0
    for j in range(0, stride, STRIP):
        offsets = load_strip(values + j) if j + STRIP <= width else load_rest(values + j, width - j)
        if form != FLOAT64:
            offsets = offsets - load_strip(rows + j) - load_strip(rows + (_REST * stride + j))
        if has_knee:
            reach = lanes.magnitude(offsets) * load_strip(rows + (_KNEE * stride + j))
            offsets = offsets / lanes.root(lanes.lesser(reach, _LARGEST) + 1.0)
        scaled = offsets * load_strip(rows + (_SCALE * stride + j))
        lanes.store(work + j, lanes.greater(lanes.lesser(scaled, MAX_MAGNITUDE), -MAX_MAGNITUDE))
    for first in range(0, transform.n_axes, _GROUP):
        _shrink(work, rows + (_AXES + first) * stride, stride)
    factor = _levelling_factor(work, stride, transform.levelling) if transform.levelling else np.float32(1)
    whole = width & -STRIP
    for j in range(0, whole, STRIP):
        lanes.store(point + j, load_strip(work + j) * factor)
    for j in range(whole, width):
        point[j] = work[j] * factor


@helper(strict=True, inline=True)
def _centre_doubles(
    values: Pointer, centre: Pointer, rows: Pointer, width: int, stride: int, offsets: Pointer
) -> None:
    """A value that float32 holds is centred just as it would be in a narrower row."""
    rest = rows + _REST * stride
    for j in range(width):
        single = np.float32(values[j])
        narrow, wide = single - rows[j] - rest[j], np.float32(values[j] - centre[j])
        offsets[j] = narrow if single == values[j] else wide


@helper(strict=True, inline=True)
def _levelling_factor(point: Pointer, stride: int, levelling: float) -> Any:
    squares = strip_of(0.0)
    for j in range(0, stride, STRIP):
        squares = lanes.multiply_add(load_strip(point + j), load_strip(point + j), squares)
    square = lanes.total(squares)
    return square ** np.float32(-levelling / 2) if square > 0 else np.float32(1)


@helper(strict=True, inline=True)
def _shrink(point: Pointer, axes: Pointer, stride: int) -> None:
    """Take a point's share off each of a group of axes. They are orthogonal, so none waits for another."""
    second, third, fourth = axes + stride, axes + 2 * stride, axes + 3 * stride
    a = b = c = d = strip_of(0.0)
    for j in range(0, stride, STRIP):
        values = load_strip(point + j)
        a = lanes.multiply_add(load_strip(axes + j), values, a)
        b = lanes.multiply_add(load_strip(second + j), values, b)
        c = lanes.multiply_add(load_strip(third + j), values, c)
        d = lanes.multiply_add(load_strip(fourth + j), values, d)
    shares = -lanes.total(a), -lanes.total(b), -lanes.total(c), -lanes.total(d)
    for j in range(0, stride, STRIP):
        values = lanes.multiply_add(load_strip(axes + j), shares[0], load_strip(point + j))
        values = lanes.multiply_add(load_strip(second + j), shares[1], values)
        values = lanes.multiply_add(load_strip(third + j), shares[2], values)
        lanes.store(point + j, lanes.multiply_add(load_strip(fourth + j), shares[3], values))
