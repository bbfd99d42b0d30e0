import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_configure(config):
    """The search for doctests imports every module, and this one needs PyTorch, which `test` leaves out."""
    config.option.ignore = [
        *(config.option.ignore or []),
        str(config.rootpath / "openknn/metric/training.py"),
    ]


@pytest.fixture
def rng():
    return np.random.default_rng(0)
