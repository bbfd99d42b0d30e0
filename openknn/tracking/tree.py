"""A k-d tree of one frame's detections (Bentley 1975). Each query weighs the axes in its own way."""

import math
from typing import NamedTuple

import numpy as np

from openknn.jit import helper
from openknn.tracking.layout import BOX, ITS_CLASS, NO_CLASS

MOST = 32  # answers to a query

_LEAF = 16
_START, _STOP, _CHILDREN = range(3)


class Tree(NamedTuple):
    points: np.ndarray
    marks: np.ndarray
    order: np.ndarray  # of the points
    nodes: np.ndarray  # each a range of `order`, and the first of its two children or 0
    bounds: np.ndarray  # each node's lowest and highest value on each axis
    waiting: np.ndarray  # this and the rest are room for a query
    found: np.ndarray
    distances: np.ndarray


@helper(allocates=True)
def build(points: np.ndarray, marks: np.ndarray) -> Tree:
    """Halve each node's longest side, until few points are left in it."""
    width = points.shape[1]
    order, nodes = np.empty(len(points), np.int64), np.empty((2 * len(points), 3), np.int64)
    bounds = np.empty((len(nodes), width, 2))
    for point in range(len(points)):
        order[point] = point
    nodes[0, _START], nodes[0, _STOP] = 0, len(points)
    node, count = 0, 1
    while node < count:
        start, stop = nodes[node, _START], nodes[node, _STOP]
        longest, length = 0, 0.0
        for axis in range(width):
            low, high = math.inf, -math.inf
            for point in order[start:stop]:
                low, high = min(low, points[point, axis]), max(high, points[point, axis])
            bounds[node, axis, 0], bounds[node, axis, 1] = low, high
            if high - low > length and (width != BOX or axis < 2):
                longest, length = axis, high - low
        nodes[node, _CHILDREN] = 0
        if stop - start > _LEAF:
            cut, middle = bounds[node, longest, 0] + length / 2, start
            for place in range(start, stop):
                if points[order[place], longest] < cut:
                    order[place], order[middle] = order[middle], order[place]
                    middle += 1
            if not start < middle < stop:  # all in one spot
                middle = (start + stop) // 2
            nodes[count, _START], nodes[count, _STOP] = start, middle
            nodes[count + 1, _START], nodes[count + 1, _STOP] = middle, stop
            nodes[node, _CHILDREN] = count
            count += 2
        node += 1
    waiting, found = np.empty(count + 1, np.int64), np.empty(MOST, np.int64)
    return Tree(points, marks, order, nodes, bounds, waiting, found, np.empty(MOST))


@helper(inline=True)
def _least_distance(bounds: np.ndarray, node: int, centre: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for axis in range(len(centre)):
        gap = max(bounds[node, axis, 0] - centre[axis], centre[axis] - bounds[node, axis, 1], 0.0)
        total += weights[axis] * gap**2
    return total


@helper(allocates=True, inline=True)
def nearest(tree: Tree, centre: np.ndarray, weights: np.ndarray, class_id: float) -> np.ndarray:
    """The nearest points that may be of this class, within a weighted squared distance of 1.

    The next query overwrites the answer.
    """
    points, marks, order, nodes, bounds, waiting, found, distances = tree
    count, limit, depth = 0, 1.0, 1
    waiting[0] = 0
    while depth > 0:
        depth -= 1
        node = waiting[depth]
        if _least_distance(bounds, node, centre, weights) >= limit:
            continue
        child = nodes[node, _CHILDREN]
        if child > 0:
            left = _least_distance(bounds, child, centre, weights)
            right_first = int(_least_distance(bounds, child + 1, centre, weights) < left)
            waiting[depth], waiting[depth + 1] = child + 1 - right_first, child + right_first
            depth += 2
            continue
        for slot in range(nodes[node, _START], nodes[node, _STOP]):
            point, distance = order[slot], 0.0
            for axis in range(len(centre)):
                distance += weights[axis] * (points[point, axis] - centre[axis]) ** 2
            other = marks[point, ITS_CLASS]
            if distance < limit and (other == class_id or min(other, class_id) == NO_CLASS):
                count = min(count + 1, MOST)
                place = count - 1
                while place > 0 and distances[place - 1] > distance:
                    found[place], distances[place] = found[place - 1], distances[place - 1]
                    place -= 1
                found[place], distances[place] = point, distance
                if count == MOST:
                    limit = distances[count - 1]
    return found[:count]
