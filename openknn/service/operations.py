"""The table of operations. The server, both clients and the journal know the verbs from here alone."""

import inspect
import pkgutil
import typing
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from openknn.errors import InputError
from openknn.service import vectors
from openknn.service.features import FEATURES
from openknn.service.forms import (
    ANYTHING,
    EXAMPLES,
    FLAG,
    FORGOTTEN,
    IDS,
    INTEGER,
    KEYWORDS,
    LABEL,
    LABEL_OR_LABELS,
    LABELS,
    MATRIX,
    META,
    METAS,
    METRIC,
    NOTHING,
    NUMBER,
    NUMBERS,
    OPTIONS,
    PAIRS,
    POINT,
    POINT_OR_POINTS,
    POINTS,
    RECORD,
    RECORDS,
    REF,
    REFS,
    SESSION,
    SESSIONS,
    TEXT,
    VECTOR,
    VERDICT,
    VERDICTS,
    Form,
)
from openknn.service.verdicts import Detail

DEFAULT_MODEL = "default"
DEFAULT_KIND = "recognizer"
# The kinds of model, by the name that their saved files carry.
KINDS = {"recognizer": "Recognizer", "entities": "EntityResolver", "tracker": "Tracker"}

NO_KEY = msgspec.Raw()

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Name = Annotated[str, msgspec.Meta(max_length=64)]


def model_class(kind: str) -> Any:
    """Imported on demand, since a client that only asks for verdicts has no need of numba."""
    if kind not in KINDS:
        raise InputError(f"there is no kind of model {kind!r:.80}; choose from {', '.join(KINDS)}")
    return pkgutil.resolve_name(f"openknn:{KINDS[kind]}")


class Effect(StrEnum):
    """What an operation does to a model."""

    READ = "read"
    DISCLOSE = "disclose"  # a read that hands out stored vectors, so a read-only key may not ask for it
    WRITE = "write"
    DELETE = "delete"  # a write whose snapshot follows soon, to clear the files of what it removed
    ERASE = "erase"  # a write after which no file may hold what it removed


