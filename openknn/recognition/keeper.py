"""What a journal or an adapter needs of a Recognizer, beyond its verbs."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from openknn.errors import NotFoundError
from openknn.labels import Label
from openknn.recognition import editing
from openknn.recognition.model import Model
from openknn.recognition.points.records import Records
from openknn.recognition.recognizer import Recognizer
from openknn.records import Record
from openknn.transactions import changing, reading

Key = int | str  # an id or a ref


def encode(recognizer: Recognizer, items: list[Any]) -> Any:
    """What the recognizer's encoder makes of these items."""
    return recognizer._model.intake.encoded(items)


def vectors_of(recognizer: Recognizer, X: Any) -> np.ndarray:
    """The vectors by which the recognizer would judge these rows."""
    return reading(lambda recognizer: recognizer._model.read_many(X)[0])(recognizer)


def records_of(recognizer: Recognizer) -> Records:
    """The records of the points that the recognizer holds now. They are for reading only."""
    return recognizer._model.records


class Keeper:
    """Keeps ids as they were given, and observations until their labels come.

    `awaited` are the ids and refs that later calls will relabel. This build might let go of them sooner.
    """

    def __init__(self, recognizer: Recognizer, awaited: set[Key]) -> None:
        self._recognizer, self._awaited = recognizer, awaited
        self._kept: dict[Key, tuple[int, np.ndarray, Record | None]] = {}
        model = recognizer._model
        if awaited and model.observations:
            ids = np.asarray(model.observations.ids)
            self._keep(
                ids.tolist(),
                model.observations.vectors(ids),
                list(map(model.records.by_id.get, ids.tolist())),
            )

    def keep_observed(
        self, ids: list[int], X: Any, refs: Any = None, metas: Any = None, sessions: Any = None
    ) -> None:
        """These rows have just been observed, and were given these ids."""
        if not self._awaited.isdisjoint([*ids, *(refs or ())]):
            vectors, records, _ = self._recognizer._model.read_with_records(X, refs, metas, sessions)
            self._keep(ids, vectors, records or [None] * len(ids))

    def bring_back(self, keys: list[Key], label: Label) -> None:
        """Make examples of those of these observations that the model no longer holds."""

        def change(model: Model) -> None:
            for key in filter(self._kept.__contains__, keys):
                try:
                    editing.find(model, key)
                except NotFoundError:
                    id, vector, record = self._kept[key]
                    widened = np.pad(vector, (0, model.gallery.width - len(vector)))
                    model.add(widened, label, 1.0, record, id)

        self._apply(change)

    def point_refs(self, refs: list[str | None], ids: list[int], observing: bool) -> None:
        """See to it that the next call, which has these refs, gives these ids."""

        def change(model: Model) -> None:
            records = model.records
            for ref, id in zip(refs, ids, strict=True):
                if ref is None or (holder := records.ids.get(ref)) == id:
                    continue
                if holder is not None and not (
                    observing and holder in (model.observations.ids if model.observations else ())
                ):
                    records.assign({holder: msgspec.structs.replace(records.by_id[holder], ref=None)})
                if id < model.next_id and not observing:  # it took the place of a point that has gone here
                    records.assign({id: Record(ref)})

        self._apply(change)

    def skip_id(self) -> None:
        self._apply(Model.new_ids)

    def _keep(self, ids: list[int], vectors: np.ndarray, records: list[Record | None]) -> None:
        for id, vector, record in zip(ids, vectors, records, strict=True):
            for key in self._awaited & {id, record and record.ref}:
                self._kept[key] = id, vector.copy(), record

    def _apply(self, change: Callable[[Model], object]) -> None:
        changing(lambda recognizer: change(recognizer._model))(self._recognizer)
