"""Episodes and explanations on the Tennessee Eastman process, for a model that has seen one normal run.

python benchmarks/monitoring.py --data DIR
"""

import argparse
import copy
from pathlib import Path

import numpy as np
from report import heading, row

from openknn import Recognizer
from openknn.recognition.events import EpisodeStarted

FIRST_TEST_RUN = 22  # it is normal, and the next has fault 1
UNDETECTABLE = 3, 9, 15
STEP_FAULT, STEPPED_SENSOR = 4, "x50"  # the reactor's cooling water flow


def as_rows(X, blanks, rng):
    X = np.where(rng.random(X.shape) < blanks, np.nan, X)
    return [{f"x{at}": value for at, value in enumerate(x)} for x in X.tolist()]


def starts_of_episodes(model, rows):
    model, events = copy.deepcopy(model), []
    model.subscribe(events.append)
    first = model.observe_many(rows).id[0]
    return np.array([event.at - first for event in events if isinstance(event, EpisodeStarted)], int)


def starts_of_ten_in_a_row(model, rows):
    is_full = np.convolve(model.recognize_many(rows).status != "known", np.ones(10))[: len(rows)] == 10
    return np.flatnonzero(np.diff(is_full.astype(int), prepend=0) > 0)


def report(title, rule, model, runs):
    delays, counts, n_false = [], [], 0
    for fault, (rows, onset) in runs.items():
        starts = rule(model, rows)
        n_false += np.count_nonzero(starts < onset)
        if fault and fault not in UNDETECTABLE:
            later = starts[starts >= onset]
            delays.append(later[0] - onset if len(later) else np.inf)
            counts.append(len(later))
    found = f"{np.isfinite(delays).sum()} of {len(delays)}"
    row(title, found, f"{np.median(delays):g}", f"{np.mean(counts):.1f}", n_false)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of tennessee.npz")
    parser.add_argument("--blanks", type=float, default=0.01, help="the share of test cells to leave empty")
    parser.add_argument("--faults", type=int, nargs="+", default=range(22))
    args = parser.parse_args()
    data, rng = dict(np.load(args.data / "tennessee.npz")), np.random.default_rng(0)
    normal = as_rows(data["X_train"][data["session_train"] == 0], 0, rng)
    model = Recognizer()
    model.learn_many(normal, ["normal"] * len(normal))
    runs = {}
    for fault in args.faults:
        is_own = data["session_test"] == FIRST_TEST_RUN + fault
        onset = np.count_nonzero(data["y_test"][is_own] == 0)
        runs[fault] = as_rows(data["X_test"][is_own], args.blanks, rng), onset
    heading("Alert", "Faults found", "Median delay, in rows", "Alerts for each fault", "False alerts")
    report("An episode starts", starts_of_episodes, model, runs)
    report("Ten rejected rows in a row", starts_of_ten_in_a_row, model, runs)
    if STEP_FAULT in runs:
        rows, onset = runs[STEP_FAULT]
        firsts = [each.features[0].name for each in model.explain_many(rows[onset:])]
        share = firsts.count(STEPPED_SENSOR) / len(firsts)
        print(f"fault {STEP_FAULT}: explain ranks the stepped sensor first in {share:.0%} of the rows")


if __name__ == "__main__":
    main()
