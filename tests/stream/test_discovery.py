import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError, NotFoundError
from openknn.recognition.discovery import observations, scale
from openknn.recognition.discovery.held import CAPACITY
from openknn.recognition.events import ClassAdded, GroupFound
from tests.stream.scenes import CENTRES, WIDTH, cloud, holds_any, mixture, saved, share_named, taught


def test_recurring_novelties_form_groups_that_can_be_named(rng):
    model, events = taught(rng), []
    model.subscribe(events.append)
    X, y = mixture(rng, range(5), 500)
    verdicts = model.observe_many(X)
    rows = {id: row for row, id in enumerate(verdicts.id)}
    first, second = model.groups()
    for group in first, second:
        members = [rows[id] for id in group.members]
        assert len(set(y[members])) == 1
        assert group.size == len(members) > 0.9 * np.sum(y == y[members[0]])
        assert group.vectors == X[[rows[id] for id in group.exemplars]].tolist()
        assert (group.fringe_of, verdicts[members[-1]].group) == (None, group.id)
    assert {event.group for event in events if isinstance(event, GroupFound)} >= {first.id, second.id}

    assert model.name(first.id, "new") == model.classes["new"] == first.size
    assert events[-1] == ClassAdded("new", first.id)
    assert [(group.id, group.members) for group in model.groups()] == [(second.id, second.members)]
    assert share_named(model, cloud(rng, y[rows[first.members[0]]], 100), "new") > 0.9


def test_five_sightings_make_a_group_whose_id_lasts(rng):
    model = taught(rng)
    model.observe_many(cloud(rng, 4, 5, spread=0.5))
    (group,) = model.groups()
    model.observe_many(mixture(rng, [0, 1, 4, 5], 1_000)[0])
    assert any(later.id == group.id and later.members[:5] == group.members for later in model.groups())


def test_a_newcomer_shows_at_once_though_much_is_held(rng):
    model = taught(rng)
    model.observe_many(cloud(rng, 4, 3_000))
    assert model.observe_many(cloud(rng, 5, 12))[-1].group == model.groups()[1].id


def test_naming_can_be_undone_except_for_points_that_a_user_confirmed(rng):
    model = taught(rng)
    before = model.classes
    model.observe_many(cloud(rng, 4, 40))
    (group,) = model.groups()
    model.name(group.id, 0)
    model.relabel(group.members[0], 0)
    assert model.retract(1) == 0
    assert model.retract(0) == group.size - 1
    assert model.classes == before | {0: before[0] + 1}


def test_self_labelled_points_do_not_calibrate(rng):
    model = taught(rng, 99)
    model.observe_many(cloud(rng, 4, 400))
    model.name(model.groups()[0].id, "new")
    assert model.recognize(100 * CENTRES[6]).p_value >= 1 / 100


@pytest.mark.filterwarnings("error")
def test_groups_are_found_beside_a_denial_after_the_first_class_has_gone(rng):
    model = taught(rng, kinds=range(4))
    model.forget(next(iter(model.classes)))
    model.deny(cloud(rng, 5, 1)[0], next(iter(model.classes)))
    model.observe_many(cloud(rng, 5, 40))
    assert [group.fringe_of for group in model.groups()] == [None]


def test_recurring_ood_points_form_a_marked_group_that_is_never_enrolled(rng):
    model = taught(rng, auto_enroll=True)
    assert set(model.observe_many(cloud(rng, 4, 100) - 1_000).status) == {"ood"}
    assert ([(group.ood, group.size) for group in model.groups()], len(model.classes)) == ([(True, 100)], 3)


@pytest.mark.parametrize(("metric", "kind"), [("euclidean", 4), ("euclidean", 0), (None, 4), (None, 0)])
def test_a_thing_at_ten_times_the_scale_forms_an_ood_group(rng, metric, kind):
    things, y = rng.normal(size=(5, 128)), np.repeat(range(4), 30)
    model = Recognizer(metric=metric)
    model.learn_many(things[y] + 0.5 * rng.normal(size=(120, 128)), y)
    model.observe_many(10 * (things[kind] + 0.5 * rng.normal(size=(60, 128))))
    assert [(group.ood, group.size > 50) for group in model.groups()] == [(True, True)]


@pytest.mark.parametrize("metric", ["euclidean", None])
def test_noise_of_one_sign_founds_no_group(rng, metric):
    things, y = rng.normal(size=(4, 128)), np.repeat(range(4), 30)
    model = Recognizer(metric=metric)
    model.learn_many(things[y] + 0.8 * rng.normal(size=(120, 128)), y)
    assert set(model.observe_many(rng.uniform(0, 100, (300, 128))).status) == {"ood"}
    assert model.groups() == []


