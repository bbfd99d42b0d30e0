"""Choose the examples from which the blank cells of a row are filled in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openknn.inputs.gaps import donor_step, filled, gaps_in, nearest_donors
from openknn.inputs.layout import Layout
from openknn.labels import Label
from openknn.recognition.points.gallery import Gallery

_CANDIDATES = 8
_CHUNK = 2**21  # values of trial vectors at a time


def by_likeness(gallery: Gallery | None, layout: Layout, vectors: np.ndarray) -> np.ndarray:
    """For rows without a label: each takes the values of the example that it would then be nearest to.

    So a blank is never what makes a row strange. The best donor of a sample gives a first guess, with
    which the index finds better ones.
    """
    if gallery is None or not gallery.n_examples:
        return np.nan_to_num(_filled_from(vectors, vectors[:0], layout))
    vectors, rows = vectors.astype(gallery.dtype), np.flatnonzero(np.isnan(vectors).any(axis=1))
    donors = _donor_slots(gallery)
    nearest = donors[
        nearest_donors(vectors[rows], gallery.rows("vectors", donors), layout.owners, _CANDIDATES)
    ]
    step = max(_CHUNK // (2 * _CANDIDATES * layout.width), 1)
    for start in range(0, len(rows), step):
        own, slots = rows[start : start + step], nearest[start : start + step]
        gaps = gaps_in(vectors[own], layout.owners)
        guesses, best = _best_filled(gallery, vectors[own], gaps, slots)
        if gallery.n_examples > slots.shape[1]:
            near = gallery.index.nearest_many(gallery.transform.project(guesses), _CANDIDATES)[0]
            near = np.where((near >= 0) & (gallery.column("codes")[near] >= 0), near, best)
            guesses, _ = _best_filled(gallery, guesses, gaps, np.hstack([best, near]))
        vectors[own] = guesses
    return vectors


def by_class(
    gallery: Gallery | None,
    layout: Layout,
    vectors: np.ndarray,
    labels: Sequence[Label],
    codes: Mapping[Label, int],
) -> np.ndarray:
    """For rows to learn: from their own class, so that no class leaves its values in another.

    Where a whole class lacks a column, it gets the median of all rows, or no category.
    """
    classes: dict[Any, list[int]] = {}
    for row, label in enumerate(labels):
        classes.setdefault(label, []).append(row)
    vectors, has_gaps = vectors.copy(), np.isnan(vectors).any(axis=1)
    for label, rows in classes.items():
        if has_gaps[rows].any():
            stored, code = vectors[:0], codes.get(label)
            if gallery is not None and code is not None:
                stored = gallery.rows("vectors", _thinned(gallery.slots_of_class(code), layout.width))
            vectors[rows] = _filled_from(vectors[rows], stored, layout)
    for column in np.flatnonzero(np.isnan(vectors).any(axis=0)).tolist():
        is_gap = np.isnan(values := vectors[:, column])
        others = values[~is_gap]
        if gallery is not None and len(gallery):
            others = np.append(
                others, gallery.rows("vectors", _thinned(np.arange(len(gallery)), 1))[:, column]
            )
        is_number = len(others) and layout.names[column] not in layout.categories
        values[is_gap] = np.median(others) if is_number else 0
    return vectors


def _filled_from(vectors: np.ndarray, stored: np.ndarray, layout: Layout) -> np.ndarray:
    return filled(vectors, np.vstack([stored, _thinned(vectors, layout.width)]), layout.owners)


def _thinned(rows: np.ndarray, width: int) -> np.ndarray:
    return rows[:: donor_step(len(rows), width)]


def _donor_slots(gallery: Gallery) -> np.ndarray:
    """A sample of the examples, and one of each class, which the sample may have missed."""
    codes = gallery.column("codes")
    slots = np.flatnonzero(codes >= 0)
    lasts = np.full(len(gallery.sizes), slots[0])
    lasts[codes[slots]] = slots
    return np.union1d(_thinned(slots, gallery.width), _thinned(lasts, gallery.width))


def _best_filled(
    gallery: Gallery, vectors: np.ndarray, gaps: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row filled from the best of its candidates, and a column with the slots of those."""
    donors = gallery.rows("vectors", slots.ravel()).reshape(*slots.shape, -1)
    trials = np.where(gaps[:, None], donors, vectors[:, None])
    flat = trials.reshape(slots.size, -1)
    is_fit = gallery.transform.takes(flat)
    steps = gallery.transform.project(flat[is_fit]) - gallery.rows("points", slots.ravel()[is_fit])
    squares = np.full(slots.size, np.inf)
    squares[is_fit] = np.einsum("ij,ij->i", steps, steps, dtype=float)
    rows, best = np.arange(len(slots)), squares.reshape(slots.shape).argmin(axis=1)
    return trials[rows, best], slots[rows, best, None]
