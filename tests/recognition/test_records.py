"""Refs, metadata and sessions: how they come back, and how they go."""

import copy
import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openknn import Density, Recognizer, Regressor, archive
from openknn.errors import DamagedFileError, InputError, LimitError, NotFoundError
from openknn.recognition import saving
from openknn.recognition.events import ClassAdded, GroupFound
from tests.recognition.data import World, accuracy, named_rightly, rejected, trained

NAMES = "ada", "bo", "cy"


@pytest.fixture
def world():
    return World()


def enrolled(world, **options):
    model = Recognizer(**options)
    for kind, name in enumerate(NAMES):
        for day in "monday", "friday":
            refs = [f"{name}/{day}/{n}" for n in range(10)]
            model.enroll(name, world.rows([kind] * 10), refs, [{"shot": n} for n in range(10)], day)
    return model


@pytest.fixture
def model(world):
    return enrolled(world)


def saved(model):
    return b"".join(archive.pieces("recognizer", model.state()))


def test_examples_come_back_as_they_went_in(world):
    model, x, meta = Recognizer(), world.rows([0])[0], {"box": (1, np.float32(0.5)), "note": None}
    model.learn(x, "ada", 2, Path("ada/1.jpg"), meta, np.int64(7))
    meta["note"] = "changed since"
    model.learn(x + 1, "bo")
    ada, bo = Recognizer.from_state(model.state()).examples()
    assert (ada.id, ada.label, ada.ref, ada.session, ada.weight, ada.origin) == (
        0,
        "ada",
        "ada/1.jpg",
        7,
        2,
        "taught",
    )
    assert (ada.meta, ada.vector.tobytes()) == ({"box": [1, 0.5], "note": None}, x.tobytes())
    assert (bo.ref, bo.meta, bo.session, bo.text) == (None,) * 4
    assert repr(bo) == "Example(id=1, label='bo', origin='taught')"


def test_examples_are_filtered_and_paged(model):
    model.remove([3, "bo/monday/0"])
    pages = [model.examples(limit=25)]
    while pages[-1]:
        pages.append(model.examples(after=pages[-1][-1].id, limit=25))
    assert [len(page) for page in pages] == [25, 25, 8, 0]
    assert [example for page in pages for example in page] == model.examples()
    assert [each.ref for each in model.examples("bo", "monday")] == [f"bo/monday/{n}" for n in range(1, 10)]
    assert Recognizer().examples() == []


def test_neighbours_keep_their_records_after_the_points_have_gone(model):
    example = model.examples("bo")[2]
    single, batch = model.recognize(example.vector), model.recognize_many([example.vector])
    model.forget("bo")
    for near in single.neighbors, batch[0].neighbors:
        assert (near.labels[0], near.refs[0], near.metas[0], near.sessions[0]) == (
            "bo",
            "bo/monday/2",
            {"shot": 2},
            "monday",
        )
    assert single.as_dict()["neighbors"]["refs"] == single.neighbors.refs


def test_groups_events_and_suspects_carry_records(model, world):
    events, refs = [], [f"clip {n}" for n in range(30)]
    model.subscribe(events.append)
    ids = model.observe_many(world.rows([5] * 30), refs, range(30), ["door"] * 30).id.tolist()
    (group,) = model.groups()
    assert group.refs == [refs[ids.index(id)] for id in group.members] == [f"clip {n}" for n in group.metas]
    assert (group.exemplar_refs, set(group.sessions)) == (
        [refs[ids.index(id)] for id in group.exemplars],
        {"door"},
    )
    model.name(group.id, "di")
    found, added = (event for event in events if isinstance(event, GroupFound | ClassAdded))
    assert (type(found), len(found.refs), set(found.refs) <= set(refs)) == (GroupFound, found.size, True)
    assert (type(added), added.refs) == (ClassAdded, group.refs)
    assert [each.ref for each in model.examples("di")] == group.refs
    model.relabel("ada/monday/1", "bo")
    assert [(each.ref, each.meta, each.session) for each in model.suspects()] == [
        ("ada/monday/1", {"shot": 1}, "monday")
    ]


