"""Give each track a name, from all of its frames at once."""

from collections import defaultdict, deque

import numpy as np

from openknn import Recognizer, Tracker

rng = np.random.default_rng(0)
faces = rng.normal(size=(12, 64))
names = ["ada", "bo", "cy", "di", "ed", "flo", "gus", "hal", "ivy", "jo"]  # the last two faces are strangers'
people = Recognizer()
for name, face in zip(names, faces, strict=False):
    people.enroll(name, rng.normal(face, 0.7, (12, 64)))

tracker = Tracker()
looks = defaultdict(lambda: deque(maxlen=20))  # the latest face vectors of each track
walking = faces[[0, 1, 11]]  # ada, bo and a stranger

for frame in range(30):
    boxes = [[left + 4 * frame, 0, left + 4 * frame + 40, 90] for left in (0, 200, 400)]
    vectors = rng.normal(walking, 0.7)
    for track in tracker.update(boxes, features=vectors):
        if track.detection is not None:
            looks[track.id].append(vectors[track.detection])

for id, seen in looks.items():
    verdict = people.recognize_as_one(np.array(seen))
    print(f"track {id}: {verdict.label or 'a stranger'}, from {len(seen)} frames")
