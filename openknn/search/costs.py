"""What a search would cost in each layout, estimated on a sample of the stored points.

A cost is the time for each stored point, in units of one byte of a plain scan.
"""

import numpy as np

from openknn.search.codes import EUCLIDEAN
from openknn.search.flat import SEGMENT
from openknn.search.table import Table

_BLUR = 0.02  # how far bounds lie from a distance, as a share of the points' distance from their centre
_FETCH = 4  # what a byte costs that is read out of turn
_CALL = 128  # bytes' worth of work that each such reading takes
_SEEDS = 64  # rows that a projected scan reads in any case
_FEWEST_MEMBERS = 3  # of a cluster in the sample
_TIGHTNESS = 3  # a cluster lies at least this many times its size from the origin
_MOST_CLUSTERS = 128


class Sample:
    """Some points, and the `probes` among the slots, whose searches have ended at these `limits`."""

    def __init__(
        self, table: Table, probes: np.ndarray, limits: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._table, self._rng, self._limits = table, rng, limits[:, None]
        self._slots = np.minimum(probes, table.size - 1)
        count = max(min(table.size // 8, 1024, 2**20 // table.width), 128)
        self._probes = table.points_in(self._slots)
        self._points = table.points_in(rng.integers(table.size, size=count))
        self.origin = _trimmed_mean(self._points)
        self._offsets, self._probe_offsets = self._points - self.origin, self._probes - self.origin
        self._distances = _distances(self._probe_offsets, self._offsets)
        self.scan_cost = 4 * EUCLIDEAN.words(table.width)
        self.blur_cost = self._measuring(_lengths(self._probe_offsets))

    def flat_cost(self) -> float:
        if self.blur_cost < self.scan_cost / 8:
            return self.scan_cost + self.blur_cost
        fellows = (self._slots & -SEGMENT)[:, None] + self._rng.integers(SEGMENT, size=(len(self._slots), 9))
        centres = np.median(self._table.points_in(np.minimum(fellows, self._table.size - 1)), axis=1)
        return self.scan_cost + min(self._measuring(_lengths(self._probes - centres)), self.blur_cost)

    def dimension(self) -> float:
        """Over how many axes the points spread: the participation ratio, from their squared cosines."""
        lengths = np.outer(_lengths(self._probe_offsets), _lengths(self._offsets))
        cosines = (self._probe_offsets @ self._offsets.T / lengths)[self._distances > 0.01 * np.sqrt(lengths)]
        return float(len(cosines) / np.nansum(cosines**2))

    def projected_costs(
        self, origin: np.ndarray, axes: np.ndarray, counts: list[int]
    ) -> list[tuple[float, float]]:
        """For each count of leading axes, the cost, and the usual length of what they leave out."""
        size, width, results = self._table.size, self._table.width, []
        offsets, probe_offsets = self._points - origin, self._probes - origin
        places, probe_places = offsets @ axes, probe_offsets @ axes
        lengths, probe_lengths = _lengths(offsets), _lengths(probe_offsets)
        reaches = self._limits + _BLUR * probe_lengths[:, None]
        fixed = self._measuring(probe_lengths) + _SEEDS * _FETCH * (width + _CALL) / size
        for count in counts:
            sketches = _sketches(places[:, :count], lengths)
            bounds = _distances(_sketches(probe_places[:, :count], probe_lengths), sketches)
            left = 1 - np.mean(bounds > reaches)
            cost = 4 * EUCLIDEAN.words(count + 1) + left * _FETCH * (width + _CALL) + 4 * width * count / size
            results.append((float(cost + fixed), float(np.median(sketches[:, -1]))))
        return results

    def clusters(self) -> tuple[np.ndarray, np.ndarray]:
        """Centres and reaches for `Clustered`, by Hartigan's leader algorithm."""
        offsets = self._offsets[:512]
        reaches = _lengths(offsets) / _TIGHTNESS
        is_near, is_free = _distances(offsets, offsets) <= reaches[:, None], np.ones(len(offsets), bool)
        centres, kept = [self.origin], [np.inf]
        for leader in np.flatnonzero(is_near.sum(axis=1) >= _FEWEST_MEMBERS).tolist():
            if not is_free[leader] or len(centres) > _MOST_CLUSTERS:
                continue
            members = np.flatnonzero(is_near[leader] & is_free)
            is_free[members] = False
            points = self._points[members]
            if len(points) >= _FEWEST_MEMBERS and (points != points[0]).any():  # a centre must be no copy
                centres.append(points.mean(axis=0))
                kept.append(reaches[leader])
        return np.array(centres), np.array(kept)

    def clustered_cost(self, centres: np.ndarray, reaches: np.ndarray) -> float:
        homes, gaps, _ = self._cells(self._offsets, centres, reaches)
        _, probe_gaps, to_centres = self._cells(self._probe_offsets, centres, reaches)
        radii = np.zeros(len(centres))
        np.maximum.at(radii, homes, gaps)
        scanned = np.mean((to_centres - radii <= self._limits + _BLUR * to_centres)[:, homes])
        routing = len(centres) * _FETCH * (self._table.width + _CALL) / self._table.size
        return float(2 * scanned * self.scan_cost + routing + self._measuring(probe_gaps))

    def _cells(self, offsets: np.ndarray, centres: np.ndarray, reaches: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each point's cell, and its distances to that cell's centre and to all."""
        distances = _distances(offsets, centres - self.origin)
        homes = np.where(distances <= reaches, distances, np.inf).argmin(axis=1)
        return homes, distances[np.arange(len(homes)), homes], distances

    def _measuring(self, gaps: np.ndarray) -> float:
        """The cost of the points that are measured in vain, if the probes lie so far from their centres."""
        in_doubt = np.mean(self._distances <= self._limits + _BLUR * gaps[:, None])
        in_vain = in_doubt - np.mean(self._distances <= self._limits)
        return float(in_vain * 2 * _FETCH * (4 * self._table.width + 2 * _CALL))


def _trimmed_mean(points: np.ndarray) -> np.ndarray:
    lengths = _lengths(points - np.sort(points[:31], axis=0)[15])
    is_usual = ~(lengths > 3 * np.sort(lengths)[len(lengths) // 2])
    return (is_usual.astype(np.float32) / np.float32(is_usual.sum())) @ points


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(_lengths(a)[:, None] ** 2 + _lengths(b) ** 2 - 2 * (a @ b.T), 0))


def _sketches(places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.c_[places, np.sqrt(np.maximum(lengths**2 - _lengths(places) ** 2, 0))]
