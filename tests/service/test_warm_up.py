import subprocess
import sys

import pytest

PROGRAM = """
import gc, sys, numba, numpy as np
from openknn import Recognizer
from openknn.service.warm_up import wake, warm_up

def kernels():
    found = (each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher))
    return {kernel.__name__ for kernel in found if kernel.signatures}

model, y = Recognizer(metric=sys.argv[1] or None, max_points=100), np.arange(300) % 3
warm_up("recognizer")
wake("recognizer", model)
ready, X = kernels(), np.random.default_rng(0).normal(size=(300, 20)) + 9 * np.eye(20)[y]
model.remove(model.learn(X[0], 0))
model.learn_many(X, y)
model.observe_many(X[:, ::-1])
model.groups()
model.forget(0)
assert kernels() == ready, kernels() - ready
"""


@pytest.mark.parametrize("metric", ["", "manhattan"])
def test_no_client_of_an_empty_model_waits_for_a_kernel(metric):
    subprocess.run([sys.executable, "-c", PROGRAM, metric], check=True)
