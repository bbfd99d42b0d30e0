"""Boxes that lie in or around a stronger one, as when a detector draws one object twice."""

import math

import numpy as np

from openknn.jit import helper, kernel
from openknn.tracking import layout as at
from openknn.tracking import tree


@kernel
def nesting(points: np.ndarray, marks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How far each box lies in or around a stronger one of its class.

    It runs from 0, where they share up to half of the smaller, to 1, where they share all of it.
    """
    nested = np.zeros(len(points))
    if points.shape[1] != at.BOX:
        return nested
    index, weights = tree.build(points, marks), np.zeros(at.BOX)
    for place in range(len(points)):
        box = points[place]
        # An ellipse through the corners holds the centre of any box that is half inside.
        for axis in range(2):
            weights[axis] = 2 * math.exp(-2 * box[axis + 2])
        for other in tree.nearest(index, box, weights, marks[place, at.ITS_CLASS]):
            if scores[other] != scores[place]:
                smaller = math.exp(min(box[2] + box[3], points[other, 2] + points[other, 3]))
                share = _shared_area(box, points[other]) / smaller
                weaker = other if scores[other] < scores[place] else place
                nested[weaker] = max(nested[weaker], min(2 * share - 1, 1.0))
    return nested


@helper(inline=True)
def _shared_area(box: np.ndarray, other: np.ndarray) -> float:
    area = 1.0
    for axis in range(2):
        ours, theirs = math.exp(box[axis + 2]), math.exp(other[axis + 2])
        area *= max(min((ours + theirs) / 2 - abs(box[axis] - other[axis]), ours, theirs), 0.0)
    return area