@pytest.mark.parametrize("keep", [None, 6])
def test_enrolling_again_changes_nothing(keep):
    model = enrolled(World())
    if keep:
        model.prune(keep)
    before, stored = saved(model), model.examples(origin="reserve" if keep else None)
    for each in stored:
        assert (
            model.learn(each.vector, each.label, ref=each.ref, meta=each.meta, session=each.session)
            == each.id
        )
    ada = [each for each in stored if (each.label, each.session) == ("ada", "monday")]
    columns = ([getattr(each, name) for each in ada] for name in ("vector", "ref", "meta"))
    assert model.enroll("ada", *columns, "monday").ids == [each.id for each in ada] != []
    assert saved(model) == before


def test_a_ref_learned_again_replaces_its_point(model, world):
    old, x = model.examples()[0], world.rows([7])[0]
    assert model.learn(x, "di", ref=old.ref) == old.id
    assert model.classes == {"ada": 19, "bo": 20, "cy": 20, "di": 1}
    assert old.vector.tobytes() not in saved(model)
    assert model.learn_many([x, x], ["ed", "ed"], refs=["new", old.ref]).tolist() == [60, old.id]
    assert "di" not in model.classes


def test_a_ref_names_an_observation_until_it_is_labelled(model, world):
    x = world.rows([8])[0]
    first, second = (model.observe(x, "seen").id for _ in range(2))
    assert [each.id for each in model.examples(origin="observed")] == [second] != [first]
    assert model.learn(x, "di", ref="seen") == second == model.observe(x + 1, "seen").id
    assert (model.examples(origin="observed"), model.examples("di")[0].vector.tobytes()) == ([], x.tobytes())
    assert model.held_out_novelty(["seen"]) == model.held_out_novelty([second])


def test_observations_that_give_way_take_their_records_along(world):
    model, (X, _) = trained(*world.each(30, range(6))), world.draw(9_000)
    model.observe_many(X, [str(n) for n in range(9_000)])
    assert len(model.state()["records"]["ids"]) == len(model.examples(origin="observed")) < 8_193


def test_a_wrong_merge_is_split_again(model, world):
    model.rename("bo", "ada")
    model.relabel([each.id for each in model.examples("ada") if each.ref.startswith("bo/")], "bo")
    assert model.classes == {"ada": 20, "bo": 20, "cy": 20}
    assert named_rightly(model, world.rows([1] * 100), "bo") > 0.8


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"refs": ["a", 7]}, InputError, "row 1: ref 7 is not text"),
        ({"refs": ["a", "a"]}, InputError, "rows 0 and 1 both have the ref 'a'"),
        ({"refs": "ab"}, InputError, "one for each row"),
        ({"refs": ["a"]}, InputError, "2 rows but 1 refs"),
        ({"refs": ["a", ""]}, InputError, "empty"),
        ({"refs": ["a", "\ud800"]}, InputError, "Unicode"),
        ({"refs": ["a", "b" * 1_001]}, LimitError, "1,000 characters"),
        ({"metas": {"camera": 3}}, InputError, "one for each row"),
        ({"metas": [0, {1: 2}]}, InputError, "key 1"),
        ({"metas": [0, [float("nan")]]}, InputError, "nan"),
        ({"metas": [0, datetime.date.min]}, InputError, "convert it"),
        ({"metas": [0, "a" * 4_095]}, LimitError, "4,096 bytes"),
        ({"metas": [0, nested(17)]}, LimitError, "16 deep"),
        ({"sessions": [1, 1.5]}, InputError, "session 1.5"),
    ],
)
def test_a_bad_record_is_named_and_changes_nothing(model, given, error, words):
    before = saved(model)
    with pytest.raises(error, match=words):
        model.learn_many(np.ones((2, 24)), ["new", "new"], **given)
    assert saved(model) == before


