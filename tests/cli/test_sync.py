import json
from pathlib import Path

import numpy as np
import pytest

from openknn import Recognizer
from tests.cli.conftest import animals, column


@pytest.fixture
def encoded(monkeypatch):
    """The texts that the encoder "letters" has been given."""
    seen = []

    class Letters:
        def embed(self, texts):
            seen.extend(texts)
            return [np.array([text.count(letter) for letter in "abc"]) for text in texts]

    monkeypatch.setattr("openknn.inputs.text._load", lambda name: Letters())
    return seen


def test_a_model_follows_a_table_by_its_ids(run, model):
    command = f"sync {model} a.csv --label kind"
    (table := animals("ant bee", 5)).write_csv("a.csv")
    assert column(run(command), "change") == ["added"] * 10
    run(f"relabel {model} 0002 bee")
    table[0, "kind"], table[1, "legs"] = "cat", 5
    table[:-1].write_csv("a.csv")
    expected = "change,ref,label,was\nchanged,0000,cat,ant\nchanged,0001,bee,bee\n"
    expected += "removed,0009,,bee\nkept,0002,ant,bee\n"
    assert run(f"{command} --dry-run").stdout == run(command).stdout == expected
    assert "Added 0, changed 0 and removed 0; 1 corrected elsewhere, 8 unchanged" in run(command).stderr
    assert run(f"classes {model}").stdout == "label,points\nant,3\nbee,5\ncat,1\n"


def test_texts_without_ids_are_known_by_their_content(run, encoded):
    Path("i.yml").write_text("a: [aa, aaa, ab]\nb: [bb, bb]\n")
    assert "Would add 5" in run("sync m i.yml --set encoder=letters --dry-run").stderr
    assert (Path("m").exists(), encoded) == (False, [])
    run("learn m i.yml --set encoder=letters")
    assert "Added 0, changed 5" in run("sync m i.yml").stderr
    encoded.clear()
    Path("i.yml").write_text("b: [bb, ab, bbb]\na: [aaa, aa]\n")
    done = run("sync m i.yml")
    assert list(zip(column(done, "change"), column(done, "text"), strict=True)) == [
        ("added", "bbb"),
        ("changed", "ab"),
        ("removed", ""),
    ]
    assert not {"aa", "aaa", "ab", "bb"} & set(encoded)
    before = Path("m").read_bytes()
    run("sync m i.yml")
    assert Path("m").read_bytes() == before


def test_a_model_follows_a_folder(run):
    for name, vector in {"ada/1": [1, 2], "ada/2": [1, 3], "bo/1": [9, 9]}.items():
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        Path("p", f"{name}.json").write_text(json.dumps(vector))
    run("sync m p")
    run("sync m train.csv --label kind --features legs,speed --name zoo")
    Path("p/ada/1.json").write_text("[2, 2]")
    Path("p/bo/1.json").unlink()
    assert column(run("sync m p"), "ref") == ["p/ada/1.json", "p/bo/1.json"]
    Path("p/ada/2.json").write_text("[1, 2, 3]")
    run("sync m p", fails="p/ada/2.json gives 3")
    run("sync m -", "a,b,label\n", fails="no rows")
    assert len(Recognizer.load("m")) == 122
