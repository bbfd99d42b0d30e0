"""The graph that links each held point to its nearest fellows, kept up as points come and go.

Points lie in a ring: the one with serial number s is at position s % capacity, until another takes it.
"""

from typing import NamedTuple

import numpy as np

from openknn.jit import helper, kernel
from openknn.recognition.verdict import NONE

N_LINKS = 16
LAST_SERIAL = 2**62  # the index knows a point by this less its serial, so that ties go to the newer one

MARK = np.dtype(
    [
        ("serial", "i8"),  # NONE at a free position
        ("id", "i8"),
        ("clock", "i8"),  # how many observations had come before
        ("group", "i8"),
        ("novelty", "f8"),
        ("clearance", "f4"),  # the distance to the known classes
        ("candidate", "i4"),
        ("session", "i8"),  # as in `Record.session_code`
    ]
)
LINK = np.dtype([("serial", "i8"), ("distance", "f4")], align=True)

_WELL_CLEAR = 0.75  # a link within this share of its clearance counts, however many spans long it is
_BORDER = 1.25  # in radii: how far a point's nearest link may reach, which makes it a member but no core
_STRAY = 1.5  # times a point's longest link; whatever lies farther from it is none of its kind
_LATELY = 64  # arrivals
_ONE_WAY = 0.3  # the weight of a link that is not returned
_CORE_LINKS = 3  # returned links that make a point more than a passer-by


class Scale(NamedTuple):
    """How far apart points of one thing lie. A bound that does not apply is infinite."""

    span: float = np.inf  # by the known classes: see `scale.span`
    radius: float = np.inf  # by chance: see `scale.link_radius`


class Edges(NamedTuple):
    """The links that count, both ways round. Those of point i run from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


@helper(inline=True)
def _position(marks: np.ndarray, serial: int) -> int:
    position = serial & (len(marks) - 1)
    return position if serial != NONE and marks[position].serial == serial else NONE


@helper(inline=True)
def _weight(marks: np.ndarray, links: np.ndarray, own: int, rank: int, scale: Scale) -> float:
    """A link counts if it is shorter than the way to the known classes, and fits the `scale`."""
    link, clearance = links[own, rank], marks[own].clearance
    other = _position(marks, link.serial)
    radius = scale.radius * (1 if rank else _BORDER)
    longest = min(clearance, radius, max(scale.span, _WELL_CLEAR * clearance))
    if other == NONE or link.distance > longest:
        return 0.0
    return 0.0 if link.distance > _STRAY * links[other, N_LINKS - 1].distance else 1 / (1 + rank / 4)


@kernel(allocates=False)
def attach(
    marks: np.ndarray, links: np.ndarray, own: int, found: np.ndarray, distances: np.ndarray, scale: Scale
) -> int:
    """Link a new point with those that the index `found`, and put it into the group that most of them are in.

    Return how many of them came lately and return the link, but have no group.
    """
    for rank in range(N_LINKS):
        link, is_found = links[own, rank], rank < len(found)
        link.serial = LAST_SERIAL - found[rank] if is_found else NONE
        link.distance = distances[rank] if is_found else np.inf
    n_loose, most = 0, 0.0
    for rank in range(len(found)):
        other = _position(marks, links[own, rank].serial)
        is_returned = _offer(marks, links[other], marks[own].serial, distances[rank])
        group = marks[other].group
        if is_returned and group == NONE and marks[own].serial - marks[other].serial <= _LATELY:
            n_loose += _weight(marks, links, own, rank, scale) > 0
        if rank == 0 or group != marks[own].group:
            votes = 0.0
            for voter in range(rank, len(found)):
                if marks[_position(marks, links[own, voter].serial)].group == group:
                    votes += _weight(marks, links, own, voter, scale)
            if votes > most:
                marks[own].group, most = group, votes
    return n_loose


@helper(inline=True)
def _offer(marks: np.ndarray, links: np.ndarray, serial: int, distance: float) -> bool:
    """Put a link among a point's own, in place of a dead one or the longest. Say whether it got in."""
    free = N_LINKS - 1
    for rank in range(N_LINKS):
        if _position(marks, links[rank].serial) == NONE:
            free = rank
            break
    if _position(marks, links[free].serial) != NONE and distance > links[free].distance:
        return False
    while free < N_LINKS - 1 and links[free + 1].distance < distance:
        links[free], free = links[free + 1], free + 1
    while free > 0 and links[free - 1].distance >= distance:
        links[free], free = links[free - 1], free - 1
    links[free].serial, links[free].distance = serial, distance
    return True


def edges(
    marks: np.ndarray, links: np.ndarray, positions: np.ndarray, scale: Scale
) -> tuple[Edges, np.ndarray]:
    """The graph over the held points, which are at these positions, and which of them are cores."""
    count, rows = len(positions), np.empty(len(marks), np.int32)
    rows[positions] = np.arange(count)
    room = 2 * count * N_LINKS
    graph = Edges(np.zeros(count + 2, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    n_returned, own = np.zeros(count, np.int64), np.empty((2, count, N_LINKS), np.float32)
    _fill_edges(marks, links, positions, rows, scale, own[0], own[1], graph, n_returned)
    return graph._replace(starts=graph.starts[:-1]), n_returned >= _CORE_LINKS


@kernel(allocates=False)
def _fill_edges(
    marks: np.ndarray,
    links: np.ndarray,
    positions: np.ndarray,
    rows: np.ndarray,
    scale: Scale,
    targets: np.ndarray,
    weights: np.ndarray,
    graph: Edges,
    n_returned: np.ndarray,
) -> None:
    """`targets` and `weights` are room for each point's own links; as floats, they compare in one step."""
    starts = graph.starts
    for i in range(len(positions)):
        own = links[positions[i]]
        for rank in range(N_LINKS):
            weights[i, rank], targets[i, rank] = _weight(marks, links, positions[i], rank, scale), NONE
            if weights[i, rank]:
                j = rows[_position(marks, own[rank].serial)]
                targets[i, rank] = j
                starts[i + 2] += 1
                starts[j + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for i in range(len(positions)):
        for rank in range(N_LINKS):
            if weights[i, rank]:
                j, back = int(targets[i, rank]), np.float32(0)
                for r in range(N_LINKS):
                    back += weights[j, r] * (targets[j, r] == np.float32(i))
                n_returned[i] += back > 0
                weight = _ONE_WAY * weights[i, rank] + (1 - _ONE_WAY) * min(back, weights[i, rank])
                for origin, target in (i, j), (j, i):
                    graph.targets[starts[origin + 1]], graph.weights[starts[origin + 1]] = target, weight
                    starts[origin + 1] += 1