def test_forgetting_several_classes_reports_their_observations(model, world):
    kinds = np.repeat([0, 1, 2, 5], 15)
    X, refs = world.rows(kinds), [f"seen {kind} {n}" for n, kind in enumerate(kinds)]
    ids = model.observe_many(X, refs, [{"secret": kind} for kind in kinds]).id.tolist()
    report = model.forget(["ada", "bo"])
    assert (report, report.observations, report.refs, f"{report}") == (40, ids[:30], refs[:30], "40")
    file = saved(model)
    assert not any(word in file for word in (b"ada", b"bo/", b"seen 0", b'"secret":1', *map(bytes, X[:30])))
    assert all(bytes(x) in file for x in X[30:])


def test_forgetting_finds_the_later_sessions_of_someone_enrolled_in_one(rng):
    people, model = rng.normal(size=(8, 64)), Recognizer(false_reject=0.3)

    def sitting(person, count):
        return people[person] + 0.45 * rng.normal(size=64) + 0.3 * rng.normal(size=(count, 64))

    for person in range(4):
        model.enroll(person, sitting(person, 5))
    ids = [
        model.observe_many(np.concatenate([sitting(person, 8) for _ in range(5)])).id for person in range(8)
    ]
    assert model.forget(0).observations == ids[0].tolist()


@pytest.mark.parametrize("keep", [None, 30])
def test_forgetting_a_session(model, world, keep):
    monday = model.examples(session="monday")
    if keep:
        model.prune(keep)
    seen = model.observe(world.centres[9], session="monday")
    assert model.forget(session="monday").observations == [seen.id]
    file = saved(model)
    assert not any(word in file for word in (b"monday", *(each.vector.tobytes() for each in monday)))
    assert list(model.classes) == list(NAMES)


def test_an_unknown_session_is_refused(model):
    with pytest.raises(NotFoundError, match="sunday"):
        model.forget(session="sunday")


def test_forgetting_one_sitting_of_one_class(model):
    assert model.forget("ada", "friday") == 10
    assert (model.classes["ada"], len(model.examples(session="friday"))) == (10, 20)
    with pytest.raises(InputError, match="say what to forget"):
        model.forget()


def test_what_pruning_removed_is_gone_or_can_be_removed(model):
    before = {each.id: each for each in model.examples()}
    removed = [before[id] for id in model.prune(6).removed]
    kept = [each for each in removed if each.vector.tobytes() in saved(model)]
    assert kept
    assert not any(
        each.vector.tobytes() in saved(model)
        for each in before.values()
        if each not in removed and each not in model.examples()
    )
    model.remove([each.ref for each in kept])
    file = saved(model)
    assert not any(each.vector.tobytes() in file or each.ref.encode() in file for each in removed)


def test_a_freed_code_takes_no_observations_of_a_merged_class(model, world):
    seen = model.observe(world.centres[1])
    model.rename("bo", "ada")
    model.enroll("new", world.rows([6] * 10))
    assert model.forget("new").observations == []
    model.relabel(seen.id, "ada")


@pytest.mark.parametrize("how", ["name", "relabel", "replace"])
def test_an_example_under_an_old_id_is_young(world, how):
    model = trained(*world.each(20, [0, 1]), half_life=20)
    refs, X = [str(n) for n in range(20)], world.rows([5] * 20)
    model.observe_many(X, refs)
    for x, label in zip(*world.draw(150, [0, 1]), strict=True):
        model.learn(x, label)
    if how == "name":
        model.name(model.groups()[0].id, 5)
    else:
        model.relabel(refs, 5) if how == "relabel" else model.learn_many(X, [5] * 20, refs=refs)
    sizes = [model.classes[5]]
    for count in 40, 80:
        model.learn_many(*world.draw(count, [0, 1]))
        sizes.append(model.classes[5])
    assert sizes == [sizes[0], sizes[0], 5]


