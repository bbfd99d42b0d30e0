"""A Recognizer's options, checked once."""

import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from openknn import archive
from openknn import metric as metrics
from openknn.errors import InputError
from openknn.metric.base import Metric
from openknn.search.index import as_recall
from openknn.search.space import Space
from openknn.settings import as_choice, as_count, as_number, as_switch

VOTES = ("local", "uniform", "distance", "kernel")
MAX_K = 1_024
_RULES = ("false_reject", "false_accept", "threshold")


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """What the user chose. None leaves the choice to the data. `Recognizer` describes each."""

    false_reject: float | None = None
    false_accept: float | None = None
    threshold: float | None = None
    ood_threshold: float | None = None
    k: int | None = None
    vote: str | None = None
    metric: Any = None
    max_points: int | None = None
    recall: float = 1.0
    auto_enroll: bool = False
    drift: bool = False
    half_life: int | None = None
    keep_texts: bool = False
    contaminated: bool = False
    seed: int = 0
    store: Any = None  # where the points are, which is no part of the model

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        """Options of plain types, or an error that names the one at fault. None stands for the default."""
        given = {name: _CHECKS[name](value, name) for name, value in given.items() if value is not None}
        options = cls(**given)
        rules = [name for name in _RULES if name in given]
        if len(rules) > 1:
            raise InputError(f"{' and '.join(rules)} each set the threshold; give only one of them")
        if options.ood_threshold is not None and options.ood_threshold < (options.threshold or 0):
            raise InputError(
                f"ood_threshold={options.ood_threshold:g} is below threshold={options.threshold:g}; raise it"
            )
        return options

    def updated(self, given: dict[str, Any]) -> "Options":
        """These options with some changed. A new way to set the threshold takes the place of the old one."""
        kept = self._of_the_model()
        if unknown := given.keys() - kept.keys():
            raise InputError(
                f"cannot set {reprlib.repr(min(unknown))}; choose from {', '.join(kept)}, encoder"
            )
        if any(given.get(name) is not None for name in _RULES):
            kept |= dict.fromkeys(_RULES)
        return msgspec.structs.replace(Options.checked(**kept | given), store=self.store)

    def state(self) -> archive.State:
        metric = metrics.to_state(self.metric) if isinstance(self.metric, Metric) else self.metric
        return self._of_the_model() | {"metric": metric}

    @classmethod
    def from_state(cls, state: archive.State, store: Any = None) -> "Options":
        metric = metrics.from_state(state["metric"]) if isinstance(state["metric"], dict) else state["metric"]
        return cls.checked(**state | {"metric": metric, "store": store})

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        usual = Options()
        return {name: value for name, value in self._of_the_model().items() if value != getattr(usual, name)}

    @property
    def fixed_metric(self) -> Any:
        """The metric that tuning must leave alone, if any. A plain distance needs a fixed unit."""
        has_distance = self.threshold is not None or self.ood_threshold is not None
        return "euclidean" if self.metric is None and has_distance else self.metric

    def _of_the_model(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name != "store"}


def as_store(value: Any, name: str) -> Any:
    if not hasattr(value, "new_gallery"):
        raise InputError(f"{name} must be an openknn.ray.ShardedStore; got {value!r:.80}")
    if len(value) or (value.metric, value.recall) != ("euclidean", 1):
        raise InputError(
            f"{name} must be empty and plain; give the points, metric and recall to the Recognizer"
        )
    return value


def _metric(value: Any, name: str) -> Any:
    space = Space(value)
    return space.name if isinstance(value, str) else value


_rate = partial(as_number, fits=lambda rate: 0 < rate < 1, wanted="a share between 0 and 1, such as 0.05")
_distance = partial(as_number, fits=lambda distance: distance >= 0, wanted="a distance of zero or more")
_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "false_reject": _rate,
    "false_accept": _rate,
    "threshold": _distance,
    "ood_threshold": _distance,
    "k": partial(as_count, most=MAX_K),
    "vote": partial(as_choice, choices=VOTES),
    "metric": _metric,
    "store": as_store,
    "max_points": as_count,
    "recall": as_recall,
    "auto_enroll": as_switch,
    "drift": as_switch,
    "half_life": as_count,
    "keep_texts": as_switch,
    "contaminated": as_switch,
    "seed": partial(as_count, least=0),
}
