"""Every SIMD path that this processor can run keeps the contract, and gives the same answers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from openknn.search import lanes
from openknn.search.index import Index

TARGETS = {"avx2": ("haswell", "+avx2,+fma"), "portable": ("generic", "")}
SLOWER_PATHS = {"avx512-vnni": ["avx2", "portable"], "avx2": ["portable"], "portable": []}[lanes.PATH]
HERE = Path(__file__).parent


def answers():
    X = np.random.default_rng(0).normal(size=(3000, 75)).astype("f4")
    found = []
    for distance in "euclidean", "manhattan":
        index = Index(75, distance)
        index.add_many(X[50:], np.arange(2950))
        found.append(index.nearest_many(X[:50], 10))
    return np.array(found)


@pytest.mark.parametrize("path", SLOWER_PATHS)
def test_a_slower_path_agrees(path, tmp_path):
    name, features = TARGETS[path]
    script = f"""
import sys, pytest
from tests.search.test_paths import answers, lanes
assert lanes.PATH == {path!r}
answers().tofile(sys.argv[1])
sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""
    recall_test = "test_approximate.py::test_the_recall_asked_for_is_delivered[0.9-10-anchors]"
    tests = [f"{HERE}/{name}" for name in ("test_contract.py", "test_embedding.py", recall_test)]
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "answers", *tests],
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        cwd=HERE.parent.parent,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert (tmp_path / "answers").read_bytes() == answers().tobytes()
