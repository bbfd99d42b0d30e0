"""The metric learners. Each returns a value for `metric=`."""

import importlib.util
from collections.abc import Callable
from typing import Any

from openknn.errors import InputError
from openknn.metric import objectives
from openknn.metric.descent import fit_linear
from openknn.metric.fitting import Job, learn
from openknn.metric.learned import Learned
from openknn.metric.linear import Linear
from openknn.metric.objectives import Objective
from openknn.settings import as_choice, as_count

LOSSES = ("classification", "contrastive", "triplet", "npairs", "proxy")
MINERS = ("hard", "semihard")
_MOST_FRIENDS = 64
_MOST_OUTPUTS = 4_096


def nca(
    X: Any,
    y: Any,
    n_components: int | None = None,
    *,
    seed: int = 0,
    report: bool = True,
    progress: bool | None = None,
) -> Learned:
    """Neighbourhood components analysis: a linear map under which a point's neighbours share its class.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    y : sequence of labels
    n_components : int
        The width of the output. By default that of the input, and at most 256.
    seed : int
        The same seed and the same data give the same metric.
    report : bool
        Measure the effect on held-out points and classes. That takes a second fit.
    progress : bool
        Show a progress bar. By default, on a terminal once a fit has taken two seconds.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(600, 10))
    >>> metric = nca(X, X[:, 0] > 0, n_components=1)
    >>> metric
    <Learned metric, 10 -> 1 features>
    >>> metric.report.points.after > 0.95 > metric.report.points.before
    True
    """
    objective = Objective(objectives.neighbourhood_loss, friends=16, stiffness=0.5, outlying=4)
    return learn("nca", _linear(objective, n_components), X, _given(y), seed, report, progress)


def lmnn(
    X: Any,
    y: Any,
    n_components: int | None = None,
    *,
    k: int = 3,
    seed: int = 0,
    report: bool = True,
    progress: bool | None = None,
) -> Learned:
    """Large-margin nearest neighbours: a linear map that puts a point's `k` nearest classmates first.

    The other parameters are those of `nca`.
    """
    objective = Objective(objectives.margin_loss, as_count(k, "k", 1, _MOST_FRIENDS), stiffness=20)
    return learn("lmnn", _linear(objective, n_components), X, _given(y), seed, report, progress)


def lca(
    X: Any,
    y: Any = None,
    n_components: int | None = None,
    *,
    k: int = 3,
    seed: int = 0,
    report: bool = True,
    progress: bool | None = None,
) -> Learned:
    """Latent coincidence analysis: a linear map under which similar points likely coincide, and no others.

    A point is similar to its `k` nearest classmates, and not to its nearest points of other classes.
    Without `y`, it is similar to its `k` nearest neighbours and not to random points, and there is no
    report. The other parameters are those of `nca`.
    """
    objective = Objective(objectives.coincidence_loss, as_count(k, "k", 1, _MOST_FRIENDS), stiffness=50)
    return learn("lca", _linear(objective, n_components), X, y, seed, report, progress)


def deep(
    X: Any,
    y: Any,
    n_components: int | None = None,
    *,
    loss: str = "classification",
    mining: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    report: bool = True,
    progress: bool | None = None,
) -> Learned:
    """A small neural network with outputs of unit length. Training needs PyTorch; the result does not.

    Parameters
    ----------
    n_components : int
        The width of the output, 2 or more. By default at most 224.
    loss : {"classification", "contrastive", "triplet", "npairs", "proxy"}
    mining : {"hard", "semihard"}
        Learn from each point's nearest classmate and nearest rival, or from the triplets that are right by
        too small a margin. By default the triplet loss mines the latter, and the others use the whole batch.
    steps : int
        How many batches each of its six stacks trains on. By default up to 1,500, as the data grows.

    The other parameters are those of `nca`.
    """
    loss = as_choice(loss, "loss", LOSSES)
    if mining is not None or loss == "triplet":
        mining = as_choice("semihard" if mining is None else mining, "mining", MINERS)
    width = None if n_components is None else as_count(n_components, "n_components", 2, _MOST_OUTPUTS)
    steps = None if steps is None else as_count(steps, "steps")
    if not all(map(importlib.util.find_spec, ["torch", "pytorch_metric_learning"])):
        raise ImportError(
            "the deep learner needs PyTorch and pytorch-metric-learning: install the `deep` extra"
        )
    from openknn.metric.training import Recipe

    return learn("deep", Recipe(loss, mining, width, steps).fit, X, _given(y), seed, report, progress)


LEARNERS: dict[str, Callable[..., Learned]] = {"nca": nca, "lmnn": lmnn, "lca": lca, "deep": deep}


def _linear(objective: Objective, n_components: int | None) -> Callable[[Job], Linear]:
    def fit(job: Job) -> Linear:
        most = job.examples.X.shape[1]
        rank = None if n_components is None else as_count(n_components, "n_components", 1, most)
        return fit_linear(job, objective, rank)

    return fit


def _given(y: Any) -> Any:
    if y is None:
        raise InputError("y is None; give a label for each row, or use lca, which needs none")
    return y
