"""Score stored examples as if they were new: without themselves, or without their whole class."""

from typing import NamedTuple

import numpy as np

from openknn.jit import kernel
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.points.gallery import Arrays, Gallery
from openknn.recognition.points.neighbours import neighbours
from openknn.recognition.scoring.scorer import Scored, check_direction, score
from openknn.recognition.scoring.vote import VoteSettings
from openknn.recognition.verdict import NONE, NOVEL, SUMMARY

_JUMP = 2.5  # near-copies are at least this many times nearer than the rest of their class
_LONGEST_BURST = 64  # more examples than this, near each other or in one prototype, are a part of their class
# A lone class of this size is all that is normal, and its clusters are no bursts unless there are this many.
_LARGE_LONE_CLASS, _MANY_BURSTS = 50, 16
_SCOUTS, _SCOUT_DEPTH = 12, 256


class Bursts(NamedTuple):
    """How examples come in runs of near-copies, such as video frames, which would vouch for each other."""

    window: int = 0  # examples of one class whose ids are this close belong together
    length: int = 0  # how many neighbours that usually takes away
    common: int = False  # whether many examples have near-copies


class Neighbourhood(NamedTuple):
    """The last four arguments of `scorer.score`."""

    points: np.ndarray
    slots: np.ndarray
    distances: np.ndarray
    remains: np.ndarray


def without_themselves(gallery: Gallery, probes: Probes, depth: int, bursts: Bursts) -> Neighbourhood:
    """Each example's neighbours, apart from itself and its near-copies."""
    examples = probes.examples
    points = gallery.transform.project(examples.vectors)
    slots, distances = neighbours(gallery, points, depth + 1 + bursts.length, exact=True)
    remains = np.empty(slots.shape, np.float32)
    own = examples.ids, examples.codes, examples.weights, probes.hosts
    _leave_out(gallery.arrays, *own, bursts.window, slots, distances, remains)
    return Neighbourhood(points, slots, distances, remains)


def without_their_class(gallery: Gallery, points: np.ndarray, codes: np.ndarray, depth: int) -> Neighbourhood:
    """Each point's neighbours among the other classes: what it would find if its class were new."""
    slots, distances = neighbours(gallery, points, depth, hidden=codes)
    return Neighbourhood(points, slots, distances, np.empty((0, 0), np.float32))


def score_held_out(
    gallery: Gallery, probes: Probes, voting: VoteSettings, slope: float, bursts: Bursts
) -> Scored:
    return score(gallery, voting, slope, *without_themselves(gallery, probes, voting.depth, bursts))


def angles_to_nearest(gallery: Gallery, vectors: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """What `flag_by_angle` would measure for each vector, if it were novel."""
    summary = np.zeros(len(vectors), SUMMARY)
    summary["status"] = NOVEL
    return check_direction(gallery, vectors, slots, np.inf, summary)


def find_bursts(gallery: Gallery, probes: Probes) -> Bursts:
    """Look deep around a few examples, to see how many of their neighbours are near-copies."""
    scouts = probes.take(slice(_SCOUTS))
    if len(gallery) < 2 * _SCOUTS or len(scouts.hosts) < _SCOUTS:
        return Bursts(0, len(gallery) if len(gallery) < 2 * _SCOUTS else 0)
    _, slots, _, remains = without_themselves(gallery, scouts, _SCOUT_DEPTH, Bursts())
    gaps = np.abs(gallery.arrays.ids[slots] - scouts.examples.ids[:, None])
    is_other = (gallery.arrays.ids[slots] != scouts.hosts[:, None]) & (slots != NONE)
    kin = (gallery.arrays.codes[slots] == scouts.examples.codes[:, None]) & is_other
    rows = np.arange(_SCOUTS)
    nearest, farthest = (
        np.sort(gaps[rows, column] * kin.any(axis=1))[_SCOUTS // 2]
        for column in (kin.argmax(axis=1), -1 - kin[:, ::-1].argmax(axis=1))
    )
    # Where near neighbours arrived much closer together than far ones, the class drifts like a video.
    window = int(farthest // 2) if 0 < 10 * nearest < farthest else 0
    copies = np.count_nonzero(kin & ((remains == 0) | (gaps <= window)), axis=1)
    return Bursts(window, 2 * int(np.sort(copies)[-2]), bool(np.mean(copies > 0) >= 1 / 3))


def one_of_each_burst(gallery: Gallery, probes: Probes, bursts: Bursts) -> np.ndarray:
    """Mark the slots that stay when the first of each burst among `probes` drives out the rest."""
    near = without_themselves(gallery, probes, 8, bursts)
    stays = np.ones(len(gallery), bool)
    for slot, others, remains in zip(
        gallery.index.slots_of(probes.hosts), near.slots, near.remains, strict=True
    ):
        if stays[slot]:
            stays[others[remains == 0]] = False
            stays[slot] = True
    return stays


@kernel(allocates=False)
def _leave_out(
    gallery: Arrays,
    ids: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    hosts: np.ndarray,
    window: int,
    slots: np.ndarray,
    distances: np.ndarray,
    remains: np.ndarray,
) -> None:
    total = gallery.sizes.sum()
    for i in range(len(ids)):
        n_kin, last_kin, last_copy, only_kin = 0, NONE, NONE, True
        last_distance, may_be_copies = 0.0, True
        for j in range(slots.shape[1]):
            slot, remains[i, j] = slots[i, j], 1
            if slot == NONE or gallery.codes[slot] != codes[i]:
                only_kin = False
                continue
            is_host = gallery.ids[slot] == hosts[i]
            if is_host:
                rest = 1 - weights[i] / gallery.weights[slot]
                remains[i, j] = rest if rest > 1e-3 else 0
                if rest <= 1e-3:
                    continue
                may_be_copies = gallery.weights[slot] <= _LONGEST_BURST * weights[i]
            distance = distances[i, j] / remains[i, j]
            if abs(gallery.ids[slot] - ids[i]) <= window and (not is_host or (window > 0 and may_be_copies)):
                remains[i, j] = 0
            # A jump among a class's few clusters is no burst, unless they are each other's neighbours.
            fewest_bursts = 2 if only_kin else 4
            if gallery.sizes[codes[i]] == total >= _LARGE_LONE_CLASS:
                fewest_bursts = _MANY_BURSTS
            is_jump = 0 < n_kin <= _LONGEST_BURST and distance > _JUMP * last_distance and may_be_copies
            if is_jump and fewest_bursts * (n_kin + 1) <= gallery.sizes[codes[i]]:
                last_copy = last_kin
            n_kin, last_kin, last_distance = n_kin + 1, j, max(distance, last_distance)
        for j in range(last_copy + 1):
            if gallery.codes[slots[i, j]] == codes[i]:
                remains[i, j] = 0
