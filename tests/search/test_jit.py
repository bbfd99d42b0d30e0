"""Compiling: the cache notices edits, needs no writable folder, and says when it is at work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import openknn.jit

CALLER = """
from openknn.callee import part
from openknn.jit import kernel

@kernel
def whole():
    return part() + 1
"""
CALLEE = "from openknn.jit import helper\n\n@helper\ndef part():\n    return {}\n"
PROGRAM = [sys.executable, "-B", "-c", "from openknn.caller import whole; print(whole())"]


@pytest.fixture
def package(tmp_path):
    """A tiny installation of its own, with the real jit.py."""
    package = tmp_path / "openknn"
    package.mkdir()
    shutil.copy(openknn.jit.__file__, package)
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    return package


def run(package, stderr=subprocess.PIPE, **variables):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.run(
        PROGRAM, cwd=package.parent, env=env, stdout=subprocess.PIPE, stderr=stderr, check=True
    )


def run_on_terminal(package):
    screen, terminal = os.openpty()
    try:
        answer = run(package, stderr=terminal).stdout
        os.write(terminal, b".")
        return int(answer), os.read(screen, 1000).count(b"compiling")
    finally:
        os.close(screen)
        os.close(terminal)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_only_a_first_run_and_an_edited_callee_compile(package):
    assert run_on_terminal(package) == (2, 1)
    assert run_on_terminal(package) == (2, 0)
    (package / "callee.py").write_text(CALLEE.format(5))
    assert run_on_terminal(package) == (6, 1)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_damaged_or_stale_file_is_only_a_miss(package):
    run(package)
    (stale,) = package.rglob("caller.*.kernel")
    old_code = stale.read_bytes()
    (package / "callee.py").write_text(CALLEE.format(5))
    run(package)
    new_code = stale.read_bytes()
    for content in (old_code, b"", new_code[:-9] + bytes(9)):
        stale.write_bytes(content)
        assert run_on_terminal(package) == (6, 1)


def test_it_works_quietly_with_nowhere_to_write(package):
    blocked = package / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even root
    done = run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert (int(done.stdout), done.stderr) == (2, b"")
    assert not list(package.parent.rglob("*.kernel"))


def test_an_entry_point_is_kept_for_each_kind_of_argument():
    plain = numba.njit(lambda x: x[0])
    for x in np.float32([1.5, 0]), np.float64([2.5, 0]), np.int64([3, 0]):
        assert openknn.jit.direct(plain, x)(x) == x[0]
        assert openknn.jit.direct(plain, x) is openknn.jit.direct(plain, x.copy())


def test_importing_compiles_nothing():
    code = """
import gc, numba, openknn
openknn.Store()
kernels = [thing for thing in gc.get_objects() if type(thing) is numba.core.registry.CPUDispatcher]
assert len(kernels) > 20 and not any(kernel.signatures for kernel in kernels)
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(openknn.__file__).parent.parent, check=True)
