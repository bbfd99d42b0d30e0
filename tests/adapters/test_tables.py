"""Categories and blank cells, in Python, river and scikit-learn."""

import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from openknn import Recognizer, river, sklearn
from openknn.errors import InputError
from openknn.inputs.cells import MOST_CATEGORIES
from openknn.inputs.gaps import filled
from openknn.metric import Weighted
from tests.tables import KINDS, WEB, traffic

FRAME, LABELS = traffic()
FORMS = [
    lambda frame: frame,
    pl.from_pandas,
    lambda frame: frame.to_dict("records"),
    lambda frame: frame.to_dict("list"),
]


@pytest.fixture
def model():
    model = Recognizer(false_reject=0.02)
    model.learn_many(FRAME, LABELS)
    return model


def saved(model, tmp_path):
    model.save(tmp_path / "m")
    return (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_one_model(model, form):
    twin, (asked, _) = Recognizer(false_reject=0.02), traffic(5, seed=1, blank=0.1)
    twin.learn_many(form(FRAME), LABELS)
    assert (twin.columns, twin.categories) == (list(FRAME), {"protocol": ["icmp", "tcp", "udp"]})
    assert list(twin.recognize_many(form(asked))) == list(model.recognize_many(asked))
    assert [twin.recognize(row) for row in asked.to_dict("records")] == list(model.recognize_many(asked))


def test_a_category_alone_can_tell_classes_apart():
    model = Recognizer()
    for step in range(40):
        model.learn({"size": 1 + step % 7 / 10, "colour": ["red", "green"][step % 2]}, step % 2)
    assert [model.recognize({"Size": 1.3, "Colour": colour}).label for colour in ("red", " green")] == [0, 1]


def test_a_category_never_seen_is_strange_until_it_is_taught(model):
    row = WEB | {"protocol": "sctp"}
    assert model.recognize(WEB).label == "web"
    for judge in model.recognize, model.observe, lambda row: model.recognize_many([row])[0]:
        verdict = judge(row)
        assert (verdict.label, verdict.unseen, verdict.missing) == (None, ["protocol"], [])
        assert verdict.novelty > model.novelty_threshold
        assert verdict.p_value < 0.02
    model.relabel(model.observe(row).id, "web")
    assert model.recognize(row).unseen == []
    assert model.examples()[-1].row == row


def test_a_claim_and_several_looks_are_judged_by_their_flaws_too(model):
    odd = WEB | {"protocol": "sctp"}
    assert model.recognize(odd, among="web").unseen == ["protocol"]
    assert model.recognize_as_one([WEB, odd, WEB]).unseen == []
    assert model.recognize_as_one([odd, WEB, odd]).label is None


def test_a_new_category_is_not_strange_where_known_rows_keep_bringing_them(rng):
    model, towns = (
        Recognizer(),
        [f"town{row if row % 4 else 0}" if row % 2 else "capital" for row in range(100)],
    )
    model.learn_many({"metres": rng.normal(0, 1e3, 100), "town": towns}, ["a"] * 100)
    verdict = model.recognize({"metres": 0, "town": "elsewhere"})
    assert verdict.unseen == ["town"]
    assert verdict.flaws.chance == 1


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, "", "N/A"])
@pytest.mark.parametrize("column", list(WEB))
def test_a_blank_neither_makes_a_row_novel_nor_hides_that_it_is(model, column, blank):
    verdict = model.recognize(WEB | {column: blank})
    assert (verdict.label, verdict.missing, verdict.as_dict()["missing"]) == ("web", [column], [column])
    assert verdict == model.recognize({key: cell for key, cell in WEB.items() if key != column})
    assert model.recognize(WEB | {"bytes": 9e3, "hops": 900, column: blank}).label is None


def test_a_rare_class_is_found_without_the_column_that_sets_it_far_apart(rng):
    X, y = rng.normal(size=(3_000, 2)), np.zeros(3_000, int)
    X[1:6], y[1:6] = X[1:6] / 2 + [1e3, 12], 1
    model = Recognizer(metric="euclidean", false_reject=0.05)
    model.learn_many({"far": X[:, 0], "near": X[:, 1]}, y)
    assert model.recognize({"far": None, "near": 12}).label == 1


def test_a_row_with_too_little_left_is_not_known(model):
    verdicts = model.observe_many([WEB, {"bytes": 500.0}, dict.fromkeys(WEB)])
    assert verdicts.status.tolist() == ["known", "ood", "ood"]
    assert verdicts[1:].missing == [list(WEB)[1:], list(WEB)]
    with pytest.raises(InputError, match="row 1 is blank in every column"):
        model.learn_many([WEB, dict.fromkeys(WEB)], ["web"] * 2)


def test_a_row_with_too_little_left_has_the_p_value_of_a_rejected_one(model):
    assert 0 < model.recognize(dict.fromkeys(WEB)).p_value < 0.05
    assert str(model.explain(dict.fromkeys(WEB))).endswith("no value stands out")


