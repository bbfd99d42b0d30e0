"""Which writes a journal may hold, and how another build repeats them without losing anything.

Another release or processor may tune, group, merge, age or let go of observations differently. So a write
whose meaning rests on those is kept as a snapshot, and the others are repeated with nothing let go.
"""

import logging
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from openknn.errors import InputError, NotFoundError
from openknn.service.operations import DEFAULT_KIND, Effect, Operation
from openknn.service.receipts import UNKNOWN
from openknn.service.vectors import pack_matrix, pack_vector, unpack_matrix, unpack_vector

_OBSERVING = {"observe", "observe_many"}
_ADDING = {"learn", "learn_many", "enroll"} | _OBSERVING
_EDITING = {"deny", "remove", "relabel", "rename", "tune", "set_metric", "widen"}
_LOSSY_OPTIONS = {"max_points", "half_life", "drift"}

log = logging.getLogger(__name__)


def can_repeat(operation: Operation) -> bool:
    """Whether a journal may hold this write. Any other's only record is a snapshot."""
    if operation.kind != DEFAULT_KIND:
        return operation.effect is not Effect.ERASE
    return operation.name in _ADDING or operation.name in _EDITING


def encoded(recognizer: Any, requests: list[Any]) -> list[Any]:
    """The requests with vectors for their texts, which then reach no file, and need no encoder again."""
    from openknn.recognition.keeper import encode

    first = requests[0]
    if recognizer.options.get("keep_texts"):
        return requests
    if "x" in first.operation.parameters:
        rows = encode(recognizer, [unpack_vector(request.x) for request in requests])
        return [replace(request, x=pack_vector(x)) for request, x in zip(requests, rows, strict=True)]
    if isinstance(getattr(first, "X", None), list):
        return [replace(first, X=pack_matrix(encode(recognizer, unpack_matrix(first.X))))]
    return requests


def is_self_enrolment(event: Any) -> bool:
    """Whether the model has made a class of a group, which another build might not find."""
    return hasattr(event, "label") and getattr(event, "group", None) is not None


def outcome(requests: list[Any], result: Any) -> bytes:
    """The ids that a call with refs gave, which depend on whether the model still held those refs."""
    operation = requests[0].operation
    if operation.kind != DEFAULT_KIND or not (can_repeat(operation) and _refs_of(requests)):
        return b""
    return np.asarray(getattr(result, "ids", getattr(result, "id", result)), "<i8").tobytes()


class Careful:
    """Repeats the calls of another build, so that each example has the id and the label that it had.

    A cap, ageing and displacement are off inside the `with` block, and the cap is met again at its end.
    `run` makes a call as it stands, and `keep_receipts` is told of each result.
    """

    def __init__(
        self,
        model: Any,
        calls: list[list[Any]],
        run: Callable[[list[Any]], Any],
        keep_receipts: Callable[[list[Any], Any], None],
    ) -> None:
        self._model, self._run, self._keep_receipts = model, run, keep_receipts
        self._lifted: dict[str, Any] = {}
        self._keeper: Any = None
        if calls[0][0].operation.kind == DEFAULT_KIND:
            from openknn.recognition.keeper import Keeper

            relabelled = [first for first, *_ in calls if first.operation.name == "relabel"]
            self._keeper = Keeper(model, {key for request in relabelled for key in _keys_of(request)})
            self._members = {group.id: group.members for group in model.groups()}

    def __enter__(self) -> Self:
        if self._keeper:
            self._lifted = {
                name: value for name, value in self._model.options.items() if name in _LOSSY_OPTIONS
            }
        if self._lifted:
            self._model.set_options(**dict.fromkeys(self._lifted))
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._lifted and not failure:
            if most := self._lifted.get("max_points"):  # this build may have enrolled more classes
                self._lifted["max_points"] = max(most, len(self._model.classes))
            self._model.set_options(**self._lifted)

    def repeat(self, requests: list[Any], outcome: bytes) -> None:
        operation = requests[0].operation
        if outcome:
            ids = np.frombuffer(outcome, "<i8").tolist()
            self._keeper.point_refs(_refs_of(requests), ids, operation.name in _OBSERVING)
        if operation.name in _ADDING or operation.name.endswith((".add", ".add_many", ".update")):
            result = self._run(requests)
            if operation.name in _OBSERVING:
                single = operation.name == "observe"
                rows = operation.batch_arguments(requests) if single else operation.arguments(requests[0])
                self._keeper.keep_observed(np.atleast_1d(result.id).tolist(), **rows)
        else:
            result = self._edit(requests[0])
        self._keep_receipts(requests, result)

    def _edit(self, request: Any) -> Any:
        """An edit that finds nothing to act on is passed over, with a word in the log."""
        name = request.operation.name
        if name in ("remove", "relabel"):
            self._edit_points(request)
            return None
        if name == "prune":  # only format 1 has it in a journal, as it has `name` and `retract`
            log.warning("a `prune` was not repeated, as it might now merge other points; prune again")
            return UNKNOWN
        try:
            return self._run([request])
        except (InputError, NotFoundError) as error:
            if name == "name" and (members := self._members.get(request.group)):
                for id in members:
                    self._edit_point(self._model.relabel, id, request.label)
                return len(members)
            log.warning("a `%s` could not be repeated, and was passed over (%s)", name, error.code)
            if name == "deny":
                self._keeper.skip_id()
            return UNKNOWN

    def _edit_points(self, request: Any) -> None:
        keys, model = _keys_of(request), self._model
        edit, arguments = (
            (model.remove, ()) if request.operation.name == "remove" else (model.relabel, (request.label,))
        )
        if arguments:
            self._keeper.bring_back(keys, request.label)
        try:
            edit(keys, *arguments)
        except (InputError, NotFoundError):
            for key in keys:
                self._edit_point(edit, key, *arguments)

    def _edit_point(self, edit: Callable[..., None], key: int | str, *arguments: Any) -> None:
        try:
            edit(key, *arguments)
        except (InputError, NotFoundError) as error:
            log.warning(
                "a `%s` of one point could not be repeated, and was passed over (%s)",
                edit.__name__,
                error.code,
            )


def _refs_of(requests: list[Any]) -> list[str | None]:
    """One for each row, or none at all."""
    first = requests[0]
    if "ref" in first.operation.parameters:
        refs = [request.ref for request in requests]
        return refs if any(refs) else []
    return getattr(first, "refs", None) or []


def _keys_of(request: Any) -> list[int | str]:
    return request.id if isinstance(request.id, list) else [request.id]
