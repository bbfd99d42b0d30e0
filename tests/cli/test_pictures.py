import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from openknn import Recognizer
from openknn.cli.evaluation import peers, scores, trials
from openknn.cli.pictures import chart
from openknn.recognition.calibration.thresholds import Rates
from tests.cli.conftest import animals


@pytest.fixture(autouse=True)
def coarse_grid(monkeypatch):
    monkeypatch.setattr(chart, "_GRID", (80, 60))


def test_scores_of_a_worked_example():
    trial = trials.Trial(
        truth=np.array([0, 0, 1, 1, 2, 2]),
        is_stranger=np.array([0, 0, 0, 0, 1, 1], bool),
        is_accepted=np.array([1, 1, 1, 0, 1, 0], bool),
        answers={"openknn": (np.array([0, 1, 1, 1, 0, 0]), np.array([1, 2, 4, 7, 3, 6]))},
    )
    result = scores.evaluated([trial], [trial], list("abc"), "", Rates())
    assert (result.named_right, result.misnamed, result.false_reject, result.false_accept) == (
        0.5,
        0.25,
        0.25,
        0.5,
    )
    (score,) = result.scores
    assert (score.accuracy, score.open_set_error, score.named_right) == (0.75, 0.625, 0.5)
    assert (score.curve[0], score.curve[-1]) == (0.25, 0.75)
    assert result.confused == [scores.Confusion("a", "b", 1, 0.5)]
    assert result.mistaken == [scores.Confusion("c", "a", 1, 0.5)]


def test_peers_follow_their_textbook_forms(rng):
    y, queries = np.arange(90) % 3, rng.normal(size=(40, 4))
    X = rng.normal(size=(90, 4)) @ rng.normal(size=(4, 4)) + y[:, None]
    answers = dict(peers.peers(X, y, queries))
    distances = np.linalg.norm(queries[:, None] - X, axis=2)
    votes = [np.bincount(y[row.argsort()[:5]], 1 / np.sort(row)[:5]).argmax() for row in distances]
    assert answers["5-NN"][0].tolist() == votes

    X, queries = X / X.std(axis=0), queries / X.std(axis=0)
    means = np.array([X[y == code].mean(axis=0) for code in range(3)])
    covariance, offsets = np.cov((X - means[y]).T), queries[:, None] - means
    precision = np.linalg.inv(0.9 * covariance + 0.1 * np.trace(covariance) / 4 * np.eye(4))
    squares = np.einsum("qci,ij,qcj->qc", offsets, precision, offsets)
    assert answers["Gaussian"][0].tolist() == squares.argmin(axis=1).tolist()
    assert np.ptp(np.log(answers["Gaussian"][1] ** 2 / squares.min(axis=1))) < 1e-4


def test_copies_do_not_flatter_an_evaluation(run, rng):
    noise = pl.DataFrame(rng.normal(size=(200, 5))).with_columns(label=np.arange(200) % 4)
    figures = json.loads(run("evaluate --json", pl.concat([noise] * 4).write_csv()).stdout)
    assert all(score["accuracy"] < 0.5 for score in figures["scores"])


def test_hiding_a_class_does_not_hide_its_confusion_with_another(run, rng):
    twins = pl.DataFrame(rng.normal(size=(200, 3))).with_columns(label=np.arange(200) % 2)
    figures = json.loads(run("evaluate --json --set false_reject=0.05", twins.write_csv()).stdout)
    assert all(score["accuracy"] < 0.65 for score in figures["scores"])
    assert figures["misnamed"] > 0.3
    assert len(figures["confused"]) == 2
    assert "left it one class" in figures["method"]


def test_a_model_is_evaluated_like_the_file_that_it_learned(taught):
    of_file, of_model = (
        taught(command).stdout for command in ("evaluate train.csv --label kind", "evaluate m")
    )
    assert of_file.partition("\n\n")[2] == of_model.partition("\n\n")[2]
    assert "Of 120 rows of unseen classes" in of_file


def test_too_little_to_evaluate(run):
    run("evaluate", "a,label\n1,x\n2,y\n", fails="two different rows")


def test_a_report_is_one_file_in_which_labels_stay_text(run):
    twins = animals("ant bee").with_columns(kind=pl.Series(["<script>", "bee", "<img src=x>", "bee"] * 15))
    run("evaluate --label kind -o report.html", twins.write_csv())
    tags, parser, page = [], HTMLParser(), Path("report.html").read_text()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert "svg" in tags
    assert not {"script", "img", "link"} & set(tags)
    assert "&lt;script&gt;" in page


def test_the_regions_of_one_neighbour_are_voronoi_cells(rng):
    X, y = rng.random((12, 2)), list("abc") * 4
    (model := Recognizer(k=1, threshold=0.2)).learn_many(X, y)
    drawn = chart.charted(model, None, (), None)
    distances = np.linalg.norm(np.stack(np.meshgrid(*drawn.grid), axis=-1)[:, :, None] - X, axis=3)
    assert (drawn.cells == distances.argmin(axis=2)).all()
    assert (drawn.regions == np.where(distances.min(axis=2) > 0.2, chart.UNKNOWN, drawn.cells % 3)).all()


def test_a_map_shows_classes_groups_rows_and_pruned_points(taught):
    taught("rename m ant '$\\nonsense{$ <b>'")
    taught("observe m", animals("dog", 30, seed=2).with_columns(pl.col("speed") - 18).write_csv())
    before = Path("m").read_bytes()
    taught("plot m new.csv --keep 40 -o map.svg")
    picture = Path("map.svg").read_text()
    for text in "pruned", "unknown", "row: known", "novel, in a group", "40 points":
        assert f"<!-- {text}" in picture
    assert "<b>" not in picture
    assert Path("m").read_bytes() == before
    taught("plot m --axes legs wings -o map.png", fails="no feature 'wings'")


@pytest.mark.parametrize("content", ["a,label\n1,x\n", "a,b,c,label\n1,1,1,x\n1,1,1,y\n"])
def test_the_smallest_models_can_be_drawn(run, content):
    run("learn m", content)
    run("plot m -o map.png")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
