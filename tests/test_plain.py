"""Every kind of result turns into strict JSON."""

import json

import numpy as np
import pytest

from openknn import EntityResolver, Recognizer, Regressor, Store, Tracker, as_plain
from openknn.errors import InputError


def through_json(result):
    plain = as_plain(result)
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    return plain


def test_a_recognizers_results(rng):
    model, events = Recognizer(), []
    model.subscribe(events.append)
    assert through_json(model.recognize([0.0] * 4))["novelty"] is None
    for place, label in enumerate([1, "1", "ada"]):
        report = model.enroll(label, rng.normal(size=(40, 4)) + 9 * np.eye(4)[place], session="monday")
    verdicts = model.observe_many(rng.normal(size=(40, 4)) + 9 * np.eye(4)[3])
    assert through_json(verdicts) == [through_json(verdict) for verdict in verdicts]
    assert through_json(verdicts[0])["neighbors"]["ids"] == list(verdicts[0].neighbors.ids)
    assert through_json(report)["ids"] == list(range(80, 120))
    assert through_json(model.classes) == [[1, 40], ["1", 40], ["ada", 40]]
    assert through_json(model.groups())[0]["size"] == model.groups()[0].size
    assert through_json(model.examples(limit=1))[0]["session"] == "monday"
    assert through_json(events)[0]["event"] == "class_added"
    for result in (model.rates, model.tune(), model.prune(0.5), model.forget(1)):
        assert isinstance(through_json(result), dict)


def test_the_other_models_results(rng):
    store, regressor, tracker = Store(), Regressor(), Tracker()
    store.add_many([[0, 0], [3, 4]])
    assert through_json(store.search([0, 0], 2)) == {"ids": [0, 1], "distances": [0, 5]}
    regressor.learn_many(X := rng.normal(size=(30, 2)), X[:, 0])
    assert isinstance(through_json(regressor.estimate_many(X)), dict)
    tracks = [tracker.update([[step, 0]]) for step in range(12)][-1]
    assert len(through_json(tracks)[0]["position"]) == 2
    assert through_json(EntityResolver().add({"name": "Ada"}))["is_new"] is True
    with pytest.raises(InputError, match="no form in JSON"):
        as_plain(object())