def test_many_denials_take_no_neighbours_place(world):
    model = trained(*world.each(30, range(3)))
    for x in world.rows([3] * 200):
        model.deny(x, 0)
    model.enroll(3, world.rows([3] * 5))
    X = world.rows([3] * 50)
    assert accuracy(model, X, 3) == 1
    assert [model.recognize(x) for x in X[:5]] == list(model.recognize_many(X[:5]))


def test_options_change_on_a_live_model(world):
    model, (X, y) = trained(*world.each(150, range(4)), false_accept=0.01), world.draw(1_000, range(4))
    model.set_options(false_reject=0.3)
    assert (model.options, rejected(model, X) > 0.1) == ({"false_reject": 0.3}, True)
    model.set_options(false_reject=None, max_points=50, k=3, metric="cosine")
    assert (model.options, len(model) <= 50) == ({"k": 3, "metric": "cosine", "max_points": 50}, True)
    assert (accuracy(model, X, y) > 0.99, len(model.recognize(X[0]).neighbors.ids)) == (True, 3)
    before = saved(model)
    model.set_options(k=3)
    for options in {"max_points": 3}, {"k": 5, "vote": "loud"}, {"kay": 3}, {"store": None}:
        with pytest.raises(InputError, match=list(options)[-1]):
            model.set_options(**options)
    assert saved(model) == before


def test_a_new_metric_lets_go_of_an_observation_that_it_cannot_measure(model, world):
    model.observe_many([np.zeros(24), world.centres[7]], ["blank", "seen"])
    model.set_metric("cosine")
    assert [each.ref for each in model.examples(origin="observed")] == ["seen"]
    assert (len(model.observe_many(world.centres)), model.forget("ada")) == (12, 20)


def test_reembedding_keeps_ids_labels_and_records(model, world, rng):
    model.deny(world.centres[5], "ada", "impostor")
    model.observe(world.centres[6], "seen")
    before, turn = model.examples(), rng.normal(size=(24, 40))
    untouched = saved(model)
    with pytest.raises(KeyError):
        model.reembed(lambda example: {each.ref: each.vector for each in before}[example.ref])
    with pytest.raises(InputError, match="exactly one new vector"):
        model.replace_vectors([each.id for each in before], np.ones((60, 3)))
    assert saved(model) == untouched
    model.reembed(lambda example: example.vector @ turn)
    model.check()
    fields = "id", "label", "ref", "meta", "session"
    for name in fields:
        assert [getattr(each, name) for each in model.examples()] == [getattr(each, name) for each in before]
    assert (model.width, model.examples(origin="denied")[0].ref, b"seen" in saved(model)) == (
        40,
        "impostor",
        False,
    )
    assert named_rightly(model, world.rows([1] * 50) @ turn, "bo") > 0.8


@pytest.mark.parametrize("maps_merged", [False, True])
def test_reembedding_a_pruned_model(world, maps_merged):
    model, (X, y) = Recognizer(false_reject=0.1), world.draw(900, range(3))
    model.learn_many(X, y, refs=[str(row) for row in range(900)])
    model.prune(0.1)
    model.reembed(lambda each: 2 * X[int(each.ref)] if each.ref else 2 * each.vector if maps_merged else None)
    model.check()
    assert (len(model) == 90, rejected(model, 2 * world.draw(500, range(3))[0]) < 0.2) == (maps_merged, True)


def test_a_distance_must_be_cleared_before_reembedding(model):
    model.set_options(threshold=2)
    with pytest.raises(InputError, match="threshold=None"):
        model.reembed(lambda each: 10 * each.vector)


def test_forgetting_a_session_says_where_pruning_has_mixed_it_in(model):
    assert model.forget("cy", "friday").mixed == []
    model.prune(3)
    assert model.forget(session="monday").mixed == model.forget(session="monday").mixed == ["ada", "bo"]


