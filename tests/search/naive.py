"""The float64 twin of every search."""

import numpy as np
from scipy.spatial.distance import cdist


def distances(Q, X, metric="euclidean"):
    Q, X = np.atleast_2d(np.asarray(Q, float)), np.asarray(X, float)
    if metric == "hamming":
        return cdist(Q != 0, X != 0, "cityblock")
    if metric == "jaccard":
        return cdist(Q != 0, X != 0, "jaccard")
    return cdist(Q, X, "cityblock" if metric == "manhattan" else metric)


def assert_nearest(found, query, points, k, metric="euclidean", exact=True):
    """Check ids and distances against `points`, a dict from id to vector."""
    ids, got = found
    truth = (
        dict(zip(points, distances(query, list(points.values()), metric)[0], strict=True)) if points else {}
    )
    assert len(set(ids.tolist())) == len(ids) == min(k, len(points))
    np.testing.assert_allclose(got, sorted(truth.values())[:k] if exact else np.sort(got), rtol=1e-5)
    np.testing.assert_allclose(got, [truth[id] for id in ids.tolist()], rtol=1e-5)


def recall(found_distances, Q, X, metric="euclidean"):
    k = found_distances.shape[1]
    kth = np.partition(distances(Q, X, metric), k - 1)[:, k - 1 : k]
    return np.mean(found_distances <= kth * (1 + 1e-5))
