"""Predict, then learn, on river's image segments. One class is held back until half way."""

from river import datasets

from openknn.river import OpenSetClassifier, progressive_open_set_score

rows = list(datasets.ImageSegments())
model = OpenSetClassifier()

print("Without learning 'grass':")
print(" ", progressive_open_set_score(rows[:1_000], model, hidden=["grass"]))

print("The next points of 'grass', each learned after it is predicted:")
shown = 0
for x, y in rows[1_000:]:
    if y == "grass" and shown < 6:
        print(" ", model.recognize_one(x))
        shown += 1
    model.learn_one(x, y)

print(model.recognizer.classes)
