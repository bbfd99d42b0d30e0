"""The even sample of a user's examples on which the model is tuned and calibrated."""

from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.recognition.points import changes
from openknn.recognition.points.examples import INFERRED, LIGHTEST, TAUGHT, Examples, fingerprints
from openknn.recognition.points.gallery import Gallery

_GOLDEN = (5**0.5 - 1) / 2
_FEWEST_TAUGHT = 10
_NO_IDS = np.empty(0, np.int64)


class Probes(NamedTuple):
    """Examples to hold out, each with the id of the stored point that holds it.

    That is its own id, unless pruning has merged it into another point, or dropped it (NONE).
    """

    examples: Examples
    hosts: np.ndarray

    def take(self, rows: Any) -> "Probes":
        return Probes(self.examples.take(rows), self.hosts[rows])

    def joined(self, other: "Probes") -> "Probes":
        return Probes(self.examples.joined(other.examples), np.concatenate([self.hosts, other.hosts]))

    def distinct(self) -> "Probes":
        """Without the later copies of any example."""
        keys = self.examples.codes.astype(np.int64) << 32 | fingerprints(self.examples.vectors)
        firsts = np.unique(keys, return_index=True)[1]
        return self if len(firsts) == len(keys) else self.take(np.sort(firsts))

    def rehosted(self, merged: changes.Merged) -> "Probes":
        if not len(merged.ids):
            return self
        rows = np.searchsorted(merged.ids, self.hosts).clip(max=len(merged.ids) - 1)
        return Probes(self.examples, np.where(merged.ids[rows] == self.hosts, merged.hosts[rows], self.hosts))


class Sample:
    """Each id has a fixed priority, and a sample is the examples with the lowest.

    So a sample costs nothing while points arrive, is the same for the same calls, and fills up again
    after a class is forgotten.

    The examples that pruning leaves are no even sample: they lie near the boundaries. So a `reserve` is
    set aside first, and stands for all the examples that there were. No array here is ever written to.
    """

    def __init__(self, seed: int) -> None:
        self.reseed(seed)
        self.reserve: Probes | None = None
        self._stood_for = _NO_IDS  # ids of the examples that were stored at that time

    @property
    def ids(self) -> np.ndarray:
        """Those of the reserve's examples."""
        return _NO_IDS if self.reserve is None else self.reserve.examples.ids

    def reseed(self, seed: int) -> None:
        self._shift = np.random.default_rng(seed).random()

    def priority(self, ids: Any) -> Any:
        """From 0 to 1. Steps of the golden ratio spread any sample evenly over the order of arrival."""
        return (ids * _GOLDEN + self._shift) % 1.0

    def draw(self, gallery: Gallery, count: int, classes: np.ndarray | None = None) -> Probes:
        """Up to `count` different examples, lowest priority first. `classes` marks the codes to draw.

        Self-labelled points fill in only while the user has given next to no examples, and what pruning
        has left only when there is nothing else.
        """
        probes = self.draw_taught(gallery, count, classes)
        if (
            len(probes.hosts) < _FEWEST_TAUGHT
            and (is_inferred := gallery.column("origins") & INFERRED > 0).any()
        ):
            probes = probes.joined(self._stored(gallery, is_inferred, count, classes))
        if not len(probes.hosts):
            probes = self._stored(gallery, gallery.column("codes") >= 0, count, classes)
        return probes.distinct()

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

    def keep(self, is_kept: np.ndarray) -> None:
        """Delete the reserve's other examples. New ones will take their places."""
        if self.reserve is not None and not is_kept.all():
            self.reserve = self.reserve.take(is_kept)

    def follow(self, change: changes.Change) -> None:
        if self.reserve is None:
            return
        examples, hosts = self.reserve
        match change:
            case changes.Removed(ids):
                self.keep(~(np.isin(hosts, ids) | np.isin(examples.ids, ids)))
            case changes.Renewed(ids):
                self._stood_for = self._stood_for[~np.isin(self._stood_for, ids)]
            case changes.ClassesDropped(codes):
                self.keep(~np.isin(examples.codes, codes))
            case changes.Relabelled(ids, code):
                self._replace(codes=np.where(np.isin(examples.ids, ids), np.int32(code), examples.codes))
            case changes.ClassesJoined(code, target):
                self._replace(codes=np.where(examples.codes == code, np.int32(target), examples.codes))
            case changes.Reweighed(factors):
                weights = examples.weights * factors[examples.codes]
                self._replace(weights=np.maximum(weights, LIGHTEST, dtype=np.float32))
            case changes.Merged():
                self.reserve = self.reserve.rehosted(change)
                # An example whose id a prototype took could not be removed.
                self.keep(~np.isin(examples.ids, change.hosts))
            case changes.Widened(width):
                self._replace(vectors=examples.widened(width).vectors)
            case changes.Reembedded(ids, vectors):
                self._replace(vectors=vectors[np.searchsorted(ids, examples.ids)])

    def state(self) -> archive.State | None:
        if self.reserve is None:
            return None
        examples, hosts = self.reserve
        return {"examples": examples.state(), "hosts": hosts, "stood_for": self._stood_for}

    def restore(self, state: archive.State | None) -> None:
        if state is not None:
            examples = Examples.from_state(state["examples"])
            self.reserve = Probes(examples, archive.checked(state["hosts"], "i8", len(examples.ids)))
            self._stood_for = archive.checked(state["stood_for"], "i8", None)

    def _replace(self, **columns: np.ndarray) -> None:
        assert self.reserve is not None
        self.reserve = Probes(self.reserve.examples._replace(**columns), self.reserve.hosts)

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
