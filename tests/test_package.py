import subprocess
import sys

import pytest

import openknn


@pytest.mark.parametrize("name", openknn.__all__)
def test_each_public_name_loads(name):
    assert getattr(openknn, name).__name__ == name
    assert name in dir(openknn)


def test_the_import_loads_nothing_heavy_until_it_is_needed():
    code = "import openknn, sys; assert 'numba' not in sys.modules; print(openknn.metric.Weighted.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "Weighted"
