"""The journals of format 1, which say neither what wrote them nor how far they were synced.

A record is its number, its payload's size and checksum, the checksum of those, the payload, and a last byte
that is zero until the call has succeeded.
"""

import struct
import zlib

_HEAD = struct.Struct("<QQII")
_CHECKED_BYTES = _HEAD.size - 4


def read(content: bytes, first: int) -> tuple[list[tuple[int, memoryview]], int, bool]:
    """Each whole record's offset and payload, where the last ends, and whether the rest is altered."""
    # Zeros at the end are a record still pending, or blocks that a power cut left unwritten.
    data = memoryview(content.rstrip(b"\0"))
    records: list[tuple[int, memoryview]] = []
    offset = 0
    while (start := offset + _HEAD.size) <= len(data):
        number, size, checksum, head_checksum = _HEAD.unpack_from(data, offset)
        if zlib.crc32(data[offset : offset + _CHECKED_BYTES]) != head_checksum:
            return records, offset, True
        if start + size >= len(data):
            break
        payload = data[start : start + size]
        if number != first + len(records) or zlib.crc32(payload) != checksum:
            return records, offset, True
        records.append((offset, payload))
        offset = start + size + 1
    return records, offset, False
