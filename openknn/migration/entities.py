"""An EntityResolver's state of format 1. Its entities stand until the next review learns the fields anew."""

import numpy as np
from anyascii import anyascii

from openknn.archive import State

_WHOLE = 16  # the novelty of a record that resembled no other
_FIELD_END = "\x1f"


def upgraded(old: State) -> State:
    index = old["index"]
    ends = np.cumsum(index["lengths"])
    if len(index["text"]) != (ends[-1] if len(ends) else 0) or (index["lengths"] < 0).any():
        raise ValueError("the records' lengths do not fit their text")
    texts = [
        _respelt(index["text"][start:end].tobytes())
        for start, end in zip(ends - index["lengths"], ends, strict=True)
    ]
    trust = index["trust"].astype(np.float64)
    fields = {"ids": index["ids"], "shape": np.ones_like(trust), "agreement": trust, "rarity": 0 * trust}
    return {
        "format": 2,
        **{name: old[name] for name in ("options", "fields", "sources", "grouping")},
        "refs": [],
        "index": {
            **{name: index[name] for name in ("entity", "source", "parent", "calls", "call_scores")},
            "novelty": np.where(index["parent"] < 0, _WHOLE, 0).astype(np.int32),
            "text": np.frombuffer(b"".join(texts), np.uint8),
            "lengths": np.array(list(map(len, texts)), np.int64),
            "fields": fields,
        },
        "calibration": {
            "compared": old["compared"],
            "next_review": old["next_review"],
            "shares": np.zeros(0),
        },
    }


def _respelt(text: bytes) -> bytes:
    if text.isascii():
        return text
    return _FIELD_END.join(map(_with_syllables_apart, text.decode().split(_FIELD_END))).encode()


def _with_syllables_apart(value: str) -> str:
    """Format 1 ran the sounds of a value's ideographs together, and listed the ideographs after them."""
    pieces, rest = [], value
    for ideograph in (character for character in value if not character.isascii()):
        sound = anyascii(ideograph).lower()
        if sound and sound in rest:
            before, _, rest = rest.partition(sound)
            pieces += [before, sound]
    return " ".join([*pieces, rest])
