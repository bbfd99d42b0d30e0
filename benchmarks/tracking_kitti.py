"""HOTA from a moving car at 10 frames a second, beside the `trackers` package.

    python benchmarks/tracking_kitti.py --data DIR

DIR holds mot/KITTI-*-car/ and mot/KITTI-*-ped/, each with gt.txt and det.txt in the MOTChallenge format.
Scores are logits. The peers get probabilities and the frame rate, which openknn does not need.
"""

import argparse
from pathlib import Path

import numpy as np
import supervision as sv
import trackers
from report import figures, heading, row
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from trackeval.metrics import HOTA

from openknn import Tracker

SURE = 2.0  # a probability of 0.88


def read(path: Path) -> np.ndarray:
    """Rows of frame, id, left, top, right, bottom and score. A true box with a score of 0 is not scored."""
    rows = np.loadtxt(path, delimiter=",")[:, :7]
    rows[:, 4:6] += rows[:, 2:4]
    return rows


def ours(frames: list[np.ndarray]) -> list[np.ndarray]:
    tracker = Tracker()
    found = [tracker.update(rows[:, 2:6], rows[:, 6]) for rows in frames]
    return [np.reshape([(track.id, *track.position) for track in tracks], (-1, 5)) for tracks in found]


def peer(kind: type, frames: list[np.ndarray]) -> list[np.ndarray]:
    tracker = kind(frame_rate=10)
    found = [tracker.update(sv.Detections(rows[:, 2:6], confidence=expit(rows[:, 6]))) for rows in frames]
    return [np.column_stack([each.tracker_id, each.xyxy])[each.tracker_id >= 0] for each in found]


def hota(truth: list[np.ndarray], found: list[np.ndarray]) -> float:
    """As in KITTI's own scoring, an unmatched box that lies mostly in an unscored one is passed over."""
    ids, overlaps = {"gt": [], "tracker": []}, []
    for rows, tracks in zip(truth, found, strict=True):
        true, boxes, scored = rows[:, None, 2:6], tracks[:, 1:], rows[:, 6] == 1
        shared = (np.minimum(true, boxes)[..., 2:] - np.maximum(true, boxes)[..., :2]).clip(0).prod(-1)
        true_areas, areas = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (true, boxes))
        overlap = (shared / np.maximum(true_areas + areas - shared, 1e-9))[scored]
        kept = shared[~scored].max(0, initial=0) <= areas / 2
        matches = linear_sum_assignment(overlap * (overlap >= 0.5), maximize=True)
        kept[matches[1][overlap[matches] >= 0.5]] = True
        ids["gt"].append(rows[scored, 1])
        ids["tracker"].append(tracks[kept, 0])
        overlaps.append(overlap[:, kept])
    data = {"similarity_scores": overlaps}
    for side, frames in ids.items():
        distinct = np.unique(np.concatenate(frames))
        data[f"{side}_ids"] = [np.searchsorted(distinct, each) for each in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(distinct), sum(map(len, frames))
    return 100 * HOTA().eval_sequence(data)["HOTA"].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    heading("Sequence", "Detections", "openknn", "ByteTrack", "OC-SORT")
    for folder in sorted(parser.parse_args().data.glob("mot/KITTI-*-*")):
        truth, detections = read(folder / "gt.txt"), read(folder / "det.txt")
        numbers = range(1, int(truth[:, 0].max()) + 1)
        for name, rows in (("all", detections), ("sure", detections[detections[:, 6] > SURE])):
            true, frames = ([each[each[:, 0] == number] for number in numbers] for each in (truth, rows))
            peers = [peer(kind, frames) for kind in (trackers.ByteTrackTracker, trackers.OCSORTTracker)]
            row(folder.name, name, *figures(hota(true, each) for each in (ours(frames), *peers)))


if __name__ == "__main__":
    main()