def test_rows_are_learned_with_the_values_of_their_own_class():
    model, (frame, labels) = Recognizer(), traffic(blank=0.15)
    model.learn_many(frame, labels)
    model.enroll("bulk", [WEB | {"bytes": 7e4}, WEB | {"bytes": None}])
    model.learn(WEB | {"bytes": None}, "bulk")
    assert {example.row["bytes"] for example in model.examples("bulk")} == {7e4}
    for label, (_, protocol) in KINDS.items():
        assert {example.row["protocol"] for example in model.examples(label)} == {protocol}


def test_filling_agrees_with_a_naive_twin(rng):
    donors, rows = rng.normal(size=(40, 5)) * [1, 10, 100, 1, 1], rng.normal(size=(30, 5))
    rows[:, 1:][rng.random((30, 4)) < 0.3] = np.nan
    nearest = np.nansum(((rows[:, None] - donors) / donors.std(axis=0)) ** 2, axis=2).argmin(axis=1)
    assert np.array_equal(filled(rows, donors, np.arange(5)), np.where(np.isnan(rows), donors[nearest], rows))


def test_a_column_that_starts_blank_is_taken_up_when_values_come():
    model = Recognizer()
    for step in range(12):
        late = {"volts": 230 + step % 3, "mode": "auto"} if step > 5 else {"volts": None, "mode": None}
        model.learn({"amps": 5 + step / 10} | late, "normal")
        model = copy.deepcopy(model)
    assert model.categories == {"mode": ["auto"]}
    assert min(example.row["volts"] for example in model.examples()) == 230


def test_free_text_ids_and_dates_are_left_out_with_a_notice(model, caplog):
    rows, twin = range(len(FRAME)), Recognizer(false_reject=0.02)
    spare = {
        "uuid": [f"f{row:x}z" for row in rows],
        "note": [f"a note that was written on row {row}" for row in rows],
        "day": "2026-05-01",
        "at": datetime.datetime(2026, 5, 1),
    }
    twin.learn_many(FRAME.assign(**spare), LABELS)
    assert all(name in caplog.text for name in spare)
    assert twin.recognize(WEB) == model.recognize(WEB)


def test_a_category_counts_wherever_in_a_large_model_its_examples_lie():
    rng, model = np.random.default_rng(0), Recognizer()
    frame = pd.DataFrame(rng.integers(0, 9, (9_000, 120)), columns=[f"c{n}" for n in range(120)])
    frame["kind"] = ["late" if row in (3_000, 8_999) else "usual" for row in range(len(frame))]
    ids, row = model.learn_many(frame, ["a"] * len(frame)), frame.iloc[-1].to_dict()
    model.remove(ids[3_000])
    assert model.categories == {"kind": ["late", "usual"]}
    assert model.recognize(row | {"kind": "other"}).p_value <= 2 / len(model)
    model.deny(row, "a", ref="denial")
    model.remove(ids[-1])
    assert model.categories == {"kind": ["late", "usual"]}
    model.remove("denial")
    assert model.categories == {"kind": ["usual"]}
    assert model.recognize(row).unseen == ["kind"]


def test_the_width_is_bounded_whatever_a_column_brings():
    model = Recognizer()
    for step in range(60):
        model.learn({"size": step % 5, "user": f"u{step}"}, "a")
    assert model.width < 40
    model = Recognizer()
    model.learn_many({"city": [f"c{row % 400}" for row in range(1_200)]}, ["a"] * 1_200)
    assert len(model.categories["city"]) == MOST_CATEGORIES


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (WEB | {"bytes": "many"}, "column 'bytes' is 'many'"),
        (WEB | {"bytes": np.inf}, "column 'bytes' is inf"),
        (WEB | {"hops": 10**400}, "column 'hops' is an integer"),
        (WEB | {"protocol": ["tcp"]}, "one value a cell"),
        ({"bites": 1, "seconds": 1, "hops": 1, "protocol": "tcp"}, "needs the column 'bytes'.* has 'bites'"),
        ({"colour": "red"}, "needs the columns"),
        (WEB | {"port": 80}, "no place for the columns"),
        (np.full(7, np.nan), "column 0 is nan"),
    ],
)
def test_a_bad_row_is_refused_by_name(model, row, message):
    for learn in lambda: model.learn(row, "web"), lambda: model.learn_many([row], ["web"]):
        with pytest.raises(InputError, match=message):
            learn()


def test_a_first_row_needs_a_value():
    for row in {}, {"mass": None}:
        with pytest.raises(InputError, match="neither numbers nor categories"):
            Recognizer().learn(row, "a")


def test_numbers_written_as_text_do_not_pass_for_categories():
    with pytest.raises(InputError, match="'mass' holds numbers as text"):
        Recognizer().learn({"mass": "1.5", "age": 3}, "a")