def test_one_thing_spans_what_the_threshold_would_accept(rng):
    tight, loose = (taught(rng, metric="euclidean", threshold=each)._model for each in (1, 7))
    assert 4 < scale.span(tight.scorer, tight.upkeep) < 5  # the width of a cloud
    assert scale.span(loose.scorer, loose.upkeep) == pytest.approx(7)


def people(rng, n_people, photos):
    """Shuffled photos, and whose they are. People differ in few directions, so some look alike."""
    y = rng.permutation(np.repeat(range(n_people), photos))
    faces = rng.normal(size=(n_people, 24))[y] + 0.45 * rng.normal(size=(len(y), 24))
    return faces @ np.linalg.qr(rng.normal(size=(128, 24)))[0].T, y


def test_a_small_gallery_does_not_make_a_crowd_of_strangers_a_group(rng):
    X, model = people(rng, 1_000, 1)[0], Recognizer()
    model.learn_many(X[:3], range(3))
    model.observe_many(X[3:])
    assert model.groups() == []


def test_an_empty_model_enrols_people_who_have_ten_photos(rng):
    (X, y), model = people(rng, 50, 10), Recognizer(auto_enroll=True)
    model.observe_many(X)
    answers = model.recognize_many(X).label
    assert np.mean([label is not None for label in answers]) > 0.9
    assert len(model.classes) > 45
    assert len({(each.label, y[each.id]) for each in model.examples()}) < 1.05 * len(model.classes)


def test_a_thing_recurs_only_in_another_session(rng):
    model = taught(rng)
    for kind, session in (4, "monday"), (5, "tuesday"):
        model.observe_many(cloud(rng, 0, 1), sessions=["elsewhere"])
        model.observe_many(cloud(rng, kind, 30), sessions=[session] * 30)
    assert model.groups() == []
    model.observe_many(cloud(rng, 4, 30), sessions=["friday"] * 30)
    assert [set(group.sessions) for group in model.groups()] == [{"monday", "friday"}]


def test_things_seen_once_form_no_group_in_an_empty_model(rng):
    model = Recognizer(auto_enroll=True)
    model.observe_many(rng.normal(size=(1_200, 40)) @ rng.normal(size=(40, 128)))
    assert (model.groups(), model.classes) == ([], {})


