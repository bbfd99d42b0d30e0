"""After `openknn compile` nothing compiles, and after a server's start nothing even loads."""

import subprocess
import sys

PROGRAM = """
import gc, numba, numpy as np
from openknn import Density, EntityResolver, Recognizer, Regressor, Store, Tracker
from openknn.cli.main import main
from openknn.service.warm_up import warm_up

def kernels():
    found = (each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher))
    return {(kernel.__name__, str(types)) for kernel in found for types in kernel.signatures}

warm_up()
ready, rng = kernels(), np.random.default_rng(1)
for count, width, options in [
    (300, 20, {"max_points": 100}),
    (300, 20, {"metric": "manhattan"}),
    (300, 20, {"metric": "cosine"}),
    (2_500, 3, {}),
]:
    model, y = Recognizer(**options), np.arange(count) % 3
    X = rng.normal(size=(count, width)) + 9 * np.eye(width)[y]
    model.remove(model.learn(X[0], 0))
    model.learn_many(X, y)
    model.observe_many(X[:300, ::-1])
    model.groups()
    model.forget(0)
model = Recognizer()
model.learn_many(rng.integers(256, size=(4_200, 256)), np.arange(4_200) // 2)
model.learn(rng.normal(size=256).astype("f2"), 0)
model.learn_many(rng.normal(size=(20, 256)), [2_000] * 20)
EntityResolver().add_many([{"name": "Ada Lovelace"}, {"name": "Ada Lovelase"}])
tracker = Tracker()
for step in range(20):
    tracker.update([[step, 0, step + 9, 20]])
assert kernels() == ready, kernels() - ready

main(["compile"], standalone_mode=False)
ready, density, regressor, store = kernels(), Density(), Regressor(), Store()
density.learn_many(X[:100])
density.log_density(X[0])
regressor.learn_many(X[:100], y[:100])
regressor.predict(X[0])
store.add_many(X)
store.within(X[0], 1.0)
assert kernels() == ready, kernels() - ready
"""


def test_no_later_call_waits_for_a_kernel():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
