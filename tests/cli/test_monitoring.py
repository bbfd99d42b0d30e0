import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from openknn import Recognizer
from openknn.cli.evaluation.scores import likely_range
from tests.cli.conftest import animals, column


@pytest.fixture
def stream(run):
    """Ants from two cameras. In the rows from 100 to 160, the second sees too many legs."""
    rows, at = animals("ant", 400, seed=3), np.arange(400)
    extra = 40 * ((at % 2 == 1) & (at >= 100) & (at < 160))
    rows.with_columns(legs=pl.col("legs") - extra, camera=at % 2).write_csv("stream.csv")


def test_alerts_take_the_place_of_verdicts(taught, stream):
    result = taught("observe m stream.csv --session camera --alerts")
    assert column(result, "alert") == ["started", "ended"]
    assert column(result, "session") == ["1", "1"]
    assert 101 < int(column(result, "id")[0]) < 112
    assert column(result, "features")[0].startswith("legs")
    assert "1 episode started" in result.stderr
    calm = taught("observe m --alerts", animals("ant", 5, seed=4).write_csv())
    assert calm.stdout.splitlines() == [result.stdout.splitlines()[0]]


def test_rows_that_are_not_known_say_why(run, model, stream):
    run(f"learn {model} train.csv --label kind")
    for command in "recognize", "observe":
        result = run(f"{command} {model} stream.csv --ignore camera --why")
        reasons = column(result, "why")
        assert list(map(bool, reasons)) == [status != "known" for status in column(result, "status")]
        assert all(reason.startswith("legs is -") for reason in reasons[101:160:2])


def test_alerts_go_on_past_a_bad_row_of_a_pipe(taught):
    rows = "body_mass,legs,speed\n" + "0,0,0\n" * 50 + "0,many,0\n" + "0,-40,0\n" * 10
    result = taught("observe m --alerts --why", rows, fails="could not be read")
    assert (column(result, "row"), column(result, "why")[0][:12]) == (["55"], "legs is -40,")


def test_learn_says_when_many_known_rows_will_be_turned_away(run, rng):
    y = np.arange(800) % 8
    rows = pl.DataFrame(rng.normal(size=(800, 8)) + 2 * np.eye(8)[y]).with_columns(label=y).write_csv()
    assert "`openknn set m false_reject=0.05`" in run("learn m", rows).stderr
    assert "turned away" not in run("learn chosen --set false_accept=0.01", rows).stderr
    assert "turned away" not in run("learn apart train.csv --label kind").stderr


def test_episodes_are_listed_named_and_dismissed(run, model, stream):
    run(f"learn {model} train.csv --label kind")
    run(f"observe {model} stream.csv --session camera")
    listing = run(f"episodes {model} --why")
    assert (column(listing, "size"), column(listing, "open")) == (["30"], ["false"])
    assert column(listing, "why")[0].startswith("legs is -")
    run(f"dismiss {model} --episode 0")
    run(f"name {model} --episode 0 mite", fails="no episode 0")
    run(f"observe {model} stream.csv --session camera")
    run(f"name {model} --episode 1 mite")
    assert "mite,30" in run(f"classes {model}").stdout


def test_groups_say_what_sets_them_apart(taught):
    taught("observe m", animals("dog", 60, seed=2).with_columns(pl.col("speed") + 12).write_csv())
    assert column(taught("groups m --why"), "why")[0].startswith("speed is 2")


def test_a_server_is_not_asked_for_alerts(run, stream):
    run("observe server:// stream.csv --alerts", fails="--events")


def test_a_timeline_shows_verdicts_and_episodes(taught, stream):
    before = Path("m").read_bytes()
    taught("plot m stream.csv --timeline --session camera -o line.svg")
    for text in "episode (1)", "legs", "threshold", "known (3":
        assert f"<!-- {text}" in Path("line.svg").read_text()
    assert Path("m").read_bytes() == before
    taught("plot m --timeline -o line.png", "body_mass,legs,speed\n1,2,3\n")
    taught("plot m stream.csv --timeline --prune -o line.png", fails="for a map")


def test_a_map_says_when_its_plane_hides_why_rows_were_rejected(taught, stream):
    taught("plot m stream.csv --axes body_mass speed -o map.svg")
    words = " ".join(part.partition(" -->")[0] for part in Path("map.svg").read_text().split("<!-- "))
    assert "This plane hides why" in words
    assert "axes with 'legs'" in words
    taught("plot m stream.csv --axes body_mass legs -o map.svg")
    assert "30 rows from" in Path("map.svg").read_text()


def test_an_evaluation_by_sittings_foresees_the_next_sitting(run, rng):
    def sittings(first, count):
        y, days = np.arange(count * 120) % 8, first + np.arange(count * 120) // 120
        X = (
            centres[y]
            + rng.normal(size=(count, 8, 10))[days - first, y]
            + 0.2 * rng.normal(size=(len(y), 10))
        )
        return pl.DataFrame(X).with_columns(label=y, day=days).sample(fraction=1, shuffle=True, seed=0)

    centres = 1.5 * rng.normal(size=(8, 10))
    sittings(0, 4).write_csv("early.csv")
    sittings(4, 8).drop("day").write_csv("later.csv")
    foreseen = json.loads(run("evaluate early.csv --session day --json").stdout)
    run("learn m early.csv --session day")
    low, high = foreseen["false_reject_range"]
    assert low <= json.loads(run("evaluate m later.csv --json").stdout)["false_reject"] <= high < low + 0.7
    assert foreseen["rates"]["false_reject"] == pytest.approx(
        Recognizer.load("m").rates.false_reject, abs=0.02
    )


def test_the_range_for_strangers_holds_the_next_few_classes(rng):
    held = []
    for chances in rng.beta(1, 9, (300, 5, 10, 1)):  # four rounds and the future, of ten classes each
        *rounds, later = (rng.random((5, 10, 50)) < chances).reshape(5, -1)
        low, high = likely_range(rounds, (0.1, 0.1), of_strangers=True)
        held.append(low <= later.mean() <= high)
    assert 0.8 < np.mean(held) < 0.95


def test_normal_rows_alone_can_be_evaluated(run):
    rows = animals("ant", 200).write_csv()
    figures = json.loads(run("evaluate --label kind --json", rows).stdout)
    assert (figures["known_rows"], figures["false_accept"]) == (200, None)
    assert figures["false_reject"] <= figures["false_reject_range"][1] < 0.5
    assert "Beside other rules" not in run("evaluate --label kind -o report.html", rows).stdout
