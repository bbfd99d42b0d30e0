import csv
import io
import shlex

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from openknn import Recognizer
from openknn.cli.main import main
from openknn.service.process import ServerProcess

CENTRES = {"ant": [0, 0, 0], "bee": [9, 0, 0], "cat": [0, 9, 0], "dog": [0, 0, 9], "elk": [9, 9, 9]}
FEATURES = ["body_mass", "legs", "speed"]


def animals(kinds, each=30, seed=0):
    rng, kinds = np.random.default_rng(seed), kinds.split() * each
    X = np.array([CENTRES[kind] for kind in kinds]) + rng.normal(0, 0.5, (len(kinds), 3))
    ids = [f"{row:04}" for row in range(len(kinds))]
    return pl.DataFrame(X.round(2), FEATURES).with_columns(id=pl.Series(ids), kind=pl.Series(kinds))


def column(result, name):
    return [row[name] for row in csv.DictReader(io.StringIO(result.stdout))]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a folder with train.csv and new.csv. `fails` is part of its one line of error."""
    monkeypatch.chdir(tmp_path)
    animals("ant bee cat dog").write_csv("train.csv")
    animals("ant bee elk", 4, seed=1).write_csv("new.csv")

    def run(command, input=None, fails=None):
        result = CliRunner().invoke(main, shlex.split(command), input, catch_exceptions=False)
        assert bool(result.exit_code) == bool(fails), result.output
        if fails:
            assert fails in result.stderr.splitlines()[-1]
        return result

    return run


@pytest.fixture(scope="package")
def server():
    with ServerProcess("--memory") as server:
        yield server


@pytest.fixture(params=["file", "folder", "server"])
def model(request, run):
    """The MODEL argument, for one that has no examples yet."""
    if request.param == "server":
        return f"{request.getfixturevalue('server').address}#{request.node.originalname[-20:].strip('_')}"
    if request.param == "folder":
        Recognizer.open("m.knn").close()
    return "m.knn"


@pytest.fixture
def taught(run):
    """The same, with a model m that has learned train.csv."""
    run("learn m train.csv --label kind")
    return run
