"""The local hyperplane distance: how near a mix of a few points comes to a query.

After Vincent and Bengio (2001), "K-Local Hyperplane and Convex Distance Nearest Neighbor Algorithms".
Each function reads the Gram matrix of the offsets to a class's centre, and then to its points, nearest first.
"""

import numpy as np

from openknn.jit import helper
from openknn.recognition.scoring.gram import STRAY, eliminate, squared_distance
from openknn.search import lanes
from openknn.search.lanes import STRIP, strip_of
from openknn.search.native import Pointer


@helper(inline=True)
def hyperplane_distance(gram: Pointer, ridges: Pointer, count: int) -> float:
    """(1' (G + diag(ridges * G))^-1 1)^-1/2. It uses up `gram` and `ridges`.

    That is the least length of a mix of the offsets whose weights sum to one, where leaning on
    any single offset is penalised.
    """
    for i in range(count):
        if gram[i * (STRIP + 1)] < 1e-36:
            return 0.0
        gram[i * (STRIP + 1)] *= 1 + ridges[i]
    ones = ridges
    lanes.store(ones, strip_of(1.0))
    precision = eliminate(gram, ones, count)
    return 1 / np.sqrt(precision) if precision > 0 else 0.0


@helper(inline=True)
def spread(gram: Pointer, count: int) -> float:
    """The usual distance between the points. The query counts as two, so copies cannot make it zero."""
    squares = 2.0 * gram[STRIP + 1]
    most = STRAY * np.float64(gram[count // 2 * (STRIP + 1)])
    for j in range(2, count):
        squares += min(squared_distance(gram, j - 1, j), most)
    return np.sqrt(squares / count)
