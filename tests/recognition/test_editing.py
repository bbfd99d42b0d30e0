"""Labels, corrections, enrolment reports, refusals and files."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from openknn import Recognizer, archive
from openknn.errors import DamagedFileError, InputError, NotFoundError
from openknn.metric import Weighted
from tests.recognition.data import World, named_rightly, rejected, trained


@pytest.fixture
def world():
    return World()


@pytest.fixture
def model(world):
    return trained(*world.each(30, range(5)))


def saved(model):
    return b"".join(archive.pieces("recognizer", model.state()))


def test_a_new_label_is_a_class_at_once(model, world):
    x = world.rows([7])[0]
    assert model.recognize(x).label is None
    assert model.learn(x, "new") == 150
    assert (model.recognize(x).label, model.classes["new"], len(model)) == ("new", 1, 151)


@pytest.mark.parametrize("labels", [["1", 1, np.int64(2), np.str_("b")], [True, "x", np.False_, "é"]])
def test_labels_come_back_as_the_type_that_went_in(labels, tmp_path):
    trained(np.eye(4), labels).save(tmp_path / "model")
    found = Recognizer.load(tmp_path / "model").recognize_many(np.eye(4)).label
    expected = [label.item() if isinstance(label, np.generic) else label for label in labels]
    assert [(type(label), label) for label in found] == [(type(label), label) for label in expected]


def test_enrolment_names_lookalikes_and_odd_examples(model, world):
    clean = model.enroll("new", world.rows([6] * 5))
    assert (clean.ids, clean.lookalikes, clean.odd) == ([150, 151, 152, 153, 154], [], [])
    twin = model.enroll("twin", world.rows([2] * 4))
    assert [(other.label, other.share) for other in twin.lookalikes] == [(2, 1.0)]
    assert model.enroll("mixed", world.rows([7, 7, 8, 7, 7])).odd == [2]
    assert model.enroll(0, world.rows([9, 0])).odd == [0]


def test_the_first_enrolment_notices_an_odd_example(world):
    assert Recognizer().enroll("ada", world.rows([0, 0, 0, 1, 0])).odd == [3]


def test_a_denial_holds_nearby_and_can_be_taken_back(model, world):
    x = world.rows([0])[0]
    denial = model.deny(x, 0)
    assert [model.recognize(near).label for near in (x, x + 0.01)] == [None, None]
    assert named_rightly(model, *world.draw(200, [0])) > 0.85
    assert (len(model), denial in model.recognize(x).neighbors.ids) == (150, False)
    model.remove(denial)
    assert model.recognize(x).label == 0


def test_the_latest_word_on_a_point_counts(model, world):
    x = world.rows([0])[0]
    model.learn(x, 0)
    model.deny(x, 0)
    assert model.recognize(x).label is None
    model.learn(x, 0)
    assert model.recognize(x).label == 0


def test_ids_are_never_reused_or_shifted(model, world):
    x = world.rows([8])[0]
    id = model.learn(x, "late")
    for early in range(40):
        model.remove(early)
    assert model.recognize(x).neighbors.ids[0] == id
    assert 0 not in model.classes
    model.remove(id)
    assert model.learn(x, "late") == id + 1


def test_relabel_and_rename(model, world):
    before = model.recognize(world.centres[1])
    model.relabel(0, 4)
    model.rename(1, "one")
    model.rename(2, 3)
    assert model.classes == {0: 29, "one": 30, 3: 60, 4: 31}
    assert list(model.recognize_many(world.centres[1:4]).label) == ["one", 3, 3]
    assert before.label == 1
    assert rejected(model, world.draw(200, range(5, 12))[0]) > 0.97


def test_a_forgotten_class_leaves_no_bytes_behind(world):
    secret = world.rows([0] * 20).astype(float) + 1e6
    model = Recognizer()
    for x in secret:
        model.learn(x, "secret person")
    X, y = world.each(20, [1, 2])
    model.learn_many(X.astype(float) + 1e6, y)
    model.deny(secret[0], "secret person")
    assert model.forget("secret person") == 20
    file = saved(model)
    assert b"secret person" not in file
    assert not any(x[:2].tobytes() in file for x in secret)
    assert rejected(model, secret) == 1


def test_a_model_that_forgot_everything_starts_afresh(model, world):
    for label in range(5):
        model.forget(label)
    assert (len(model), model.recognize(world.centres[0]).candidate, model.rates.calibrated) == (
        0,
        None,
        False,
    )
    model.enroll(True, world.rows([3] * 5))
    assert model.recognize(world.centres[3]).label is True


def with_nan(rows):
    rows = np.ones((rows, 24))
    rows[900, 3] = np.nan
    return rows


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m.learn_many(with_nan(1000), ["new"] * 1000), InputError, "row 900, column 3"),
        (lambda m: m.learn(np.ones(23), "new"), InputError, "expected 24 values"),
        (lambda m: m.learn(np.ones(24), ["new"]), InputError, r"\['new'\] is a list"),
        (lambda m: m.learn(np.ones(24), 1.5), InputError, "1.5 is a float"),
        (lambda m: m.learn(np.ones(24), True), InputError, "bools with ints"),
        (lambda m: m.learn(np.ones(24), "x" * 2000), InputError, "longer than"),
        (lambda m: m.learn(np.ones(24), "new", weight=0), InputError, "weight is 0"),
        (lambda m: m.learn_many(np.ones((2, 24)), ["new", None]), InputError, "row 1"),
        (lambda m: m.learn_many(np.ones((2, 24)), ["new", False]), InputError, "bools with ints"),
        (lambda m: m.learn_many(np.ones((3, 24)), "new"), InputError, "one for each row"),
        (lambda m: m.learn_many(np.ones((2, 24)), ["new"]), InputError, "2 rows but 1 labels"),
        (lambda m: m.learn_many(np.ones((2, 24)), ["new"] * 2, [1, np.nan]), InputError, "row 1"),
        (lambda m: m.enroll("new", []), InputError, "no examples"),
        (lambda m: m.rename(0, True), InputError, "bools with ints"),
        (lambda m: m.remove(150), NotFoundError, "150"),
        (lambda m: m.relabel(-1, "new"), NotFoundError, "-1"),
        (lambda m: m.forget("0"), NotFoundError, "'0'"),
        (lambda m: m.forget(True), NotFoundError, "True"),
        (lambda m: m.deny(np.ones(24), "new"), NotFoundError, "'new'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(model, call, error, words):
    before = saved(model)
    with pytest.raises(error, match=words):
        call(model)
    assert saved(model) == before


def test_a_zero_vector_has_no_cosine_distance():
    model = Recognizer(metric="cosine")
    with pytest.raises(InputError, match="row 1 is all zeros"):
        model.learn_many([[1, 0], [0, 0]], ["a", "b"])
    assert (model.classes, model.width) == ({}, None)


def test_a_switch_to_cosine_names_a_stored_zero_vector(model, world):
    id = model.learn(np.zeros(24), 0)
    before = saved(model)
    with pytest.raises(InputError, match=f"id {id} is all zeros"):
        model.set_metric("cosine")
    assert saved(model) == before
    model.remove(id)
    model.set_metric("cosine")


def test_none_stands_for_an_options_default(world):
    X, y = world.draw(50)
    assert saved(trained(X, y, seed=None, recall=None)) == saved(trained(X, y))


@pytest.mark.parametrize(
    "options",
    [
        {"false_reject": 5},
        {"false_reject": 0.1, "false_accept": 0.1},
        {"threshold": -1},
        {"threshold": 2, "ood_threshold": 1},
        {"k": 0},
        {"k": 2.5},
        {"vote": "majority"},
        {"metric": "chebyshev"},
        {"recall": 0},
        {"seed": "a"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=list(options)[-1]):
        Recognizer(**options)


def test_any_layout_is_accepted_and_never_written_to(world):
    X, y = world.each(10, range(3))
    wide = np.repeat(np.round(10 * X).astype(int), 2, axis=1)
    wide.flags.writeable = False
    model = trained(wide[:, ::2], y)
    assert model.recognize(wide[0, ::2]) == model.recognize(wide[0, ::2].tolist())
    x = X[0].copy()
    id = model.learn(x, 0)
    x[:] = 0
    near = model.recognize(X[0]).neighbors
    assert (near.ids[0], near.distances[0]) == (id, 0)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "k": 5}, {"metric": Weighted(np.arange(24))}])
def test_a_restored_model_answers_and_learns_as_the_original(world, options, tmp_path):
    model = trained(*world.draw(150, range(6)), **options)
    model.deny(world.centres[0], 0)
    model.forget(1)
    model.save(tmp_path / "model")
    twins = [Recognizer.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    (X, y), T = world.draw(200), world.draw(100)[0]
    for twin in twins:
        assert list(twin.recognize_many(T)) == list(model.recognize_many(T))
    for each in model, twins[0]:
        for x, label in zip(X, y, strict=True):
            each.learn(x, label)
    assert saved(twins[0]) == saved(model)


def test_reading_changes_nothing(model, world):
    before = saved(model)
    model.recognize(world.centres[0]), model.recognize_many(world.centres), model.suspects()
    assert saved(model) == before


def test_a_cut_or_altered_file_is_refused(model, tmp_path):
    whole, path = saved(model), tmp_path / "model"
    for damaged in whole[:-9], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]:
        path.write_bytes(damaged)
        with pytest.raises(DamagedFileError):
            Recognizer.load(path)


def test_threads_share_a_model(world):
    model, (X, y) = Recognizer(), world.draw(800)

    def use(row):
        id = model.learn(X[row], y[row])
        return id, model.recognize(X[row]).neighbors.ids[0]

    with ThreadPoolExecutor(4) as pool:
        pairs = list(pool.map(use, range(800)))
    assert sorted(pairs) == [(id, id) for id in range(800)]
