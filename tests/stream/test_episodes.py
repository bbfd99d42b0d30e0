import copy
import pickle

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError, NotFoundError
from openknn.recognition.events import EpisodeEnded, EpisodeEvent, EpisodeStarted
from openknn.recognition.monitoring import monitor
from openknn.recognition.scoring.rule import Rule
from openknn.transactions import NO_UNDO
from tests.interrupts import broken_off
from tests.stream.scenes import WIDTH, cloud, saved, share_named, taught


def alerts(model):
    events = []
    model.subscribe(lambda event: isinstance(event, EpisodeEvent) and events.append(event))
    return events


def fault(rng, count, feature=5, by=9):
    return cloud(rng, 0, count) + by * np.eye(WIDTH)[feature]


def slow_rows(rng, count, correlation):
    rows = rng.normal(size=(count, WIDTH))
    for at in range(1, count):
        rows[at] = correlation * rows[at - 1] + np.sqrt(1 - correlation**2) * rows[at]
    return rows + 0.2 * rng.normal(size=rows.shape)


@pytest.fixture
def model(rng):
    return taught(rng, 600, kinds=[0])


@pytest.mark.parametrize("by", [9, 1e4], ids=["novel", "ood"])
def test_each_fault_is_one_episode_with_its_refs_and_its_feature(model, rng, by):
    X = np.vstack([part for at in (3, 4, 5) for part in (fault(rng, 50, at, by), cloud(rng, 0, 100))])
    events, refs = alerts(model), [f"row {at}" for at in range(len(X))]
    ids = model.observe_many(X, refs=refs).id.tolist()
    assert [type(event) for event in events] == [EpisodeStarted, EpisodeEnded] * 3
    for turn, (start, end, episode) in enumerate(
        zip(events[::2], events[1::2], model.episodes(), strict=True)
    ):
        onset = 150 * turn
        assert start.episode == end.episode == episode.id == turn
        assert 0 < ids.index(start.at) - onset < 5
        assert refs[onset] in start.refs
        assert set(refs[onset : onset + 50]) <= set(end.refs) == set(episode.refs)
        assert 50 <= end.size == episode.size == len(episode.members) < 55
        assert start.features[0] == episode.features[0].name == 3 + turn
        assert not episode.is_open


@pytest.mark.parametrize("correlation", [0, 0.9, 0.98])
def test_a_slow_source_raises_no_false_alarm_but_a_true_one(rng, correlation):
    model = Recognizer()
    model.learn_many(slow_rows(rng, 2_000, correlation), ["normal"] * 2_000)
    events, X = alerts(model), slow_rows(rng, 4_020, correlation)
    X[4_000:, 0] += 12
    assert (model.observe_many(X[:4_000]).status != "known").sum() > 20
    assert events == []
    model.observe_many(X[4_000:])
    assert len(events) == 1


def test_a_slight_fault_does_not_make_its_source_look_slow():
    watcher, rng = monitor.Monitor(NO_UNDO), np.random.default_rng(0)
    rule = Rule(np.empty(0), np.empty(0), np.linspace(0, 1, 1_000), threshold=0.97, calibrated=True)
    p_values = np.concatenate([rng.uniform(0.05, 1, 200), rng.uniform(0.01, 0.05, 150)]).tolist()
    news = [watcher.note(0, id, p, 1 - p, p < 0.03, rule) for id, p in enumerate(p_values)]
    assert sum(map(bool, news[200:])) == sum(map(bool, news)) == 1


def test_independent_rows_that_are_each_barely_rejected_soon_add_up():
    watcher, rng = monitor.Monitor(NO_UNDO), np.random.default_rng(0)
    rule = Rule(np.empty(0), np.empty(0), np.linspace(0, 1, 1_000), threshold=0.97, calibrated=True)
    p_values = [*rng.uniform(0, 1, 200), 0.9, *[0.02] * 10]
    news = [watcher.note(0, id, p, 1 - p, p < 0.03, rule) for id, p in enumerate(p_values)]
    assert sum(map(bool, news[201:])) == sum(map(bool, news)) == 1


def test_wild_rows_that_come_singly_or_in_pairs_are_no_episode(model, rng):
    X = cloud(rng, 0, 600)
    X[::50] = X[1::100] = 1e6
    model.observe_many(X)
    assert model.episodes() == []


def test_a_fault_that_comes_and_goes_is_one_episode(model, rng):
    X = cloud(rng, 0, 400)
    X[np.arange(400) % 10 < 5, 5] += 9
    model.observe_many(X)
    assert [episode.is_open for episode in model.episodes()] == [True]


@pytest.mark.parametrize("options", [{}, {"threshold": 6.0}, {"false_reject": 0.01}])
@pytest.mark.parametrize("count", [6, 300])
def test_small_models_and_plain_thresholds_have_episodes_too(rng, count, options):
    model = taught(rng, count, kinds=[0, 1], **options)
    model.observe_many(fault(rng, 40, by=25))
    assert len(model.episodes()) == 1


def test_a_source_whose_sensors_fall_silent_has_an_episode(rng):
    rows = [dict(zip("abcdefgh", x, strict=True)) for x in cloud(rng, 0, 400).tolist()]
    (model := Recognizer()).learn_many(rows[:300], ["normal"] * 300)
    model.observe_many([row | dict.fromkeys("abcdef") for row in rows[300:]])
    assert len(model.episodes()) == 1


def test_nothing_is_strange_to_a_model_without_examples(rng):
    (model := Recognizer()).observe_many(cloud(rng, 0, 50))
    assert model.episodes() == []


