import copy

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from tests.interrupts import broken_off


class Letters:
    """An encoder that counts its texts. As with a real one, a vector depends a little on its batch."""

    def __init__(self):
        self.count = 0

    def encode(self, texts):
        self.count += len(texts)
        counts = [[text.count(letter) for letter in "abc0123456789"] for text in texts]
        return np.float32(counts) + 1e-6 * (len(texts) % 5)


SOURCE = {"1": ("aa", "a"), "2": ("aaa", "a"), "3": ("bb", "b"), "4": ("bbb", "b")}


@pytest.fixture
def model():
    sync(model := Recognizer(encoder=Letters()), SOURCE)
    model.encoder.count = 0
    return model


def sync(model, source, /, **options):
    texts, labels = [text for text, _ in source.values()], [label for _, label in source.values()]
    report = model.sync(texts, labels, list(source), **options)
    model.check()
    return report


def changes(report):
    return report.added, report.changed, report.removed, report.kept, report.unchanged


def labels(model):
    return {example.ref: example.label for example in model.examples()}


def test_it_adds_changes_and_removes_and_encodes_only_new_texts(model):
    edited = {"1": ("aa", "a"), "2": ("aaaa", "a"), "3": ("bb", 7), "5": ("c", "c")}
    before = model.examples()
    expected = ["5"], ["2", "3"], ["4"], [], 1
    assert changes(sync(model, edited, dry_run=True)) == expected
    assert (model.examples(), model.encoder.count) == (before, 0)
    assert changes(report := sync(model, edited)) == expected
    assert (report.labels, model.encoder.count) == ({"2": "a", "3": "b", "4": "b"}, 2)
    assert [(each.id, each.label, round(each.vector[0])) for each in model.examples()] == [
        (0, "a", 2),
        (1, "a", 4),
        (2, 7, 0),
        (4, "c", 0),
    ]
    assert changes(sync(model, {})) == ([], [], ["1", "2", "3", "5"], [], 0)


def test_unchanged_texts_are_not_encoded_even_after_loading(tmp_path):
    source = {str(n): ("abc"[n % 3] * 9 + str(n), n % 3) for n in range(10_000)}
    sync(model := Recognizer(encoder=Letters(), metric="euclidean", k=3), source)
    model.save(tmp_path / "before")
    (model := Recognizer.load(tmp_path / "before")).encoder = Letters()
    assert changes(sync(model, dict(reversed(source.items())))) == ([], [], [], [], 10_000)
    model.save(tmp_path / "after")
    assert model.encoder.count == 0
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_corrections_stay_until_the_source_speaks_of_them(model):
    model.learn("ab", "b", ref="ticket")
    model.learn("abb", "b")
    model.deny("abbb", "a")
    model.relabel("1", "b")
    model.learn("bb", "a", ref="3", meta="by hand")
    before = model.examples(), model.examples(origin="denied")
    assert changes(sync(model, SOURCE)) == ([], [], [], ["1", "3"], 2)
    assert (model.examples(), model.examples(origin="denied")) == before
    sync(model, SOURCE | {"1": ("a", "a")})
    assert labels(model)["1"] == "b"
    sync(model, {"1": ("a", "c")})
    assert labels(model) == {"1": "c", "3": "a", "ticket": "b", None: "b"}


def test_meta_and_sessions_follow_without_encoding(model):
    options = {"metas": [{"by": "ada"}, None, None, None], "sessions": [None, 5, None, None]}
    assert sync(model, SOURCE, **options).changed == ["1", "2"]
    assert (model.examples()[0].meta["by"], model.examples()[1].session) == ("ada", 5)
    assert (sync(model, SOURCE, **options).unchanged, model.encoder.count) == (4, 0)


def test_a_first_sync_takes_over_what_was_learned_before(rng):
    (model := Recognizer(encoder=Letters())).learn_many(
        ["aa", "aaa", "bb"], ["a", "c", "c"], refs=[None, None, "3"]
    )
    assert changes(sync(model, SOURCE)) == (["2", "4"], ["1", "3"], [], [], 0)
    assert labels(model) == {"1": "a", None: "c", "3": "b", "2": "a", "4": "b"}

    X = rng.normal(size=(3, 4)).repeat(2, axis=0)
    (model := Recognizer()).learn_many(X[:5].astype("f4"), [0] * 5)
    assert changes(model.sync(X, [0] * 6, list("abcdef"))) == (["f"], list("abcde"), [], [], 0)
    X[0] += 1
    assert changes(model.sync(X, [0] * 6, list("abcdef"))) == ([], ["a"], [], [], 5)


def test_sources_with_names_leave_each_other_alone(model):
    assert changes(sync(model, {"9": ("c", "c")}, source="more")) == (["9"], [], [], [], 0)
    assert sync(model, SOURCE).unchanged == 4
    with pytest.raises(InputError, match="'9' is of the source 'more'"):
        sync(model, SOURCE | {"9": ("c", "c")})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"], ["a", "b"], ["1", "1"]), "rows 0 and 1 both have"),
        ((["a", "b"], ["a", "b"], ["1", None]), "row 1: ref None"),
        ((["a", "b"], ["a", "b"], ["1"]), "1 refs"),
        ((["a"], ["a"], ["1"], [3]), "row 0: meta 3 is no dict"),
        ((["a", "b"], [1, True], ["1", "2"]), "bools"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_refused_source_changes_nothing(model, arguments, message, dry_run):
    before = model.examples()
    with pytest.raises(InputError, match=message):
        model.sync(*arguments, dry_run=dry_run)
    assert model.examples() == before


@pytest.mark.parametrize("options", [{"max_points": 3}, {"drift": True}, {"half_life": 9}])
def test_a_model_that_would_let_examples_go_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        sync(Recognizer(encoder=Letters(), **options), SOURCE)


def test_an_interrupted_sync_is_applied_entirely_or_not_at_all(model):
    edited = {"1": ("aa", "c"), "2": ("aaaa", "a"), "5": ("c", "c")}
    whole = copy.deepcopy(model)
    n_lines = broken_off(lambda: whole.sync(["aa", "aaaa", "c"], ["c", "a", "c"], list(edited)))
    for line in np.linspace(1, n_lines, 25, dtype=int).tolist():
        twin = copy.deepcopy(model)
        broken_off(lambda: twin.sync(["aa", "aaaa", "c"], ["c", "a", "c"], list(edited)), line)  # noqa: B023
        twin.check()
        assert twin.examples() in (model.examples(), whole.examples())


def test_a_label_that_only_equals_the_old_one_is_no_correction():
    model, X, refs = Recognizer(), [[0, 0], [9, 9]], ["a", "b"]
    model.sync(X, [0, 1], refs)
    with pytest.raises(InputError, match="bools with ints"):
        model.sync(X, [False, True], refs)
