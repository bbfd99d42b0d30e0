"""Refs, meta and sessions on the command line, and the commands that list and edit single examples."""

import csv
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from openknn import Recognizer
from openknn.cli import listing
from openknn.inputs.columns import Named
from tests.cli.conftest import FEATURES, animals, column

AWKWARD = [
    "7",
    "true",
    "007",
    "=1+1",
    "'=1",
    "'tis",
    " pad ",
    'a,"b"\nc',
    "e\u0301",
    "-3",
    "Total",
    "# x",
    "NA",
    "1,5",
]


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def held(model):
    fields = ("label", "ref", "meta", "session", "weight")
    return [
        repr([*(getattr(each, name) for name in fields), each.vector.tolist()]) for each in model.examples()
    ]


def test_records_go_in_and_come_back(run, model, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE_ROWS", 7)
    animals("ant bee cat", 8).with_columns(day=pl.int_range(24) // 12, cam=pl.lit("1.5")).write_csv("a.csv")
    learn = f"learn {model} a.csv --label kind --id id --session day --meta cam"
    assert "24 points of 3 features" in run(learn).stderr
    assert "24 rows took the place" in run(learn).stderr
    assert column(run(f"examples {model}"), "ref") == [f"{row:04}" for row in range(24)]
    assert objects(run(f"examples {model} bee --session 1 --format jsonl"))[0] == {
        **{"id": 13, "label": "bee", "ref": "0013", "session": 1},
        **{"weight": 1, "origin": "taught", "meta": {"cam": 1.5}},
    }
    assert column(run(f"recognize {model} a.csv --nearest"), "nearest_ref")[:2] == ["0000", "0001"]

    elks = animals("elk", 30).with_columns(id="e" + pl.col("id")).write_csv()
    run(f"observe {model} --id id --in-session night", elks)
    group = objects(run(f"groups {model} --format jsonl"))[0]
    assert group["exemplar_refs"] == [f"e{id - 24:04}" for id in group["exemplars"]]
    run(f"relabel {model} e0003 {24 + 4} elk")
    run(f"remove {model} 0000 nothing", fails="no point has the ref 'nothing'")
    assert "25 points" in run(f"remove {model} 0000").stderr
    assert "28 observations went too: 'e0000'" in run(f"forget {model} --session night").stderr
    assert "with 4 points" in run(f"forget {model} cat --session 0").stderr
    assert "4 points of 3 features in 1 class" in run(f"forget {model} ant bee").stderr
    run(f"forget {model}", fails="say what to forget")

    run(f"set {model} false_accept=0.01 k=3")
    assert "are now false_accept=0.01." in run(f"set {model} k=none").stderr
    run(f"set {model} kk=3", fails="kk")


def test_a_wrong_merge_is_split_again(run, model):
    run(f"learn {model} train.csv --label kind")
    before = run(f"examples {model}").stdout
    run(f"rename {model} ant bee")
    run(
        f"relabel {model} --from -", before + "999,ant,,,1,taught,\n", fails="line 122, column 'id': no point"
    )
    assert "Relabelled 30 points" in run(f"relabel {model} --from -", before).stderr
    assert run(f"examples {model}").stdout == before


def test_suspects_can_be_followed(taught):
    taught("learn m --id id", "id,body_mass,legs,speed,label\n=odd,0,0,0,bee\n")
    found = taught("suspects m")
    assert (column(found, "ref"), column(found, "likely")) == (["'=odd"], ["ant"])
    taught("relabel m --from - --label likely", found.stdout)
    assert Recognizer.load("m").classes["ant"] == 31


def test_a_number_is_never_taken_for_the_wrong_point(run):
    run("learn m --id id", "id,a,label\n1,1,x\n2,2,x\n70,3,x\n80,4,x\n")
    run("remove m 1", fails="--by ref or --by id")
    run("relabel m --from -", "id,label\n1,y\n", fails="--by id or --by ref")
    run("relabel m --from - --by ref", "id,label\n1,y\n")
    run("remove m 70")
    run("remove m 1 --by id")
    assert [(each.ref, each.label) for each in Recognizer.load("m").examples()] == [("1", "y"), ("80", "x")]


def test_only_ids_that_were_asked_for_become_refs(run):
    rows = "user_id,take,a,label\n7,one,1,x\n7,two,2,x\n"
    run("learn m --id user_id", rows, fails="line 3: an earlier row has the ref '7' too")
    run("learn m", rows)
    run("learn m --id user_id,take", rows)
    assert column(run("examples m"), "ref") == ["", "", "7/one", "7/two"]
    assert "share a ref" in run("observe m --id user_id", rows).stderr
    assert "judged but not held" in run("observe m --id user_id,take", rows).stderr
    assert "ref" not in run("observe m --id take", rows).stderr


def test_a_folder_gives_refs_so_that_enrolling_again_changes_nothing(run):
    Path("p/ada").mkdir(parents=True)
    np.save("p/ada/1.npy", [1.0, 2.0])
    np.save("p/ada/more.npy", [[1.0, 3.0], [1.0, 3.0]])
    run("enroll m p")
    before = run("examples m").stdout
    run(f"learn m {Path('p').absolute()}")
    assert run("examples m").stdout == before
    assert [ref.partition("#")[0] for ref in column(run("examples m"), "ref")] == [
        "p/ada/1.npy",
        *["p/ada/more.npy"] * 2,
    ]


def test_enroll_takes_several_sessions(run):
    run("enroll m ada --session day", "day,a,b\nmon,1,2\ntue,2,2\nmon,1,3\n")
    assert sorted(column(run("examples m"), "session")) == ["mon", "mon", "tue"]


@pytest.mark.parametrize("names", [None, ["weight", "label", "id"], ["0", "1", "=text"]])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_an_export_is_learned_back_whole(run, rng, suffix, names, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE_ROWS", 5)
    labels = [*AWKWARD, *([True, False] if names else [7, -3])]
    X = (rng.normal(size=(16, 3)) * [1e-9, 1, 1e9]).astype("f8" if names else "f4")
    metas = [None] * 9 + [-1, "=x", {"0": 1}, {"a": [1, None, {"b": "\r"}]}, [], 0.1, {"a": "x"}]
    (model := Recognizer()).learn_many(
        Named(names, X) if names else X,
        labels,
        rng.random(16) + 0.5,
        [None, None, *AWKWARD],
        metas,
        [7, None, *AWKWARD],
    )
    model.save("m")
    run(f"export m out.{suffix}")
    run(f"learn n out.{suffix}")
    assert (held(Recognizer.load("n")), Recognizer.load("n").columns) == (held(model), names)
    assert "Relabelled 0 points" in run(f"relabel n --from out.{suffix}").stderr
    if suffix == "csv":
        cells = [cell for row in csv.reader(Path("out.csv").open(encoding="utf-8")) for cell in row]  # noqa: SIM115
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "@"))]


def test_an_export_can_be_piped_to_any_model(taught, model):
    exported = taught("export m").stdout
    taught(f"learn {model}", exported)
    assert taught(f"export {model}").stdout == exported
    assert column(taught("recognize m", exported), "label")[:2] == ["ant", "bee"]
    assert json.loads(taught(f"info {model} --json").stdout)["columns"] == FEATURES
    taught(f"learn {model}", exported.replace(",text,", ",integer,", 1), fails="line 2, column 'label'")


def test_an_empty_model_exports_a_header(run):
    Recognizer().save("m")
    assert run("export m").stdout.startswith("id,label,ref,")
    run("export m out.parquet")
    assert pl.read_parquet("out.parquet").is_empty()