class Request(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The fields that every request may have. Each operation adds its arguments in a subclass."""

    operation: ClassVar["Operation"]

    model: _Name = DEFAULT_MODEL
    key: msgspec.Raw = NO_KEY  # undecoded, until its size has been checked
    detail: Detail | None = None
    ordered: bool = True
    client: _Name | None = None
    seq: _Count | None = None
    ack: _Count = 0


class Operation:
    """One verb: a method or property of a model, or of the server itself.

    Parameters
    ----------
    name : str
        The request's "op". Kinds of model other than the recognizer put their name and a dot in front.
    result : Form or None
        None takes the type from the method's annotation, which suits reports made of builtins.
    method : str, optional
        The Python name, where it is not the last part of `name`.
    batch : str, optional
        The method that answers several waiting requests at once.
    **parameters : Form
        The method's parameters, in its order.
    """

    def __init__(
        self,
        name: str,
        effect: Effect,
        result: Form | None,
        method: str = "",
        batch: str = "",
        /,
        **parameters: Form,
    ) -> None:
        kind, _, verb = name.rpartition(".")
        self.name, self.kind, self.method = name, kind or DEFAULT_KIND, method or verb
        self.effect, self.writes = effect, effect not in (Effect.READ, Effect.DISCLOSE)
        self.batch, self.parameters, self._result = batch, parameters, result
        self._fewest = sum(form.required for form in parameters.values())  # positional arguments
        self._most = sum(not form.spread for form in parameters.values())
        fields: list[Any] = [
            (name, form.wire) if form.required else (name, form.wire | None, None)
            for name, form in parameters.items()
        ]
        self.request: Any = msgspec.defstruct(
            name, fields, bases=(Request,), namespace={"operation": self}, tag_field="op", tag=name
        )

    @cached_property
    def result(self) -> Form:
        if self._result:
            return self._result
        member = getattr(model_class(self.kind), self.method)
        return Form(typing.get_type_hints(getattr(member, "fget", member))["return"])

    @cached_property
    def signature(self) -> inspect.Signature:
        kinds, empty = (
            (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.VAR_KEYWORD),
            inspect.Parameter.empty,
        )
        return inspect.Signature(
            [
                inspect.Parameter(name, kinds[form.spread], default=empty if form.required else None)
                for name, form in self.parameters.items()
            ]
        )

    def pack(self, args: tuple, kwargs: dict[str, Any], **envelope: Any) -> Request:
        """The request for a Python call."""
        if kwargs or not self._fewest <= len(args) <= self._most:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        values = [
            None if value is None and not form.required else form.pack(value)
            for form, value in zip(self.parameters.values(), args, strict=False)
        ]
        return self.request(*values, **envelope)

    def arguments(self, request: Request) -> dict[str, Any]:
        """What to call the method with. What the request left out is left to the method's defaults."""
        arguments: dict[str, Any] = {}
        for name, form in self.parameters.items():
            if (value := getattr(request, name)) is not None or form.required:
                arguments.update(form.unpack(value) if form.spread else {name: form.unpack(value)})
        if "self" in arguments:  # Python would take it for the method's own
            raise InputError("there is no option 'self'")
        return arguments

    def batch_arguments(self, requests: list[Any]) -> dict[str, Any]:
        """What to call the `batch` method with, to answer these requests at once."""
        columns = {
            f"{name}s": [getattr(request, name) for request in requests]
            for name in _ATTACHED
            if name in self.parameters
        }
        given = {name: column for name, column in columns.items() if column.count(None) < len(column)}
        if "among" in self.parameters:  # the same in all requests that are joined
            given["among"] = requests[0].among
        return {"X": vectors.stack([request.x for request in requests]), **given}

    def unpack(self, result: Any) -> Any:
        """The Python result for a decoded one."""
        return self.result.unpack(msgspec.convert(result, self.result.wire))


READ, DISCLOSE, WRITE, DELETE, ERASE = Effect
_ATTACHED = {"ref": REF, "meta": META, "session": SESSION}
_ATTACHED_BY_ROW = {"refs": REFS, "metas": METAS, "sessions": SESSIONS}

METHODS = [
    Operation("recognize", READ, VERDICT, "", "recognize_many", x=VECTOR, among=LABEL_OR_LABELS.optional),
    Operation(
        "recognize_many", READ, VERDICTS, X=MATRIX, distinct=FLAG.optional, among=LABEL_OR_LABELS.optional
    ),
    Operation("recognize_as_one", READ, VERDICT, X=MATRIX, among=LABEL_OR_LABELS.optional),
    Operation("explain", DISCLOSE, None, x=VECTOR, n=INTEGER.optional),
    Operation("explain_many", DISCLOSE, None, X=MATRIX, n=INTEGER.optional),
    Operation("observe", WRITE, VERDICT, "", "observe_many", x=VECTOR, **_ATTACHED),
    Operation("observe_many", WRITE, VERDICTS, X=MATRIX, **_ATTACHED_BY_ROW),
    Operation("learn", WRITE, INTEGER, x=VECTOR, label=LABEL, weight=NUMBER.optional, **_ATTACHED),
    Operation("learn_many", WRITE, IDS, X=MATRIX, y=LABELS, weights=NUMBERS.optional, **_ATTACHED_BY_ROW),
    Operation("enroll", WRITE, None, label=LABEL, X=MATRIX, refs=REFS, metas=METAS, session=SESSION),
    Operation("deny", WRITE, None, x=VECTOR, label=LABEL, **_ATTACHED),
    Operation(
        "sync",
        DELETE,
        None,
        X=MATRIX,
        y=LABELS,
        refs=REFS._replace(required=True),
        metas=METAS,
        sessions=SESSIONS,
        source=TEXT.optional,
        dry_run=FLAG.optional,
    ),
    Operation(
        "examples",
        DISCLOSE,
        EXAMPLES,
        label=LABEL.optional,
        session=SESSION,
        origin=TEXT.optional,
        after=INTEGER.optional,
        limit=INTEGER.optional,
    ),
    Operation("remove", DELETE, None, id=POINT_OR_POINTS),
    Operation("relabel", WRITE, None, id=POINT_OR_POINTS, label=LABEL),
    Operation("rename", WRITE, None, old=LABEL, new=LABEL),
    Operation("forget", ERASE, FORGOTTEN, label=LABEL_OR_LABELS.optional, session=SESSION),
    Operation("groups", READ, None),
    Operation("nearest_group", READ, None, x=VECTOR),
    Operation("to_label", DISCLOSE, EXAMPLES, n=INTEGER.optional),
    Operation("name", WRITE, None, group=INTEGER, label=LABEL),
    Operation("dismiss", ERASE, None, group=INTEGER),
    Operation("episodes", READ, None),
    Operation("name_episode", WRITE, None, episode=INTEGER, label=LABEL),
    Operation("dismiss_episode", ERASE, None, episode=INTEGER),
    Operation("retract", DELETE, INTEGER, label=LABEL.optional),
    Operation("tune", WRITE, None),
    Operation("held_out_novelty", READ, None, ids=POINTS),
    Operation("suspects", READ, None),
    Operation("prune", ERASE, None, keep=NUMBER.optional, rule=TEXT.optional),
    Operation("set_metric", WRITE, None, metric=METRIC),
    Operation("set_options", DELETE, None, options=KEYWORDS),
    Operation("reembed", ERASE, None, "replace_vectors", ids=POINTS, X=MATRIX, encoder=TEXT.optional),
    Operation("check", READ, None),
    Operation("widen", WRITE, None, width=INTEGER),
    Operation("len", READ, INTEGER, "__len__"),
    Operation("entities.add", WRITE, None, record=RECORD, source=TEXT.optional, ref=REF),
    Operation("entities.add_many", WRITE, None, records=RECORDS, source=TEXT.optional, refs=REFS),
    Operation("entities.search", READ, None, record=RECORD, source=TEXT.optional),
    Operation("entities.entity", READ, INTEGER, record=POINT),
    Operation("entities.ref", READ, None, record=INTEGER),
    Operation("entities.members", READ, None, entity=INTEGER),
    Operation("entities.entities", READ, PAIRS),
    Operation("entities.confirm", WRITE, None, first=POINT, second=POINT),
    Operation("entities.deny", WRITE, None, first=POINT, second=POINT),
    Operation("entities.remove", DELETE, None, record=POINT),
    Operation("entities.len", READ, INTEGER, "__len__"),
    Operation(
        "tracker.update",
        WRITE,
        None,
        detections=MATRIX,
        scores=NUMBERS.optional,
        features=FEATURES.optional,
        dt=NUMBER.optional,
        classes=NUMBERS.optional,
    ),
    Operation("tracker.len", READ, INTEGER, "__len__"),
]
PROPERTIES = [
    Operation("classes", READ, PAIRS),
    Operation("rates", READ, None),
    Operation("novelty_threshold", READ, None),
    Operation("width", READ, Form(int | None)),
    Operation("options", READ, OPTIONS),
    Operation("columns", READ, None),
    Operation("categories", READ, None),
    Operation("entities.threshold", READ, NUMBER),
    Operation("entities.weights", READ, None),
    Operation("entities.options", READ, OPTIONS),
    Operation("tracker.options", READ, OPTIONS),
]
# These are the server's own, and suit a model of any kind.
ADMINISTRATION = [
    Operation("ping", READ, ANYTHING),
    Operation("stats", READ, ANYTHING),
    Operation("create", WRITE, NOTHING, kind=TEXT.optional, options=OPTIONS.optional),
    Operation("drop", WRITE, NOTHING),
    Operation("snapshot", WRITE, NOTHING),
    # It changes nothing, but a key that may only ask for verdicts must not get every stored vector.
    Operation("download", WRITE, Form(Literal[tuple(KINDS)])),
]
OPERATIONS = {operation.name: operation for operation in METHODS + PROPERTIES + ADMINISTRATION}
