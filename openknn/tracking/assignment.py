"""The best one-to-one choice of pairs, by shortest augmenting paths (Jonker and Volgenant 1987).

A path ends as soon as it is best to leave some track unmatched, so the work stays near that track. scipy's
solvers do work of the whole frame's size for each track.
"""

import heapq
import math

import numpy as np

from openknn.jit import kernel
from openknn.tracking.layout import GAIN, PAIR, POINT, TRACK

_FREE = -1


@kernel
def assign(pairs: np.ndarray, detections: int) -> np.ndarray:
    """The pairs with the greatest total gain. They come, and are returned, in the order of their tracks.

    A pair without a gain is less likely than a missed track beside a stray detection, and is never chosen.
    """
    tracks = int(pairs[-1, TRACK]) + 1 if len(pairs) else 0
    starts = np.zeros(tracks + 1, np.int64)  # of each track's pairs
    held = np.full(tracks, _FREE)  # the pair that each track has chosen
    for pair in pairs:
        starts[int(pair[TRACK]) + 1] += 1
    for track in range(tracks):
        starts[track + 1] += starts[track]
    owners, prices = np.full(detections, _FREE), np.zeros(detections)
    # For the search from one track: the least loss of gain at which it reaches a detection, and the pair.
    losses, ways = np.zeros(detections), np.full(detections, _FREE)
    reached_by, settled_by = np.full(detections, _FREE), np.full(detections, _FREE)
    settled, heap = np.full(detections, _FREE), [(0.0, 0)]
    for first in range(tracks):
        heap.clear()
        track, loss, count = first, 0.0, 0
        # The best path so far ends at a free detection, or else at a track that lets its own go.
        least, loser, end = math.inf, first, _FREE
        while True:
            if loss < least:
                least, loser, end = loss, track, _FREE
            for way in range(starts[track], starts[track + 1]):
                point = int(pairs[way, POINT])
                through = loss + prices[point] - pairs[way, GAIN]
                is_shorter = reached_by[point] != first or through < losses[point]
                if through < least and is_shorter and settled_by[point] != first:
                    reached_by[point], losses[point], ways[point] = first, through, way
                    if owners[point] == _FREE:
                        least, end = through, point
                    else:
                        heapq.heappush(heap, (through, point))
            while heap and settled_by[heap[0][1]] == first:
                heapq.heappop(heap)
            if not heap or heap[0][0] >= least:
                break
            loss, point = heapq.heappop(heap)
            settled_by[point], settled[count] = first, point
            count += 1
            track = owners[point]
            loss += pairs[held[track], GAIN] - prices[point]
        for point in settled[:count]:
            prices[point] += least - losses[point]
        if end == _FREE and loser != first:
            end, held[loser] = int(pairs[held[loser], POINT]), _FREE
        while end != _FREE:
            track = int(pairs[ways[end], TRACK])
            given_up = _FREE if track == first else int(pairs[held[track], POINT])
            held[track], owners[end] = ways[end], track
            end = given_up
    chosen, count = np.empty((tracks, PAIR)), 0
    for way in held:
        if way != _FREE:
            for column in range(PAIR):
                chosen[count, column] = pairs[way, column]
            count += 1
    return chosen[:count]
