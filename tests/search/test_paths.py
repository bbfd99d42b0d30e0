"""Every SIMD path that this processor can run keeps the contract, and gives the same answers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from openknn.search import processor
from openknn.search.index import Index

TARGETS = {"avx2": ("haswell", "+avx2,+fma"), "portable": ("generic", "")}
SLOWER_PATHS = {"avx512-vnni": ["avx2", "portable"], "avx2": ["portable"], "sdot": ["portable"]}.get(
    processor.PATH, []
)
HERE = Path(__file__).parent


def answers():
    X = np.random.default_rng(0).normal(size=(3000, 75)).astype("f4")
    found = []
    for distance in "euclidean", "manhattan":
        index = Index(75, distance)
        index.add_many(X[50:], np.arange(2950))
        found.append(index.nearest_many(X[:50], 10))
    return np.array(found)


def start(path, folder):
    name, features = TARGETS[path]
    script = f"""
import sys, pytest
from tests.search.test_paths import answers, processor
assert processor.PATH == {path!r}
answers().tofile(sys.argv[1])
sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""
    recall_test = "test_approximate.py::test_the_recall_asked_for_is_delivered[0.9-10-anchors]"
    tests = [
        f"{HERE}/{name}" for name in ("test_contract.py", "test_layouts.py", "test_embedding.py", recall_test)
    ]
    # Two targets that write to one cache at the same moment could pick the same name for a file.
    cache = Path(os.environ.get("NUMBA_CACHE_DIR", HERE / "__pycache__"), path)
    variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", script, folder / path, *tests],
        env=os.environ | variables,
        cwd=HERE.parent.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.skipif(not SLOWER_PATHS, reason="this processor has only the portable path")
def test_the_slower_paths_agree(tmp_path):
    runs = {path: start(path, tmp_path) for path in SLOWER_PATHS}  # side by side, as each compiles for long
    outputs = {path: run.communicate()[0] for path, run in runs.items()}
    for path, run in runs.items():
        assert run.returncode == 0, f"{path}: {outputs[path]}"
        assert (tmp_path / path).read_bytes() == answers().tobytes(), path
