"""The callers' own names for records."""

import reprlib
from collections import Counter
from typing import Any

from openknn.errors import InputError
from openknn.records import as_column, as_ref, for_each_row


class Refs:
    """Each record's ref, and the record of each ref."""

    def __init__(self) -> None:
        self.by_record: dict[int, str] = {}
        self.records: dict[str, int] = {}

    def attach(self, record: int, ref: str | None) -> None:
        if ref is not None:
            self.by_record[record] = ref
            self.records[ref] = record

    def detach(self, record: int) -> None:
        if record in self.by_record:
            del self.records[self.by_record.pop(record)]


def as_optional_ref(ref: Any) -> str | None:
    return None if ref is None else as_ref(ref)


def as_distinct_refs(refs: Any, count: int) -> list[str | None]:
    """A checked ref, or None, for each of `count` rows."""
    checked = for_each_row(as_optional_ref, as_column(refs, "refs", count))
    for ref, rows in Counter(filter(None, checked)).most_common(1):
        if rows > 1:
            raise InputError(f"{rows} rows have the ref {reprlib.repr(ref)}; give each a ref of its own")
    return checked
