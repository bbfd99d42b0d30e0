"""The Tracker beside the `trackers` package on MOTChallenge sequences, scored by trackeval.

    python benchmarks/tracking.py --data DIR

DIR holds mot/SEQUENCE/ with gt.txt, det.txt and, for MOT15, the Faster R-CNN detections det_frcnn.txt.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import supervision as sv
import trackers
import trackeval
from report import figures, heading, row

from openknn import Tracker

MOT15 = ["TUD-Campus", "TUD-Stadtmitte", "KITTI-17", "PETS09-S2L1"]
SETS = {
    "MOT15, Faster R-CNN": ("MOT15", MOT15, "det_frcnn.txt"),
    "MOT15, ACF": ("MOT15", MOT15, "det.txt"),
    "MOT16-09": ("MOT16", ["MOT16-09"], "det.txt"),
    "MOT16-11": ("MOT16", ["MOT16-11"], "det.txt"),
}
QUIET = {"PRINT_CONFIG": False}


def ours() -> Callable:
    tracker = Tracker()
    return lambda boxes, scores: [(track.id, track.position) for track in tracker.update(boxes, scores)]


def peer(kind: type) -> Callable:
    def start() -> Callable:
        tracker = kind()

        def step(boxes: np.ndarray, scores: np.ndarray) -> list:
            found = tracker.update(sv.Detections(xyxy=boxes, confidence=scores))
            kept = found.tracker_id >= 0
            return list(zip(found.tracker_id[kept] + 1, found.xyxy[kept], strict=True))

        return step

    return start


def load(folder: Path, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = np.loadtxt(folder / name, delimiter=",")
    rows[:, 4:6] += rows[:, 2:4]
    length = int(max(rows[:, 0].max(), np.loadtxt(folder / "gt.txt", delimiter=",")[:, 0].max()))
    frames = [rows[rows[:, 0] == number] for number in range(1, length + 1)]
    return [(frame[:, 2:6].copy(), frame[:, 6].copy()) for frame in frames]


def run(start: Callable, frames: list, path: Path) -> float:
    """Write the tracks to `path`, and return the best of three times."""
    times = []
    for _ in range(3):
        began, step = time.perf_counter(), start()
        results = [step(*frame) for frame in frames]
        times.append(time.perf_counter() - began)
    with path.open("w") as file:
        for number, tracks in enumerate(results, 1):
            for id, (left, top, right, bottom) in tracks:
                print(number, id, left, top, right - left, bottom - top, 1, -1, -1, -1, sep=",", file=file)
    return min(times)


def score(data: Path, results: Path, benchmark: str, lengths: dict[str, int]) -> tuple[float, float, float]:
    """Pooled HOTA, IDF1 and MOTA of the files in `results`."""
    dataset = trackeval.datasets.MotChallenge2DBox(
        QUIET
        | {"GT_FOLDER": str(data), "GT_LOC_FORMAT": "{gt_folder}/{seq}/gt.txt", "SKIP_SPLIT_FOL": True}
        | {
            "TRACKERS_FOLDER": str(results.parent),
            "TRACKERS_TO_EVAL": [results.name],
            "TRACKER_SUB_FOLDER": "",
        }
        | {"BENCHMARK": benchmark, "DO_PREPROC": benchmark != "MOT15", "SEQ_INFO": lengths}
    )
    sequences = {
        name: dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data(results.name, name), "pedestrian")
        for name in lengths
    }
    metrics = (
        trackeval.metrics.HOTA(),
        trackeval.metrics.Identity(dict(QUIET)),
        trackeval.metrics.CLEAR(dict(QUIET)),
    )
    hota, identity, clear = (
        metric.combine_sequences({name: metric.eval_sequence(each) for name, each in sequences.items()})
        for metric in metrics
    )
    return hota["HOTA"].mean(), identity["IDF1"], clear["MOTA"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data / "mot"
    kinds = {
        "SORT": trackers.SORTTracker,
        "ByteTrack": trackers.ByteTrackTracker,
        "OC-SORT": trackers.OCSORTTracker,
    }
    starts = {"openknn": ours} | {name: peer(kind) for name, kind in kinds.items()}
    heading("Detections", *starts)
    rates, ratios = [], []
    for title, (benchmark, names, detections) in SETS.items():
        sequences = {name: load(data / name, detections) for name in names}
        lengths = {name: len(frames) for name, frames in sequences.items()}
        cells, seconds = [], []
        for start in starts.values():
            with tempfile.TemporaryDirectory() as folder:
                seconds.append(
                    sum(run(start, sequences[name], Path(folder, f"{name}.txt")) for name in names)
                )
                cells.append(
                    " / ".join(figures(100 * np.array(score(data, Path(folder), benchmark, lengths))))
                )
        row(title, *cells)
        rates.append(round(sum(lengths.values()) / seconds[0], -3))
        ratios.append(min(seconds[1:]) / seconds[0])
    print(
        f"openknn tracks {min(rates):,.0f} to {max(rates):,.0f} frames a second,",
        f"{min(ratios):.1f} to {max(ratios):.1f} times the fastest peer",
    )


if __name__ == "__main__":
    main()