def test_enrolling_again_does_not_age_the_others(world):
    model, (X, y) = Recognizer(half_life=10), world.each(10, [0, 1])
    model.learn_many(X, y, refs=list(map(str, range(20))))
    before = saved(model)
    model.learn_many(X, y, refs=list(map(str, range(20))))
    assert saved(model) == before


def test_records_come_from_a_frame_with_gaps():
    frame, model = pd.DataFrame({"ref": ["a", None], "camera": [3, 4]}), Recognizer()
    model.learn_many(np.eye(2), [0, 1], refs=frame.ref, metas=frame[["camera"]])
    assert [(each.ref, each.meta) for each in model.examples()] == [
        ("a", {"camera": 3}),
        (None, {"camera": 4}),
    ]
    assert (model.examples()[0] != model.examples()[0], model.examples()[0] != model.examples()[1]) == (
        False,
        True,
    )


def test_texts_are_kept_only_when_asked_for():
    def shape(word):
        return [len(word), word.count("a")]

    models = Recognizer(encoder=shape), Recognizer(encoder=shape, keep_texts=True)
    for model in models:
        model.enroll("short", pd.Series(["elk", "emu"]))
        model.learn_many(iter(["hippopotamus"]), ["long"])
        model.learn("chimpanzee", "long")
    silent, keeping = models
    assert b"chimpanzee" not in saved(silent)
    with pytest.raises(InputError, match="no kept text"):
        silent.reembed(encoder=shape)
    assert [each.text for each in keeping.examples()] == ["elk", "emu", "hippopotamus", "chimpanzee"]
    keeping.reembed(encoder=lambda word: [1, 2, len(word)])
    assert (keeping.width, keeping.recognize("owl").label) == (3, "short")
    keeping.set_options(keep_texts=False)
    assert b"chimpanzee" not in saved(keeping)


def test_another_revision_of_the_method_fits_again(model, world, monkeypatch):
    model.observe_many(world.rows([5] * 30))
    state = model.state()
    state["fitted"]["scorer"]["rule"]["threshold"] = -np.inf
    assert rejected(Recognizer.from_state(state), world.centres[:3]) == 1
    monkeypatch.setattr(saving, "REVISION", "later")
    later = Recognizer.from_state(state)
    assert (rejected(later, world.centres[:3]), later.examples()) == (0, model.examples())
    assert [group.members for group in later.groups()] == [group.members for group in model.groups()]
    assert later.nearest_group(world.centres[5]) == model.groups()[0].id


def test_a_model_of_prototypes_alone_takes_a_new_metric(world):
    model = trained(*world.draw(3_000, [0]))
    model.learn_many(*world.each(5, [1, 2]))
    model.prune(3)
    model.forget(0)
    model.set_metric("cosine")
    assert copy.deepcopy(model).recognize_many(world.centres[1:3]).candidate.tolist() == [1, 2]


def test_a_model_that_would_not_open_replaces_no_file(model, tmp_path):
    model.save(tmp_path / "model")
    model._model.next_id = 3
    for call in model.check, lambda: model.save(tmp_path / "model"):
        with pytest.raises(DamagedFileError, match="beyond its count"):
            call()
    assert len(Recognizer.load(tmp_path / "model")) == 60


@pytest.mark.parametrize("kind", [Density, Regressor])
def test_other_models_match_columns_by_name(kind, rng):
    frame, model = pd.DataFrame({"mass": rng.normal(70, 9, 40), "age": rng.normal(size=40)}), kind()
    model.learn_many(*(frame, frame.mass)[: 1 + (kind is Regressor)])
    model = copy.deepcopy(model)
    ask = model.predict if kind is Regressor else model.log_density
    assert (model.columns, ask({"Age": 0.5, "Mass": 66})) == (["mass", "age"], ask([66, 0.5]))
    with pytest.raises(InputError, match="mass"):
        ask({"age": 0.5})