def test_sources_are_watched_apart(model, rng):
    X, sessions = cloud(rng, 0, 1_000), np.arange(1_000) % 20
    X[sessions == 7, 5] += 9
    events, twin = alerts(model), copy.deepcopy(model)
    ids = model.observe_many(X, sessions=sessions).id
    (episode,) = model.episodes()
    assert (episode.session, events[0].session, episode.members) == (7, 7, ids[sessions == 7].tolist())
    twin.observe_many(X)
    assert twin.episodes() == []


def test_memory_is_bounded_and_a_crowd_of_sources_does_not_push_out_a_fault(model, rng, monkeypatch):
    monkeypatch.setattr(monitor, "MAX_SOURCES", 16)
    monkeypatch.setattr(monitor, "MAX_ENDED", 4)
    events, X = alerts(model), cloud(rng, 0, 500, spread=0.5)
    X[::50, 5] += 9
    model.observe_many(X, sessions=[at if at % 50 else "pump" for at in range(500)])
    assert [event.session for event in events] == ["pump"]
    model.observe_many(fault(rng, 400), sessions=np.arange(400) // 10)
    started, ended = (
        {e.session for e in events if type(e) is kind} for kind in (EpisodeStarted, EpisodeEnded)
    )
    assert started - ended == {episode.session for episode in model.episodes() if episode.is_open}
    state = model.state()["monitor"]
    assert (len(started), len(state["sources"]) <= 16, len(state["ended"])) == (41, True, 4)


@pytest.mark.parametrize("options", [{}, {"drift": True}])
@pytest.mark.parametrize("by", [9, 1e4], ids=["novel", "ood"])
def test_a_named_episode_is_known_next_time_and_can_be_retracted(rng, by, options):
    model = taught(rng, 600, kinds=[0], **options)
    events = alerts(model)
    model.observe_many(fault(rng, 80, by=by), refs=list(map(str, range(80))))
    with pytest.raises(InputError):
        model.name_episode(0, None)
    assert model.name_episode(0, "leak") == 80
    assert [(type(event), event.at) for event in events[1:]] == [(EpisodeEnded, None)]
    assert [example.ref for example in model.examples("leak")] == list(map(str, range(80)))
    assert share_named(model, fault(rng, 100, by=by), "leak") > 0.7
    assert model.episodes() == []
    assert model.retract() == 80


def test_a_dismissed_episode_goes_with_its_points(model, rng):
    model.observe_many(fault(rng, 30))
    model.dismiss_episode(0)
    assert (model.episodes(), model.examples(origin="observed")) == ([], [])
    for missing in 0, "0", None:
        with pytest.raises(NotFoundError, match="no episode"):
            model.dismiss_episode(missing)


def test_a_forgotten_source_leaves_nothing_behind(model, rng, tmp_path):
    model.observe_many(fault(rng, 30), refs=[f"secret {at}" for at in range(30)], sessions=["secret"] * 30)
    assert b"secret" in saved(model, tmp_path)
    model.forget(session="secret")
    assert model.episodes() == []
    assert b"secret" not in saved(model, tmp_path)


def test_a_forgotten_source_ends_its_episode_and_starts_afresh(model, rng):
    events = alerts(model)
    for part in fault(rng, 20), cloud(rng, 0, 100), fault(rng, 20):
        model.observe_many(part, refs=[str(row) for row in part[:, 0]], sessions=["pump"] * len(part))
    model.forget(session="pump")
    assert (type(events[-1]), events[-1].episode, events[-1].session) == (EpisodeEnded, 1, "pump")
    assert not any(events[-1].refs)
    assert model.state()["monitor"] == {"sources": [], "ended": [], "next_episode": 2}
    model.observe_many(fault(rng, 20), sessions=["pump"] * 20)
    assert (type(events[-1]), events[-1].episode) == (EpisodeStarted, 2)


def test_a_dismissed_episode_takes_its_categories_along(rng, tmp_path):
    model = Recognizer()
    model.learn_many({"flow": rng.normal(size=200), "mode": ["auto"] * 200}, ["normal"] * 200)
    model.observe_many({"flow": rng.normal(9, size=20), "mode": ["secret"] * 20})
    assert b"secret" in saved(model, tmp_path)
    model.dismiss_episode(0)
    assert b"secret" not in saved(model, tmp_path)


def test_batches_saves_and_broken_calls_do_not_change_the_alerts(model, rng):
    X = np.vstack([cloud(rng, 0, 10), fault(rng, 20), cloud(rng, 0, 50)])
    twin, events, twins = copy.deepcopy(model), alerts(model), []
    model.observe_many(X)
    for at, x in enumerate(X):
        twin = pickle.loads(pickle.dumps(twin)) if at % 6 == 0 else twin
        before = twin.state()["monitor"]
        if at in (9, 12, 30):
            lines = broken_off(lambda: copy.deepcopy(twin).observe_many(X[at:]))  # noqa: B023
            lines -= broken_off(lambda: copy.deepcopy(twin))  # noqa: B023
            assert broken_off(lambda: twin.observe_many(X[at:]), lines * 3 // 4) is None  # noqa: B023
        assert twin.state()["monitor"] == before
        heard = alerts(twin)
        twin.observe(x)
        twins += heard
    assert twins == events
    assert len(events) == 2


def test_an_open_episode_outlasts_a_restart(rng, tmp_path):
    with Recognizer.open(tmp_path) as model:
        model.learn_many(cloud(rng, 0, 300), ["normal"] * 300)
        model.observe_many(fault(rng, 20), sessions=["pump"] * 20)
        before = model.episodes()
    with Recognizer.open(tmp_path) as model:
        assert model.episodes() == before
        events = alerts(model)
        model.observe_many(cloud(rng, 0, 80), sessions=["pump"] * 80)
    assert [(type(event), event.session) for event in events] == [(EpisodeEnded, "pump")]
