"""What all metrics have in common, and how any of them is saved."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from openknn import archive
from openknn.errors import InputError

_KINDS: dict[str, type["Metric"]] = {}


class Metric(ABC):
    """Euclidean distance after a map from `width` features to `out_width`."""

    width: int
    out_width: int

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls

    def __repr__(self) -> str:
        return f"<{type(self).__name__} metric, {self.width} -> {self.out_width} features>"

    @abstractmethod
    def transform(self, X: Any) -> np.ndarray:
        """Map a batch to float32 rows, between which this metric is Euclidean distance."""

    @abstractmethod
    def state(self) -> archive.State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, state: archive.State) -> Self: ...

    def save(self, path: archive.FilePath) -> None:
        """Write the metric to one file, which `openknn.metric.load` reads."""
        archive.write(path, "metric", to_state(self))


def to_state(metric: Metric) -> archive.State:
    """Any of this package's metrics as builtins and arrays."""
    if not isinstance(metric, Metric):
        raise InputError(f"cannot save the metric {metric!r}; use a name, or a value from openknn.metric")
    return {"kind": type(metric).__name__, "state": metric.state()}


@archive.restoring("the saved metric")
def from_state(state: archive.State) -> Metric:
    """The metric that `to_state` described."""
    return _KINDS[state["kind"]].from_state(state["state"])


def load(path: archive.FilePath) -> Metric:
    """Read a metric that its `save` wrote."""
    return from_state(archive.read(path, "metric"))
