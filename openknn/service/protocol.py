"""Messages as bytes, and the limits on them. docs/protocol.md is the specification."""

import operator
import re
from contextlib import suppress
from functools import reduce
from typing import Annotated, Any

import msgspec

from openknn import errors
from openknn.errors import InputError, LimitError, OpenKNNError, ProtocolError, ServiceError
from openknn.service.forms import plain
from openknn.service.operations import DEFAULT_MODEL, NO_KEY, OPERATIONS, Request
from openknn.service.vectors import MAX_BATCH_ROWS, PLAIN_ROWS, Array, compact, is_float_list, spell_out_rows

VERSION = 1
MAX_MESSAGE_BYTES = 256 * 2**20
# Decoding makes up to 50 bytes of Python objects from a byte of a message, but for a packed batch.
MAX_UNPACKED_BYTES = 16 * 2**20
MAX_JSON_CONTAINERS = 1_000_000
MAX_KEY_BYTES = 4_096
MAX_NESTING = 32  # of a key; the types of the other fields bound theirs

AnyRequest: Any = reduce(operator.or_, (operation.request for operation in OPERATIONS.values()))
_LONG_LIST = b"\xa1x\xdc"  # how "x" begins in msgpack, if it is a list of 16 items or more
_AT_ROWS = re.compile(r"at `\$\.[xX]\b")
_MSGPACK_MAPS = {bytes([first]) for first in (*range(0x80, 0x90), 0xDE, 0xDF)}
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError)
_ERRORS = {
    error.code: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, OpenKNNError)
}


class Failure(msgspec.Struct, gc=False):
    """An error as it crosses the wire."""

    code: str
    message: str

    @classmethod
    def of(cls, error: OpenKNNError) -> "Failure":
        return cls(error.code, str(error)[:2_000])

    def exception(self) -> OpenKNNError:
        return _ERRORS.get(self.code, ServiceError)(self.message)


class Reply(msgspec.Struct, omit_defaults=True, gc=False):
    """The answer to one request. Only replies on a stream's output have a number."""

    ok: bool
    result: Any = msgspec.UNSET
    error: Failure | None = None
    key: Any = None
    number: int | None = None
    report: Any = None  # all that `forget` has to say, as its result is only a count


class _Heading(msgspec.Struct):
    op: str = ""


class _Keyed(msgspec.Struct):
    key: msgspec.Raw = NO_KEY


class _Addressed(msgspec.Struct):
    model: Annotated[str, msgspec.Meta(max_length=64)] = DEFAULT_MODEL


class _Bulk(msgspec.Struct):
    X: Array


