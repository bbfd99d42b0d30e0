"""The even sample of a user's examples on which the model is tuned and calibrated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.recognition.points.gallery import INFERRED, LIGHTEST, TAUGHT, Examples, Gallery

_GOLDEN = (5**0.5 - 1) / 2
_FEWEST_TAUGHT = 10


class Probes(NamedTuple):
    """Examples to hold out, each with the id of the stored point that holds it.

    That is its own id, unless pruning has merged it into another point, or dropped it (NONE).
    """

    examples: Examples
    hosts: np.ndarray

    def take(self, rows: Any) -> "Probes":
        return Probes(self.examples.take(rows), self.hosts[rows])

    def joined(self, other: "Probes") -> "Probes":
        examples = Examples(*map(np.concatenate, zip(self.examples, other.examples, strict=True)))
        return Probes(examples, np.concatenate([self.hosts, other.hosts]))

    def rehosted(self, gallery: Gallery, hosts: np.ndarray) -> "Probes":
        """The probes once the point in each of the gallery's slots has passed to the id in `hosts`."""
        slots = gallery.index.slots_of(self.hosts)
        return Probes(self.examples, np.where(slots >= 0, hosts[slots], slots))


class Sample:
    """Each id has a fixed priority, and a sample is the examples with the lowest.

    So a sample costs nothing while points arrive, is the same for the same calls, and fills up again
    after a class is forgotten.

    The examples that pruning leaves are no even sample: they lie near the boundaries. So a `reserve` is
    set aside first, and stands for all the examples that there were.
    """

    def __init__(self, seed: int) -> None:
        self._shift = np.random.default_rng(seed).random()
        self.reserve: Probes | None = None
        self._stood_for = np.empty(0, np.int64)  # ids of the examples that were stored at that time

    def priority(self, ids: Any) -> Any:
        """From 0 to 1. Steps of the golden ratio spread any sample evenly over the order of arrival."""
        return (ids * _GOLDEN + self._shift) % 1.0

    def draw(self, gallery: Gallery, count: int, classes: np.ndarray | None = None) -> Probes:
        """Up to `count` examples, lowest priority first. `classes` marks the codes to draw from.

        Self-labelled points fill in only while the user has given next to no examples.
        """
        probes = self.draw_taught(gallery, count, classes)
        if len(probes.hosts) >= _FEWEST_TAUGHT:
            return probes
        return probes.joined(self._stored(gallery, gallery.column("origins") == INFERRED, count, classes))

    def draw_taught(self, gallery: Gallery, count: int, classes: np.ndarray | None = None) -> Probes:
        probes, reserve = self._stored(gallery, self.fresh(gallery), count, classes), self.reserve
        if reserve is None:
            return probes
        probes = probes.joined(reserve if classes is None else reserve.take(classes[reserve.examples.codes]))
        return probes.take(self._lowest(probes.examples.ids, count))

    def fresh(self, gallery: Gallery) -> np.ndarray:
        """Mark the slots of the taught examples that have come since the reserve was set aside."""
        is_fresh = (gallery.column("codes") >= 0) & (gallery.column("origins") == TAUGHT)
        if len(self._stood_for):
            slots = gallery.index.slots_of(self._stood_for)
            is_fresh[slots[slots >= 0]] = False
        return is_fresh

    def set_aside(self, gallery: Gallery, count: int) -> None:
        """Make the reserve, before the gallery is pruned."""
        self.reserve = self.draw_taught(gallery, count)
        self._stood_for = gallery.column("ids")[gallery.column("origins") == TAUGHT]

    def rehost(self, gallery: Gallery, hosts: np.ndarray) -> None:
        """Note, before it happens, that the point in each slot will pass to the id in `hosts`, or to NONE."""
        assert self.reserve is not None
        self.reserve = self.reserve.rehosted(gallery, hosts)

    def unmerged(self, gallery: Gallery) -> np.ndarray:
        """The slots of the reserve's examples that are still stored as they came."""
        slots = gallery.index.slots_of(() if self.reserve is None else self.reserve.examples.ids)
        return slots[(slots >= 0) & (gallery.column("origins")[slots] == TAUGHT)]

    def discard(self, field: str, values: Any) -> None:
        """Delete the reserve's examples that have one of these "hosts" or "codes"."""
        if (reserve := self.reserve) is not None:
            column = reserve.hosts if field == "hosts" else getattr(reserve.examples, field)
            self.reserve = reserve.take(~np.isin(column, values))

    def recode(self, field: str, value: int, code: int) -> None:
        """Move the reserve's examples that have this value in "ids" or "codes" to another class."""
        if (reserve := self.reserve) is not None:
            examples = reserve.examples
            codes = np.where(getattr(examples, field) == value, np.int32(code), examples.codes)
            self.reserve = reserve._replace(examples=examples._replace(codes=codes))

    def reweigh(self, factors: np.ndarray) -> None:
        """Multiply the weights of the reserve's examples, as their hosts' are, by a factor for each class."""
        if self.reserve is not None:
            examples, hosts = self.reserve
            weights = np.maximum(examples.weights * factors[examples.codes], LIGHTEST, dtype=np.float32)
            self.reserve = Probes(examples._replace(weights=weights), hosts)

    def keep(self, is_kept: Callable[[Examples], np.ndarray]) -> None:
        """Delete the reserve's examples that fail a test. New ones will take their places."""
        if self.reserve is not None:
            self.reserve = self.reserve.take(is_kept(self.reserve.examples))

    def state(self) -> archive.State | None:
        if self.reserve is None:
            return None
        examples, hosts = self.reserve  # never written to, so they need no copy
        return {"examples": examples._asdict(), "hosts": hosts, "stood_for": self._stood_for}

    def restore(self, state: archive.State | None) -> None:
        if state is not None:
            examples = Examples.from_state(state["examples"], 2**31)
            self.reserve = Probes(examples, archive.checked(state["hosts"], "i8", len(examples.ids)))
            self._stood_for = archive.checked(state["stood_for"], "i8", None)

    def check(self, gallery: Gallery) -> None:
        """Make sure that a restored reserve suits the gallery."""
        if self.reserve is not None:
            archive.checked(self.reserve.examples.vectors, gallery.dtype, None, gallery.width)
            if not np.isin(self.reserve.examples.codes, np.flatnonzero(gallery.sizes)).all():
                raise ValueError("its sample holds an example of no class")

    def _stored(
        self, gallery: Gallery, is_drawn: np.ndarray, count: int, classes: np.ndarray | None
    ) -> Probes:
        slots = np.flatnonzero(is_drawn)
        if classes is not None:
            slots = slots[classes[gallery.column("codes")[slots]]]
        examples = gallery.examples(slots[self._lowest(gallery.column("ids")[slots], count)])
        return Probes(examples, examples.ids)

    def _lowest(self, ids: np.ndarray, count: int) -> np.ndarray:
        priorities, rows = self.priority(ids), np.arange(len(ids))
        if len(ids) > count:
            rows = np.argpartition(priorities, count)[:count]
        return rows[np.argsort(priorities[rows])]
