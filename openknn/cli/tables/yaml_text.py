"""YAML, read for what people mean by it: `yes`, `007` and `12:30` are texts, and `1e-3` is a number."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from openknn.cli.tables.galleries import Gallery
from openknn.cli.tables.objects import MAX_NESTING, Document, as_object, whole
from openknn.cli.tables.text import MAX_LINE
from openknn.errors import InputError, LimitError

_KEY = r"[^\s:][^:\n]*+:"
_LIST = rf"- .*\n *+(- |{_KEY}\s|\Z)"
_IN_BRACKETS = r" ++[\[{](.*[],}])? *+(#.*)?\n"
_BELOW = rf" *+([|>&]\S*+)? *+(#.*)?\n( *+-\s| ++({_KEY}\s|\[))"
# A marker, a list or, after any plain settings, a key that leads to more than a plain value.
_OPENING = re.compile(rf"---\s|%YAML|{_LIST}|({_KEY} .*\n){{0,20}}?{_KEY}({_IN_BRACKETS}|{_BELOW})")
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,29})(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_WORDS = {
    "": None,
    "~": None,
    "null": None,
    ".nan": float("nan"),
    ".inf": float("inf"),
    "-.inf": float("-inf"),
}


def opens(text: str) -> bool:
    """Whether a text starts as YAML does, rather than as a table or as lines of prose."""
    return bool(_OPENING.match(re.sub(r"(?m)^[ \t]*+(#.*|```.*)?\n", "", text[:100_000])))


def read_yaml(name: str, pieces: Iterator[str], gallery: Gallery | None) -> Document:
    text = re.sub(r"(?m)^```.*", "", whole(pieces, name))
    builder = _Builder(text)
    try:
        documents = builder.documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else builder.line
        cure = "use plain spaces, not tabs or no-break ones, and put quotes around a text with ': ' or signs"
        raise InputError(f"{name}, line {line} is not valid YAML: {error.problem}; {cure}") from None
    except (yaml.YAMLError, ValueError) as error:
        kind = LimitError if isinstance(error, LimitError) else InputError
        raise kind(f"{name}, line {builder.line}: {' '.join(str(error).split())}") from None
    table = Document(name, [document for document in documents if document is not None], gallery)
    table.is_typed = False
    return table


class _Builder:
    """Builds lists and dicts from the parser's events, with bounds on their depth and on what aliases add."""

    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with its size
        self._size = 0
        self.line = 1

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._node(next(self._events), 0) for _ in starts]

    def _node(self, event: Any, depth: int, is_key: bool = False) -> Any:
        self.line, before = event.start_mark.line + 1, self._size
        if depth > MAX_NESTING:
            raise LimitError(f"it nests more than {MAX_NESTING} deep; flatten it")
        if isinstance(event, yaml.AliasEvent):
            return self._repeated(event.anchor or "")
        if event.tag and "python" in event.tag:
            raise ValueError("it holds a Python object; save plain lists, as `tolist()` gives")
        if isinstance(event, yaml.ScalarEvent):
            node = event.value if is_key or not event.implicit[0] else _plain(event.value)
            self._size += len(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = [self._node(item, depth + 1) for item in self._items()]
        else:
            node = as_object([self._pair(key, depth + 1) for key in self._items()])
        self._size += 1
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - before
        return node

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _pair(self, event: Any, depth: int) -> tuple[str, Any]:
        key = self._node(event, depth, is_key=True)
        if not isinstance(key, str) or key == "<<":
            raise ValueError("a key must be a plain name; write it out, or put it in quotes")
        return key, self._node(next(self._events), depth)

    def _repeated(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise ValueError(f"*{anchor} refers to nothing above it; put it in quotes if it is a text")
        node, size = self._anchors[anchor]
        self._size += size
        if self._size > MAX_LINE:
            raise LimitError(f"its aliases make it longer than {MAX_LINE:,} characters; use JSON Lines")
        return node


def _plain(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    return _WORDS.get(text.lower(), text)
