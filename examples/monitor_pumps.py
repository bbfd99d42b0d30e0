"""Watch two pumps, knowing only how they run when all is well. Name a fault, and know it next time."""

import numpy as np

from openknn import Recognizer
from openknn.recognition.events import EpisodeEvent, EpisodeStarted

SENSORS = ["flow", "pressure", "current", "vibration"]
USUAL, WITH_LOAD, NOISE = np.array([[40, 30, 12, 2], [1, -0.8, 0.6, 0.1], [0.4, 0.4, 0.3, 0.3]])
rng = np.random.default_rng(0)


def readings(count, **shifts):
    """A pump's rows, a minute apart. Its load wanders slowly, and all sensors follow that."""
    load, offsets = rng.normal(), [shifts.get(sensor, 0) for sensor in SENSORS]
    for _ in range(count):
        load = 0.9 * load + 0.44 * rng.normal()
        yield dict(zip(SENSORS, USUAL + load * WITH_LOAD + rng.normal(0, NOISE) + offsets, strict=True))


def alert(event):
    if isinstance(event, EpisodeStarted):
        print(f"{event.session}: strange since {event.refs[0]}, most of all in {event.features[0]}")
    elif isinstance(event, EpisodeEvent):
        print(f"{event.session}: back to normal after {event.size} strange rows")


model = Recognizer()
model.learn_many(list(readings(1_000)), ["normal"] * 1_000)
model.subscribe(alert)

east = readings(400)
west = [*readings(150), *readings(100, vibration=4), *readings(150)]
for minute, rows in enumerate(zip(east, west, strict=True)):
    for pump, row in zip(["east", "west"], rows, strict=True):
        model.observe(row, ref=f"{pump}/{minute}", session=pump)

(episode,) = model.episodes()
print(model.explain(west[200]))
assert (episode.session, episode.features[0].name) == ("west", "vibration")

model.name_episode(episode.id, "worn bearing")
labels = model.recognize_many(list(readings(100, vibration=4))).label.tolist()
print(f"The next time, {labels.count('worn bearing')} of 100 rows are named 'worn bearing'.")
assert labels.count("worn bearing") > 80
