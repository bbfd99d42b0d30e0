import click
import polars as pl
import pytest

from openknn import Recognizer
from tests.cli.conftest import animals, column


def prepare(run, model):
    """A group of elks, and an ant that is called a bee."""
    run(f"learn {model} train.csv --label kind")
    run(f"learn {model} --id id", "id,body_mass,legs,speed,label\nodd\x1b[2J,0,0,0,bee\n")
    elks = animals("elk", 30).with_columns(id="elk" + pl.col("id"), note=pl.lit("seen"))
    run(f"observe {model} --id id --meta note", elks.write_csv())


def sizes(run, model):
    listed = run(f"classes {model}")
    return dict(zip(column(listed, "label"), map(int, column(listed, "points")), strict=True))


def test_the_answers_are_applied(run, model):
    prepare(run, model)
    dialogue = run(f"review {model}", "/what\nCat\nn\nelk\n/y\n").stderr
    assert '| {"note": "seen"} | body_mass=' in dialogue
    assert "odd\\x1b[2J" in dialogue
    assert "Make a new class 'Cat', beside 'cat'?" in dialogue
    assert dialogue.endswith("Applied 2 answers.\n")
    assert sizes(run, model) == {"ant": 31, "bee": 30, "cat": 30, "dog": 30, "elk": 30}


@pytest.mark.parametrize(
    ("typed", "points", "groups"),
    [("\n\n", 121, 1), ("/drop\n/drop\n", 120, 0), ("elk\n", 151, 0), ("/quit\n/d\n", 121, 1)],
)
def test_questions_can_be_skipped_dropped_or_left(run, typed, points, groups):
    prepare(run, "m")
    run("review m", typed)
    assert (len(model := Recognizer.load("m")), len(model.groups())) == (points, groups)


def test_observations_are_asked_about_with_the_best_class_for_a_suggestion(run, model):
    run(f"learn {model} train.csv --label kind")
    run(f"observe {model} --id id", "id,body_mass,legs,speed\nfar,15,0,0\nnear,0,13,0\n")
    assert "(2/2) Worth a label" in run(f"review {model}", "/y\n/y\n").stderr
    listed = run(f"examples {model}")
    assert list(zip(column(listed, "ref"), column(listed, "label"), strict=True))[120:] == [
        ("far", "bee"),
        ("near", "cat"),
    ]


def test_an_answer_that_comes_too_late_is_passed_over(run, monkeypatch):
    prepare(run, "m")

    def answer_slowly(prompt, **_):
        if (model := Recognizer.load("m")).groups():
            model.dismiss(model.groups()[0].id)
            model.save("m")
        return "ant"

    monkeypatch.setattr(click, "prompt", answer_slowly)
    assert "Passed over the answer for group" in run("review m").stderr
    assert sizes(run, "m")["ant"] == 31
    assert "nothing to review" in run("review m").stderr