@pytest.mark.parametrize(("n_people", "sittings", "clips"), [(2, 8, 25), (40, 1, 10)])
def test_an_empty_model_finds_one_group_for_each_person(rng, n_people, sittings, clips):
    sitting = rng.permutation(np.repeat(range(n_people * sittings), clips))
    X = rng.normal(size=(n_people, 96))[sitting // sittings] + 0.4 * rng.normal(size=(len(sitting), 96))
    model = Recognizer()
    ids = model.observe_many(X + 0.45 * rng.normal(size=(n_people * sittings, 96))[sitting]).id
    person = dict(zip(ids, sitting // sittings, strict=True))
    found = [{person[id] for id in group.members} for group in model.groups()]
    assert (max(map(len, found)), len(found) == len(set().union(*found)) > 0.9 * n_people) == (1, True)


def test_strays_and_noise_found_no_group(rng):
    model = taught(rng)
    assert set(model.observe_many(1_000 * rng.normal(size=(400, WIDTH))).status) == {"ood"}
    assert np.mean(model.observe_many(rng.uniform(-6, 12, (400, WIDTH))).status == "novel") > 0.3
    assert model.groups() == []


def test_a_fringe_says_so_and_is_never_enrolled(rng):
    model = taught(rng, false_reject=0.2, auto_enroll=True)
    model.observe_many(mixture(rng, range(3), 10_000)[0])
    assert len(model.classes) == 3
    assert {group.fringe_of for group in model.groups()} in ({0, 1}, {0, 2}, {1, 2}, {0, 1, 2})


def test_an_empty_model_finds_its_own_classes(rng):
    model = Recognizer(auto_enroll=True)
    model.observe_many(mixture(rng, range(5), 1_000)[0])
    X, y = mixture(rng, range(5), 500)
    verdicts = model.recognize_many(X)
    assert len(model.classes) == len(set(zip(y, verdicts.candidate, strict=True))) == 5
    assert np.mean(verdicts.status == "known") > 0.9
    assert not verdicts.calibrated.any()
    model.rename(verdicts[0].candidate, "ada")
    assert model.retract() > 0
    assert model.classes == {}


@pytest.mark.parametrize("width", [1, 4, 5, 6])
@pytest.mark.parametrize("n_clouds", [1, 3])
def test_an_empty_model_makes_one_class_of_each_cloud_in_few_dimensions(rng, width, n_clouds):
    model = Recognizer(auto_enroll=True)
    model.observe_many(rng.normal(size=(2_000, width)) + 12 * rng.integers(n_clouds, size=(2_000, 1)))
    assert len(model.classes) == n_clouds


@pytest.mark.parametrize("n_taught", [0, 300])
def test_one_voice_in_many_noisy_clips_is_one_class(rng, n_taught):
    model = taught(rng, n_taught, auto_enroll=True)
    n_before = len(model.classes)
    model.observe_many(cloud(rng, 4, 3_000, spread=rng.uniform(0.5, 2, (3_000, 1))))
    assert len(model.classes) == n_before + 1


def test_endless_copies_stay_one_group_in_a_bounded_buffer(rng):
    model = taught(rng)
    verdicts = model.observe_many(np.tile(CENTRES[4], (CAPACITY + 1_500, 1)))
    (group,) = model.groups()
    assert group.members == verdicts.id[-CAPACITY:].tolist()


@pytest.mark.parametrize("x", [CENTRES[0], CENTRES[4], -1_000 * CENTRES[4]], ids=["known", "novel", "ood"])
def test_a_late_label_reaches_an_observation(rng, x):
    model = taught(rng)
    id = model.observe(x).id
    model.observe_many(mixture(rng, range(6), 200)[0])
    with pytest.raises(InputError):
        model.relabel(id, 1.5)
    model.relabel(id, "late")
    assert model.recognize(x).neighbors.ids[0] == id
    model.remove(id)
    assert "late" not in model.classes
    with pytest.raises(NotFoundError):
        model.relabel(id, "late")


def test_dismissed_and_removed_observations_leave_no_byte(rng, tmp_path):
    model, X = Recognizer(), cloud(rng, 4, 30)
    verdicts = model.observe_many(X)
    (group,) = model.groups()
    assert holds_any(model, tmp_path, X)
    model.dismiss(group.id)
    for id in set(verdicts.id) - set(group.members):
        model.remove(id)
    assert not holds_any(model, tmp_path, X)


def test_expired_observations_leave_no_byte(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(observations, "LIFETIME", 3_000)
    model, X = taught(rng), np.r_[cloud(rng, 4, 20), cloud(rng, 0, 20)]
    model.observe_many(X)
    model.observe_many(mixture(rng, range(3), 5_000)[0])
    assert not holds_any(model, tmp_path, X)
    assert model.groups() == []


def test_forgetting_a_class_takes_its_observations_and_no_others(rng, tmp_path):
    model, early, late = taught(rng, false_reject=0.1), cloud(rng, 3, 50), cloud(rng, 3, 200)
    model.observe_many(np.r_[early, cloud(rng, 5, 30)])
    model.enroll("ada", cloud(rng, 3, 50))
    model.observe_many(late)
    model.forget("ada")
    assert not holds_any(model, tmp_path, np.r_[early, late])
    assert [group.size for group in model.groups()] == [30]


@pytest.mark.parametrize("group", [-1, 99, True, None, "0", 0.0, 2**70])
def test_an_unknown_group_is_refused(rng, tmp_path, group):
    model = taught(rng, 60)
    with pytest.raises(NotFoundError, match="no group"):
        model.dismiss(group)
    model.observe_many(cloud(rng, 4, 20))
    before = saved(model, tmp_path)
    with pytest.raises(NotFoundError, match="no group"):
        model.name(group, "ada")
    with pytest.raises(InputError):
        model.name(0, ["ada"])
    assert saved(model, tmp_path) == before


@pytest.mark.parametrize("bad", [np.nan, 0])
def test_a_bad_row_stops_the_whole_batch(rng, tmp_path, bad):
    model, X = taught(rng, metric="cosine", auto_enroll=True), cloud(rng, 4, 1_000)
    before, X[900] = saved(model, tmp_path), bad
    with pytest.raises(InputError, match="900"):
        model.observe_many(X)
    assert saved(model, tmp_path) == before


def test_a_failing_subscriber_is_logged_and_spoils_nothing(rng, caplog):
    model, sizes = taught(rng), []
    model.subscribe(lambda event: 1 / 0)
    unsubscribe = model.subscribe(lambda event: sizes.append(model.classes[event.label]))
    assert model.learn(CENTRES[4], "ada") == 300
    model.enroll("bo", cloud(rng, 5, 4))
    unsubscribe()
    model.learn(CENTRES[6], "cy")
    assert sizes == [1, 4]
    assert "ZeroDivisionError" in caplog.text


def test_a_stuck_source_is_one_group_and_hides_no_other(rng):
    things = rng.normal(size=(3, 64))
    others = things[np.arange(40) % 2] + 0.35 * rng.normal(size=(40, 64))
    model = Recognizer()
    model.observe_many(rng.permutation(np.r_[others, things[[2] * 200]]))
    sizes = [group.size for group in model.groups()]
    assert (len(sizes), sizes[0]) == (3, 200)