def test_a_call_that_fails_or_only_reports_keeps_no_category(model, tmp_path):
    before, row = saved(model, tmp_path), WEB | {"protocol": "sctp"}
    with pytest.raises(InputError):
        model.learn_many([row], ["web"], weights=[-1])
    with pytest.raises(InputError):
        model.observe(row, ref=3)
    model.recognize(row)
    assert model.sync([row], ["web"], ["r"], dry_run=True).added == ["r"]
    assert saved(model, tmp_path) == before


def test_a_sync_changes_no_row_for_a_new_category_or_a_blank():
    (frame, labels), model = traffic(5, blank=0.1), Recognizer()
    rows, refs = frame.to_dict("records"), [f"r{row}" for row in range(16)]
    model.sync(rows, labels, refs[:15])
    report = model.sync([*rows, WEB | {"protocol": "sctp"}], [*labels, "web"], refs)
    assert (report.added, report.changed) == (["r15"], [])


@pytest.mark.parametrize("erase", [lambda model: model.forget("spy"), lambda model: model.remove(["a", "b"])])
def test_a_category_goes_with_its_last_row(model, tmp_path, erase):
    model.enroll("spy", [WEB | {"protocol": "secret"}] * 2, refs=["a", "b"])
    model.learn(WEB | {"protocol": None}, "web")
    assert b"secret" in saved(model, tmp_path)
    erase(model)
    assert b"secret" not in saved(model, tmp_path)
    assert model.recognize(WEB | {"protocol": "secret"}).unseen == ["protocol"]


def test_files_pickles_and_pruning_keep_the_categories(model, tmp_path):
    asked = [*traffic(3, seed=1, blank=0.1)[0].to_dict("records"), WEB | {"protocol": "sctp"}]
    model.observe_many(asked)
    model.prune(0.3)
    model.learn(WEB | {"protocol": "gre"}, "web")
    saved(model, tmp_path)
    for twin in Recognizer.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        twin.check()
        assert list(twin.recognize_many(asked)) == list(model.recognize_many(asked))
    assert {example.row["protocol"] for example in model.examples("dns")} == {"udp"}


def test_a_metric_object_fixes_the_width_and_a_new_category_is_still_strange(model):
    model.set_metric(Weighted([0.01, 1, 1, 1, 1, 1, 1]))
    assert model.observe(WEB | {"protocol": "sctp"}).label is None
    assert (model.width, model.recognize(WEB | {"hops": None}).label) == (7, "web")


@pytest.mark.parametrize("columns", [list(WEB), ["bytes", "seconds", "hops"]])
def test_river_takes_the_same_rows(columns):
    (frame, labels), classifier, detector = (
        traffic(blank=0.05),
        river.OpenSetClassifier(),
        river.NoveltyDetector(),
    )
    regressor, web = river.KernelRegressor(), {key: WEB[key] for key in columns}
    for row, label in zip(frame[columns].to_dict("records"), labels, strict=True):
        classifier.predict_one(row), detector.score_one(row)
        classifier.learn_one(row, label), detector.learn_one(row)
        regressor.learn_one({key: row[key] for key in ("bytes", "seconds", "hops")}, KINDS[label][0][0])
    verdict = classifier.recognize_one(web | {"bytes": None})
    assert (verdict.label, verdict.missing) == ("web", ["bytes"])
    assert (
        detector.score_one(web | {"bytes": None})
        < 0.9
        < detector.score_one(web | {"bytes": None, "hops": 900})
    )
    assert regressor.predict_one({"bytes": None, "seconds": 2, "hops": 10}) == pytest.approx(500, rel=0.1)
    together = river.OpenSetClassifier(abstain=False)
    together.learn_many(frame[columns], pd.Series(labels))
    assert (together.predict_many(frame[columns]) == labels).mean() > 0.95


def test_in_river_a_first_dict_with_a_blank_still_lets_keys_join():
    classifier = river.OpenSetClassifier()
    for step in range(60):
        row = {
            "amps": 5 + step % 7 / 10,
            "hertz": 50 + step % 5,
            "volts": 230 + step % 3 if step > 2 else None,
        }
        classifier.learn_one(row | ({"watts": 1e3} if step > 50 else {}), "normal")
    assert np.ptp([example.vector for example in classifier.recognizer.examples()], axis=0).max() < 5
    assert classifier.recognize_one(row | {"volts": None}).missing == ["volts"]
    assert classifier.predict_one(row | {"volts": 190}) is None


@pytest.mark.parametrize("form", FORMS[:2])
def test_scikit_learn_takes_the_same_frames(form):
    (frame, labels), asked = (
        traffic(blank=0.05),
        pd.DataFrame([WEB | {"hops": None}, WEB | {"protocol": "sctp"}]),
    )
    classifier = sklearn.OpenSetClassifier(unknown_label="?").fit(form(frame), labels)
    assert classifier.predict(form(asked)).tolist() == ["web", "?"]
    assert classifier.recognize(form(asked)).missing == [["hops"], []]
    assert sklearn.NoveltyDetector().fit(form(frame)).predict(form(asked)).tolist() == [1, -1]
    with pytest.raises(ValueError, match="feature names"):
        classifier.predict(form(asked.drop(columns="hops")))
