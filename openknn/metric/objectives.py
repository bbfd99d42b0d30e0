"""What the linear learners minimise.

Each takes the squared distances from every anchor to its friends (its own class) and to its rivals,
infinite where there is none. It returns each anchor's loss, and its slope in each of those distances.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Slopes = tuple[np.ndarray, np.ndarray, np.ndarray]

_LOST = 0.02  # NCA stops straining after a point whose friends' share falls below this
_PULL = 0.3  # of LMNN's pull against its push
_COINCIDENCE = 0.9  # the chance that two equal vectors coincide, given the latent noise
_FAR = 60  # exp(-_FAR) is nothing beside 1, and no denormal


class Objective(NamedTuple):
    loss: Callable[[np.ndarray, np.ndarray], Slopes]
    friends: int
    stiffness: float  # the pull toward the starting map, which only many examples can overcome
    outlying: float = 1  # an anchor's say falls once its friends' squares are this many times the usual
    rivals: int = 32


def neighbourhood_loss(friends: np.ndarray, rivals: np.ndarray) -> Slopes:
    """NCA (Goldberger et al., 2004): the log of the chance that a softly chosen neighbour is a friend."""
    nearest = np.minimum(friends.min(axis=1), rivals.min(axis=1))[:, None]
    friends, rivals = (np.exp(np.maximum(nearest - squares, -_FAR)) for squares in (friends, rivals))
    ours = friends.sum(axis=1, keepdims=True)
    total = ours + rivals.sum(axis=1, keepdims=True)
    share = ours / total
    force = 1 / (total * (share + _LOST))
    return -np.log(share + _LOST)[:, 0], friends * (force * (1 - share)), rivals * -(force * share)


def margin_loss(friends: np.ndarray, rivals: np.ndarray) -> Slopes:
    """LMNN (Weinberger and Saul, 2009): pull friends in, and push rivals a unit beyond each of them."""
    present = np.isfinite(friends)
    losses = _PULL * friends.sum(axis=1, where=present)
    pulls, pushes = present * np.float32(_PULL), np.zeros_like(rivals)
    for column, reach in enumerate(np.where(present, friends + 1, 0).T):
        intrusion = np.maximum(reach[:, None] - rivals, 0)
        slope = np.minimum(intrusion, 1)  # the hinge's corner is rounded, as L-BFGS wants
        losses += np.vecdot(slope, intrusion - slope / 2)
        pulls[:, column] += slope.sum(axis=1)
        pushes -= slope
    return losses, pulls, pushes


def coincidence_loss(friends: np.ndarray, rivals: np.ndarray) -> Slopes:
    """LCA (Der and Saul, 2012): the log-likelihood that friends coincide once mapped, and rivals do not.

    With the latent noise integrated out, two points coincide with a chance of c exp(-distance**2).
    """
    present = np.isfinite(friends)
    chance = _COINCIDENCE * np.exp(-np.minimum(rivals, _FAR))
    losses = friends.sum(axis=1, where=present) - np.log1p(-chance).sum(axis=1)
    return losses, present.astype(np.float32), chance / (chance - 1)
