import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from openknn import Recognizer
from openknn.cli import rows
from openknn.cli.tables import text
from tests.cli.conftest import FEATURES, animals, column


def test_the_whole_job(run, model):
    assert (
        "120 points of 3 features in 4 classes"
        in run(f"learn {model} train.csv --label Kind --set k=8").stderr
    )
    verdicts = run(f"recognize {model} new.csv")
    assert column(verdicts, "label") == ["ant", "bee", ""] * 4
    assert column(verdicts, "id")[:2] == ["0000", "0001"]

    run(f"enroll {model} elk", animals("elk", 5).write_csv())
    assert set(column(run(f"recognize {model} new.csv"), "candidate")[2::3]) == {"elk"}
    run(f"forget {model} elk")
    run(f"forget {model} elk", fails="no class 'elk'")
    run(f"rename {model} dog 7")
    assert run(f"classes {model}").stdout == "label,points\nant,30\nbee,30\ncat,30\n7,30\n"

    run(f"metric {model} Manhattan")
    assert "Would keep 60 of 120" in run(f"prune {model} --keep 50% --dry-run").stderr
    assert "Kept 40 of 120" in run(f"prune {model} --keep 40").stderr
    facts = json.loads(run(f"info {model} --json").stdout)
    assert (facts["points"], facts["columns"], facts["options"]) == (
        40,
        FEATURES,
        {"k": 8, "metric": "manhattan"},
    )
    assert "k=8 metric=manhattan" in run(f"info {model}").stdout
    assert json.loads(run(f"evaluate {model} new.csv --label kind --json").stdout)["false_accept"] == 0


def test_only_the_listed_classes_are_known(run, model):
    run(f"learn {model} train.csv --label kind")
    run(f"rename {model} bee 7")
    assert column(run(f"recognize {model} new.csv --among 7 --among cat"), "label") == ["", "7", ""] * 4
    run(f"recognize {model} new.csv --among elk", fails="no class 'elk'")


def test_a_group_becomes_a_class(run, model):
    run(f"learn {model} train.csv --label kind")
    assert run(f"groups {model}").stdout.count("\n") == 1
    seen = run(f"observe {model}", animals("dog", 30, seed=2).with_columns(pl.col("speed") - 18).write_csv())
    groups = [json.loads(line) for line in run(f"groups {model} --format jsonl").stdout.splitlines()]
    assert set(map(str, groups[0]["exemplars"])) <= set(column(seen, "observation"))
    run(f"name {model} {groups[0]['group']} mole")
    assert column(run(f"recognize {model}", "0,0,-9\n"), "label") == ["mole"]
    run(f"name {model} 999 vole", fails="999")


def test_verdicts_equal_those_in_python(taught):
    train, new = pl.read_csv("train.csv"), pl.read_csv("new.csv")
    (model := Recognizer()).learn_many(train[FEATURES].to_numpy(), train["kind"].to_list())
    expected = model.recognize_many(new[FEATURES].to_numpy())
    taught("recognize m new.csv -o out.jsonl")
    written = pl.read_ndjson("out.jsonl")
    assert written["status"].to_list() == expected.status.tolist()
    np.testing.assert_allclose(written["novelty"], expected.novelty, atol=1e-6)


def test_columns_are_matched_by_name_or_else_by_position(taught):
    new, expected = pl.read_csv("new.csv"), column(taught("recognize m new.csv"), "novelty")
    shuffled = new.select(SPEED="speed", age=3, legs="legs", **{"Body Mass": "body_mass"})
    shuffled.write_csv("a.csv", separator=";", decimal_comma=True)
    shuffled.write_parquet("a.parquet")
    shuffled.write_ndjson("a.jsonl")
    new[FEATURES].write_csv("bare.csv", include_header=False)
    np.save("a.npy", new[FEATURES].to_numpy())
    np.savez("a.npz", X=new[FEATURES].to_numpy(), y=np.arange(12))
    for name in "a.csv", "a.parquet", "a.jsonl", "bare.csv", "a.npy", "a.npz":
        assert column(taught(f"recognize m {name}"), "novelty") == expected
        assert column(taught("recognize m", Path(name).read_bytes()), "novelty") == expected
    assert taught("recognize m", new[:0].write_csv()).stdout.startswith("id,status,")
    taught("recognize m", new.drop("legs").write_csv(), fails="no column 'legs'")
    taught("recognize m", "1,2\n3,4\n", fails="takes 3 values a row")


@pytest.mark.parametrize(
    ("content", "options", "columns"),
    [
        (",a,b,note,user_id,label\n0,1,2,hi,7,x\n", "", ["a", "b"]),
        ("a,day,Date,label\n1,31.01.2024,45322,x\n", "", ["a"]),
        ("*,^a$,label\n1,2,x\n", "", ["* ", "^a$ "]),
        ("a,b,c,label\n1,2,3,x\n", "--ignore B --id c", ["a"]),
        ("px1,px2,c,label\n1,2,3,x\n", "--features PX*", ["px1", "px2"]),
        ("a,b,c\n1,2,3\n", "--features 2,a --label -1", ["b", "a"]),
        ('{"time": 5, "v": [1, 2], "label": "x"}\n', "", None),
        ('{"time": 5, "v": [1, 2], "label": "x"}\n', "--features v,time", ["v[0]", "v[1]", "time"]),
    ],
)
def test_the_choice_of_features(run, content, options, columns):
    run(f"learn m {options}", content)
    assert Recognizer.load("m").columns == columns
    assert column(run("recognize m", content), "status") == ["known"]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("a,label\n1,7\n2,007\n3, b \n4,'=c\n", [7, "007", "b", "=c"]),
        ("a,label\n1,1.0\n2,2.000e+00\n", [1, 2]),
        ("a,label\n1,1.0\n2,1.5\n", ["1.0", "1.5"]),
        ("a,label\n1,é\n2,e\u0301\n", ["é"]),
        ('{"a": 1, "label": "7"}\n', ["7"]),
        ('{"a": 1, "label": 7}\n', [7]),
        ('{"a": 1, "label": true}\n', [True]),
    ],
)
def test_labels_keep_their_meaning(run, content, labels):
    run("learn m", content)
    assert list(map(repr, Recognizer.load("m").classes)) == list(map(repr, labels))
    run(f"forget m {labels[0]}")