class Codec:
    """JSON or msgpack. A reply takes the codec of its request."""

    def __init__(self, name: str) -> None:
        module = getattr(msgspec, name)
        self.name = name
        self.encode = module.Encoder(enc_hook=plain).encode
        self._decode = module.decode
        self._decode_request = module.Decoder(AnyRequest).decode

    def read_request(self, message: bytes) -> tuple[Request, Any]:
        """The request in a message, with its types and sizes checked, and apart from it the sender's key."""
        if len(message) > MAX_JSON_CONTAINERS:
            self.check_size(message)
        request = (self is MSGPACK and _skim(message)) or self.decode_request(message)
        if (request.client is None) != (request.seq is None):
            raise ProtocolError('"client" and "seq" go together; send both or neither')
        if type(x := getattr(request, "x", None)) is list:
            request.x = compact(x)
        elif (
            x is None
            and isinstance(X := getattr(request, "X", None), Array)
            and X.shape > (MAX_BATCH_ROWS + 1,)
        ):
            raise LimitError(
                f"a batch of {X.shape[0]:,} rows is over the limit of {MAX_BATCH_ROWS:,}; split it"
            )
        key, request.key = request.key, NO_KEY  # it is the sender's own business, not the journal's
        return request, self._read_key(key)

    def decode_request(self, message: bytes) -> Any:
        """The same, at any size."""
        try:
            return self._decode_request(message)
        except _UNREADABLE as error:
            fault = error
        try:
            if isinstance(fault, msgspec.ValidationError) and _AT_ROWS.search(str(fault)):
                return self._decode_request(self._with_rows_spelled_out(message))
        except _UNREADABLE as error:
            fault = error if "unknown field" in str(fault) else fault  # or else it was meant for no row
        raise self._refusal(message, fault) from None

    def _with_rows_spelled_out(self, message: bytes) -> bytes:
        """A decoder cannot take both a packed array and any object in one place, so rows take this way."""
        fields: dict[str, Any] = self._decode(message, type=dict[str, msgspec.Raw])
        for name in fields.keys() & PLAIN_ROWS.keys():
            fields[name] = spell_out_rows(self._decode(fields[name], type=PLAIN_ROWS[name]))
        return self.encode(fields)

    def check_size(self, message: bytes) -> None:
        if len(message) > MAX_MESSAGE_BYTES:
            raise LimitError(
                f"a message of {len(message):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}; split it"
            )
        unpacked = len(message)
        if unpacked > MAX_UNPACKED_BYTES:
            with suppress(*_UNREADABLE):
                packed = len(self._decode(message, type=_Bulk).X.data)
                unpacked -= packed * 4 // 3 if self is JSON else packed  # JSON holds bytes as base64
        if unpacked > MAX_UNPACKED_BYTES:
            raise LimitError(
                f"a message has {unpacked:,} bytes outside a packed batch, over the limit of "
                f"{MAX_UNPACKED_BYTES:,}; pack the vectors or split the batch"
            )
        if self is JSON and message.count(b"[") + message.count(b"{") > MAX_JSON_CONTAINERS:
            raise LimitError(f"a message has over {MAX_JSON_CONTAINERS:,} lists and objects; split the batch")

    def key_of(self, message: bytes) -> Any:
        """The key of a request that was refused, if it can be had."""
        with suppress(InputError, *_UNREADABLE):
            return self._read_key(self._decode(message, type=_Keyed).key)
        return None

    def model_of(self, message: bytes) -> str:
        """The model that a refused request was meant for, or an empty name."""
        with suppress(*_UNREADABLE):
            return self._decode(message, type=_Addressed).model
        return ""

    def _read_key(self, raw: msgspec.Raw) -> Any:
        if len(raw) > MAX_KEY_BYTES:
            raise LimitError(f'"key" takes {len(raw):,} bytes, over the limit of {MAX_KEY_BYTES:,}')
        try:
            key = self._decode(raw) if raw else None
        except _UNREADABLE as error:
            raise ProtocolError(f'"key" cannot be read: {error!s:.200}') from None
        if len(raw) > MAX_NESTING and _nests_deeper(key, MAX_NESTING):
            raise LimitError(f'"key" nests deeper than the limit of {MAX_NESTING} levels')
        return key

    def _refusal(self, message: bytes, error: Exception) -> OpenKNNError:
        if isinstance(error, RecursionError):
            return LimitError("the message nests too deeply")
        try:
            op = self._decode(message, type=_Heading).op
        except _UNREADABLE as fault:
            return ProtocolError(f'a request is a JSON or msgpack object with an "op": {fault!s:.200}')
        if op not in OPERATIONS:
            return ProtocolError(f'"op" is {op!r:.80}; choose from {", ".join(OPERATIONS)}')
        return (LimitError if "length <=" in str(error) else InputError)(f"{op}: {error!s:.200}")


def _leaving_x(request: Any) -> Any:
    name = request.operation.name
    return msgspec.defstruct(name, [("x", msgspec.Raw)], bases=(request,), tag=name)


_decode_leaving_x = msgspec.msgpack.Decoder(
    reduce(operator.or_, (_leaving_x(each.request) for each in OPERATIONS.values() if "x" in each.parameters))
).decode


def _skim(message: bytes) -> Any:
    """The request with `x` left in msgpack, if that is a list of floats: a Python object for each is slow."""
    if _LONG_LIST not in message:
        return None
    try:
        request = _decode_leaving_x(message)
    except _UNREADABLE:
        return None
    return request if is_float_list(request.x) else None


def _nests_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_nests_deeper(item, levels - 1) for item in items)


JSON, MSGPACK = Codec("json"), Codec("msgpack")
read_reply = msgspec.msgpack.Decoder(Reply).decode


def codec_of(message: bytes) -> Codec:
    return MSGPACK if message[:1] in _MSGPACK_MAPS else JSON


def write_request(request: Request | list[Request]) -> bytes:
    """A request as Python sends and journals it."""
    try:
        return MSGPACK.encode(request)
    except RecursionError:
        raise LimitError("an argument nests too deeply; flatten it") from None
    except (OverflowError, UnicodeError, msgspec.EncodeError) as error:
        raise InputError(f"an argument cannot be encoded: {error}") from None
