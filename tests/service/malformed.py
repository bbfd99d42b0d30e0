"""A seeded supply of messages that a server must refuse."""

import json
import random

import msgspec

from openknn.service.operations import OPERATIONS

X = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
# Each is valid for a model of width 6 with the class "ada". Every fault below spoils each of them.
VALID = [
    {"op": "recognize", "x": X},
    {"op": "observe", "x": X},
    {"op": "learn", "x": X, "label": "ada", "weight": 1.0, "ref": "a", "meta": 1, "session": 1},
    {"op": "learn_many", "X": [X, X], "y": ["ada", "bo"], "weights": [1, 2]},
    {"op": "observe_many", "X": [X]},
    {"op": "enroll", "label": "bo", "X": [X]},
    {"op": "deny", "x": X, "label": "ada"},
    {"op": "relabel", "id": 0, "label": "bo"},
    {"op": "rename", "old": "ada", "new": "bo"},
    {"op": "remove", "id": 0},
    {"op": "forget", "label": "ada"},
    {"op": "prune", "keep": 0.5},
    {"op": "set_metric", "metric": "cosine"},
]
_VECTORS = [
    *(None, "text", 7, {}, [], X[:5], [*X, 7], [*X[:5], None], [*X[:5], "6"], [*X[:5], [6]]),
    *([*X[:5], value] for value in (float("nan"), float("inf"), 1e300)),
    *({"shape": shape, "data": bytes(24)} for shape in ([], [5], [-6], [2**40, 0], [1, 1, 6], [2, 3])),
    {"shape": [6], "data": bytes(23)},
    {"shape": [6], "data": b"\xff" * 24},
    {"shape": [6], "data": bytes(48), "dtype": "object"},
]
_LABELS = [None, 1.5, [["ada"]], {"a": 1}, "a" * 1_001, 2**64 - 1]
_IDS = [None, -1, 10**9, 2**63 - 1, 2**64 - 1, "0", 0.5, [0, 10**9], [[0]], True]
FAULTS = {
    "op": [None, 3, "", "LEARN", "__class__", "save", "load", "state", ["learn"], {"op": "ping"}],
    "x": _VECTORS,
    "X": [None, 7, X, [[]], [[X]], {"shape": [2**31 - 1, 0], "data": b""}, *([X, x] for x in _VECTORS)],
    "y": [None, "ab", [], ["ada"], ["ada", 1, 2], [True, 1], *(["bo", label] for label in _LABELS)],
    "weight": ["1", -1, [1], float("nan"), float("inf")],
    "weights": [1, [1], [1, -1], [1, "2"], [1, float("nan")]],
    "keep": ["half", -1, [0.5], float("nan")],
    "metric": [3, "taxi", {"file": b"OPENKNN\0"}, {"file": "/etc/passwd"}, {"path": "m"}],
    "id": _IDS,
    "ref": [7, "", "a" * 1_001, ["a"]],
    "meta": ["a" * 5_000, [[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]],
    "session": [0.5, True, "", [1]],
    **dict.fromkeys(["label", "old", "new"], _LABELS),
}
ENVELOPE_FAULTS = {
    "model": [None, 3, "../x", "absent", "a" * 65],
    "detail": ["all", 3],
    "client": ["without seq", 3],
    "seq": [1, -1, "1"],
    "key": [json.loads("[" * 40 + "]" * 40)],
    "path": ["/tmp/x"],
}
BOMBS = [
    *(b"", b"\x80", b"{}", b"[]", b"null", b"\xff\xfe{\x00", b'{"op":"\xff"}', b'{"op":"ping"}{'),
    b'{"key":' + b"[" * 5_000,
    b"\x81\xa3key" + b"\x91" * 5_000,
    b"\x82\xa2op\xa4ping\xa3key\xdd\xff\xff\xff\xff",
    b"\x82\xa2op\xa5learn\xa1x\xdd\x7f\xff\xff\xff",
    b"\x82\xa2op\xa4ping\xa3key\xc6\xff\xff\xff\xff",
    b"\xdf\xff\xff\xff\xff",
    b'{"op":"remove","id":' + b"9" * 5_000 + b"}",
    b"\x80\x04\x95\x05\x00\x00\x00\x00\x00\x00\x00K\x01.",  # a pickle
]


def messages(model, count, seed=0):
    chance = random.Random(seed)
    yield from BOMBS
    for _ in range(count - len(BOMBS)):
        request = chance.choice(VALID) | {"model": model}
        encode = chance.choice([msgspec.msgpack.encode, msgspec.json.encode])
        kind = chance.random()
        if kind < 0.6:
            field = chance.choice([field for field in request if field in FAULTS])
            message = encode(request | {field: (value := chance.choice(FAULTS[field]))})
            # JSON spells NaN as null, which leaves an optional argument out.
            yield msgspec.msgpack.encode(request | {field: value}) if isinstance(value, float) else message
        elif kind < 0.7:
            field = chance.choice(list(ENVELOPE_FAULTS))
            yield encode(request | {field: chance.choice(ENVELOPE_FAULTS[field])})
        elif kind < 0.75:
            yield encode({"op": chance.choice(list(OPERATIONS)), "model": model, "unheard_of": 1})
        elif kind < 0.9:
            whole = encode(request)
            yield whole[: chance.randrange(len(whole))]
        else:
            yield chance.choice([b"", b"{", b"\x83"]) + chance.randbytes(chance.randrange(2, 200))
