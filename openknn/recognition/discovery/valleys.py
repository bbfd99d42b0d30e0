"""Tell the pieces of one cloud from separate clouds, by whether the points thin out between them."""

import numpy as np

from openknn.recognition.discovery.scale import is_clumped

_ONE_CLOUD = 1.0  # the level below which neither a normal nor a flat cloud sags
_TOUCHING, _CRUMBS = 0.1, 0.1  # a level, and the most that may touch a whole, as a share of its points


def wholes(points: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """For each piece, the first piece of the cloud that it is part of. Pieces are numbered from 0.

    Many classes that touch can also pass for one cloud, but they leave others on its edge, or are
    clumped within it. Such a cloud stays in pieces.
    """
    own = np.arange(pieces.max() + 1)
    firsts, offsets = own.copy(), points - points.mean(axis=0, dtype=float)
    while True:
        names, clouds, sizes = np.unique(firsts[pieces], return_inverse=True, return_counts=True)
        levels = _levels(offsets, clouds) * (names[:, None] != names)
        if levels.max() < _ONE_CLOUD:
            is_alone = (levels > _TOUCHING) @ sizes <= _CRUMBS * sizes
            joined = np.intersect1d(names[is_alone], firsts[firsts != own])
            whole = [name for name in joined if not is_clumped(points[firsts[pieces] == name])]
            return np.where(np.isin(firsts, whole), firsts, own)
        kept, absorbed = names[sorted(divmod(levels.argmax(), len(names)))]
        firsts[firsts == absorbed] = kept


def _levels(points: np.ndarray, clouds: np.ndarray) -> np.ndarray:
    """For each two clouds, along the line between their means: the density halfway, over that at the ends."""
    members = (clouds == np.arange(clouds.max() + 1)[:, None]).astype(float)
    means = members @ points / members.sum(axis=1, keepdims=True)
    products = (points - means[clouds]) @ means.T
    lengths = (means**2).sum(axis=1)
    squares = np.maximum(lengths[:, None] + lengths - 2 * means @ means.T, 1e-300)
    advances = products - np.take_along_axis(products, clouds[:, None], axis=1)
    at_home, halfway = (
        members @ (np.abs(advances - place * squares[clouds]) < squares[clouds] / 4) for place in (0, 0.5)
    )
    return (halfway + halfway.T) / np.sqrt(np.maximum(at_home * at_home.T, 1))
