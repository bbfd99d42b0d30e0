"""A file or a pipe as text, in pieces that end at the end of a line."""

import codecs
import io
import os
import re
import select
from collections.abc import Iterator
from typing import Any

import charset_normalizer

from openknn.cli.tables.table import BLOCK_BYTES
from openknn.cli.terminal import say
from openknn.errors import InputError, LimitError

MAX_LINE = 64 * 2**20
# Likeliest first. A table has too few words to tell more of them apart.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SNIFFED_BYTES = 2**20
_FIRST_PAUSE, _PAUSE = 1.0, 0.02  # seconds of silence after which a pipe's rows are passed on


def gather(stream: Any, pause: float = _FIRST_PAUSE) -> bytes:
    """A block's worth of bytes, or fewer from a pipe that has fallen silent. Empty at the end."""
    if os.name != "posix" or stream.seekable():
        return stream.read(BLOCK_BYTES)
    data = bytearray()
    while len(data) < BLOCK_BYTES:
        if data and not select.select([stream], [], [], pause)[0] and b"\n" in data:
            break
        if not (more := stream.read1(2**20)):
            break
        data += more
    return bytes(data)


def pieces(stream: Any, head: bytes, name: str, encoding: str | None) -> Iterator[str]:
    """The text of `head` and the rest of the stream, with every kind of line end as a line feed."""
    encoding = encoding or _encoding_of(head, name)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    data, rest = head, ""
    while True:
        try:
            text = rest + decoder.decode(data, final=not data)
            if data and len(data) < BLOCK_BYTES and not text.endswith("\n") and _is_ready(stream):
                data = gather(stream, _PAUSE)  # so that a last line with no line end comes with the others
                text += decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise InputError(f"{name} is not {encoding} text throughout; pass its --encoding") from error
        end = text.rfind("\n") + 1 if data else len(text)
        if end:
            yield text[:end].removeprefix("\ufeff") + ("" if data or text.endswith("\n") else "\n")
        if not data:
            return
        if len(rest := text[end:]) > MAX_LINE:
            raise LimitError(f"{name} has a line of over {MAX_LINE:,} characters; put each row on its own")
        data = gather(stream, _PAUSE)


def _is_ready(stream: Any) -> bool:
    return stream.seekable() or (os.name == "posix" and bool(select.select([stream], [], [], 0)[0]))


def _encoding_of(head: bytes, name: str) -> str:
    whole_lines = re.match(rb"(?s).*[\r\n]\0?", head[:_SNIFFED_BYTES])
    sample = whole_lines[0] if whole_lines and len(head) > _SNIFFED_BYTES else head
    readings = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    )
    match = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if match is None or str(match).count("\0") > len(sample) / 4:
        raise InputError(f"{name} is neither a table nor text in a usual encoding; pass its --encoding")
    if match.encoding == "cp1252":
        say(f"Reading {name} as Western European text (cp1252). If it is not, pass its --encoding.")
    return match.encoding
