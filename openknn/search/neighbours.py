"""Leave a stored point out of its own neighbours."""

import numpy as np


def without_own(own: np.ndarray, found: np.ndarray, *beside: np.ndarray) -> list[np.ndarray]:
    """Each row of `found`, and of the arrays `beside` it, one shorter: without the query's `own` slot or id.

    Where older copies have crowded a point out of its own row, the farthest neighbour goes.

    >>> without_own(np.array([7, 9]), np.array([[3, 7, 5], [1, 2, 4]]))
    [array([[3, 5],
           [1, 2]])]
    """
    others = np.argsort(found == own[:, None], axis=1, kind="stable")[:, :-1]
    return [np.take_along_axis(array, others, axis=1) for array in (found, *beside)]
