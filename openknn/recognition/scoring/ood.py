"""Tell foreign data by the vector as it was given: its length and direction, against its neighbours'."""

import functools
from collections.abc import Callable

import numpy as np

from openknn.jit import direct, helper, kernel
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.verdict import KNOWN, NONE, NOVEL, OOD, SUMMARY

_NEIGHBOURS = 8


def compare_vectors(
    gallery: Gallery,
    vectors: np.ndarray,
    slots: np.ndarray,
    summary: np.ndarray | None = None,
    most_stretch: float = np.inf,
    most_angle: float = np.inf,
) -> np.ndarray:
    """Run `flag_foreign`, by default on novel queries. Return a row of stretches and one of angles."""
    if summary is None:
        summary = np.zeros(len(vectors), SUMMARY)
        summary["status"] = NOVEL
    needed = slots[:, :_NEIGHBOURS].copy()
    needed[summary["status"] == KNOWN, 1:] = NONE
    stored, places = gallery.vectors_in(needed)
    measures = np.zeros((2, len(vectors)))
    flag_foreign(stored, np.ascontiguousarray(vectors), places, most_stretch, most_angle, summary, measures)
    return measures


@functools.cache
def direct_flag_foreign(dtype: np.dtype) -> Callable:
    vectors, slots = np.empty((0, 0), dtype), np.empty((0, 0), np.int64)
    return direct(flag_foreign, vectors, vectors, slots, 0.0, 0.0, np.empty(0, SUMMARY), np.empty((2, 0)))


@kernel(allocates=False)
def flag_foreign(
    vectors: np.ndarray,
    queries: np.ndarray,
    slots: np.ndarray,
    most_stretch: float,
    most_angle: float,
    summary: np.ndarray,
    measures: np.ndarray,
) -> None:
    """Call a query out of distribution if it is at another scale, or if it is novel and points elsewhere.

    Its stretch is how far the log of its length is from that of its nearest neighbour. Its angle is the root
    mean square distance to its nearest few, all at unit length.
    """
    for i in range(len(queries) if slots.shape[1] else 0):
        squares, count = 0.0, 0
        wanted = min(_NEIGHBOURS, slots.shape[1]) if summary[i].status == NOVEL else 1
        while count < wanted and slots[i, count] != NONE:
            product, own, other = _products(queries[i], vectors[slots[i, count]])
            if count == 0:  # a blank vector has no scale
                measures[0, i] = abs(np.log(own / other)) / 2 if own and other else 0.0
            squares += max(2 - 2 * product / np.sqrt(own * other), 0.0) if own * other else 0.0
            count += 1
        if count:
            measures[1, i] = np.sqrt(squares / count)
            if measures[0, i] > most_stretch or (summary[i].status == NOVEL and measures[1, i] > most_angle):
                summary[i].status = OOD


@helper(inline=True)
def _products(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """Of each with the other, and with itself."""
    both = firsts = seconds = 0.0
    for j in range(np.uint64(len(first))):
        a, b = np.float64(first[j]), np.float64(second[j])
        both += a * b
        firsts += a * a
        seconds += b * b
    return both, firsts, seconds
