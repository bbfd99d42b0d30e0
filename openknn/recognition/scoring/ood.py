"""Tell foreign data by the vector as it was given: its length and direction, against its neighbours'."""

import numpy as np

from openknn.jit import helper, kernel
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.verdict import KNOWN, NONE, NOVEL, OOD, SUMMARY
from openknn.search.native import Pointer, as_bytes, as_doubles, floats_on_stack
from openknn.search.packing import FORM_OF, unpack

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
    stored, vectors = np.ascontiguousarray(stored), np.ascontiguousarray(vectors, stored.dtype)
    rows = stored.view(np.uint8), vectors.view(np.uint8), FORM_OF[stored.dtype], vectors.shape[1]
    _flag_all(*rows, places, most_stretch, most_angle, summary, measures)
    return measures


@kernel(allocates=False)
def _flag_all(
    stored: np.ndarray,
    queries: np.ndarray,
    form: int,
    width: int,
    slots: np.ndarray,
    most_stretch: float,
    most_angle: float,
    summary: np.ndarray,
    measures: np.ndarray,
) -> None:
    """The first two arrays hold the bytes of their rows."""
    vectors = as_bytes(stored), stored.shape[1], form
    for i in range(len(queries)):
        query = as_bytes(queries[i]), form, width
        measures[0, i], measures[1, i] = flag_foreign(
            vectors, query, slots[i], most_stretch, most_angle, summary[i]
        )


@helper
def flag_foreign(
    vectors: tuple, query: tuple, slots: np.ndarray, most_stretch: float, most_angle: float, verdict: Pointer
) -> tuple[float, float]:
    """Call a query out of distribution if it is at another scale, or if it is novel and points elsewhere.

    Return its stretch, which is how far the log of its length is from that of its nearest neighbour, and its
    angle: the root mean square distance to its nearest few, all at unit length. `vectors` has the first
    stored row, the bytes of each and their form; `query` has a row, its form and its width.
    """
    (rows, row_bytes, form), (row, query_form, width) = vectors, query
    values = as_doubles(floats_on_stack(4 * width))
    unpack(row, query_form, width, values)
    stretch, squares, count = 0.0, 0.0, 0
    wanted = min(_NEIGHBOURS if verdict.status == NOVEL else 1, len(slots))
    while count < wanted and slots[count] != NONE:
        unpack(rows + slots[count] * row_bytes, form, width, values + width)
        product, own, other = _products(values, values + width, width)
        if count == 0 and own and other:  # a blank vector has no scale
            stretch = abs(np.log(own / other)) / 2
        squares += max(2 - 2 * product / np.sqrt(own * other), 0.0) if own * other else 0.0
        count += 1
    angle = np.sqrt(squares / max(count, 1))
    if count and (stretch > most_stretch or (verdict.status == NOVEL and angle > most_angle)):
        verdict.status = OOD
    return stretch, angle


@helper(inline=True)
def _products(first: Pointer, second: Pointer, width: int) -> tuple[float, float, float]:
    """Of each with the other, and with itself."""
    both = firsts = seconds = 0.0
    for j in range(width):
        a, b = first[j], second[j]
        both += a * b
        firsts += a * a
        seconds += b * b
    return both, firsts, seconds