@pytest.mark.parametrize("header", ["a,a,label", "a,label,label"])
def test_a_name_that_is_used_twice_is_refused(run, header):
    run("learn m", f"{header}\n1,2,x\n", fails="2 columns could be")


def test_labels_that_look_alike_are_pointed_out(taught):
    assert (
        "'ant', 'Ant' look alike"
        in taught("learn m --label kind", "body_mass,legs,speed,kind\n0,0,0,Ant\n").stderr
    )


def test_arrays_bring_their_labels_beside_or_apart(run):
    X, y = np.eye(4), np.array([3, 3, 5, 5])
    np.savez("sets.npz", X_train=X, y_train=y, X_test=X[:2])
    np.save("X.npy", X)
    np.save("y.npy", y)
    run("learn m sets.npz --label y_train")
    run("learn m X.npy --labels y.npy")
    assert Recognizer.load("m").classes == {3: 4, 5: 4}
    run("learn m X.npy X.npy --labels y.npy", fails="more rows than")
    run("recognize m sets.npz", fails="choose with --features")


@pytest.mark.parametrize(
    ("content", "labels"), [("target\na\nb\n", ["a", "b"]), ("digit\n3\n5\n", [3, 5]), ("a\nb\n", ["a", "b"])]
)
def test_labels_kept_apart_may_have_a_header(run, content, labels):
    np.save("X.npy", np.eye(2))
    run("learn m X.npy --labels -", content)
    assert list(Recognizer.load("m").classes) == labels


@pytest.mark.parametrize("command", ["enroll m 7", "observe m --set auto_enroll=true"])
def test_a_column_of_labels_is_no_feature_of_unlabelled_rows(run, command):
    run(command, "a,b,Target\n1,2,7\n2,3,7\n")
    assert Recognizer.load("m").columns == ["a", "b"]


def test_learning_names_a_column_that_it_leaves_out_and_a_label_that_may_be_none(taught):
    notices = taught("learn m --label kind", "id,body_mass,legs,speed,wings,kind\n1,0,0,0,2,NA\n").stderr
    assert "Not using 'wings' of" in notices
    assert "Taking 'NA' for a class" in notices


def test_a_late_fault_changes_no_file(taught, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    monkeypatch.setattr(rows, "_LESSON_ROWS", 20)
    before, content = Path("m").read_bytes(), Path("train.csv").read_text() + "1,oops,3,9,ant\n"
    Path("late.csv").write_text(content)
    for command in "learn m --label kind", "observe m late.csv -o out.csv", "learn other --label kind":
        taught(command, content, fails="line 122, column 'legs': 'oops'")
    assert Path("m").read_bytes() == before
    assert not Path("other").exists()
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn train.csv new.csv --label kind", "train.csv is not a model"),
        ("recognize m m", "m is a model"),
        ("recognize absent new.csv", "there is no model absent"),
        ("forget absent ant", "there is no model absent"),
        ("learn no/folder train.csv", "there is no folder no"),
        ("learn n train.csv", "say with --label"),
        ("learn n train.csv --label kind --set kk=3", "no option 'kk'"),
        ("learn m train.csv --label kind --set k=3", "has other options"),
        ("recognize m new.csv -o m", "would replace"),
        ("recognize m new.csv -o out.parquet", "cannot write .parquet"),
        ("recognize m new.csv --encoding klingon", "unknown"),
        ("enroll m new.csv", "give the label first"),
        ("forget m -1", "needs -- before it"),
        ("prune m --keep lots", "neither a count"),
        ("metric m taxicab", "taxicab"),
        ("plot m -o map.doc", "end the name in .png"),
    ],
)
def test_a_mistake_gets_one_clear_line(taught, command, message):
    taught(command, fails=message)


def test_an_unforeseen_error_is_one_inert_line(taught, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("odd\x1b[2J\nand long")

    monkeypatch.setattr(Recognizer, "recognize_many", fail)
    assert taught("recognize m new.csv", fails="RuntimeError: odd\\x1b[2J").stderr.count("\n") == 1


def test_a_metric_is_learned_from_a_file(taught):
    taught("metric m nca train.csv --label kind --dimensions 2")
    assert Recognizer.load("m").options["metric"].transform(np.eye(3)).shape == (3, 2)


def test_a_model_with_an_encoder_takes_columns_and_lines_of_text(run, monkeypatch):
    class Letters:
        def embed(self, texts):
            return [np.array([line.count(letter) for letter in "ab,"]) for line in texts]

    monkeypatch.setattr("openknn.inputs.text._load", lambda name: Letters())
    run("learn m --set encoder=letters", "id,Text,label\n1,aaa,first\n2,aaaa,first\n")
    run("enroll m second", "bbb, b\n\nbbbb, b\n")
    assert Recognizer.load("m").classes == {"first": 2, "second": 2}
    assert column(run("recognize m", "aaa\nbbb, b\n"), "label") == ["first", "second"]
    assert column(run("recognize m --features q", "q,other\naaa,bbb\n"), "label") == ["first"]
