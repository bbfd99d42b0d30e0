"""Labels with their examples, as people nest them in JSON and YAML, spread out to a row for each example."""

import re
import reprlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from openknn.cli.tables.numerals import is_numeral
from openknn.cli.tables.table import LABEL_NAMES
from openknn.errors import InputError
from openknn.inputs.columns import column_key

Row = dict[str, Any]

_LABEL_KEYS = *LABEL_NAMES, "labels", "intent", "tag", "y"
_EXAMPLE_KEY = re.compile(
    r"(example|sample|text|pattern|utterance|(training)?phrase|vector|embedding|descriptor|encoding)s?"
)
# Rasa marks an entity as [words](kind), [words]{"entity": ...} or [words][{"entity": ...}, ...].
_ENTITY = re.compile(r"\[([^][]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\{[^][]+\}\])")
_PLAIN = {str, int, float, bool}
_RASA_KEYS = {"version", "nlu", "stories", "rules", "responses"}


@dataclass(frozen=True)
class Gallery:
    """Finds the examples in an object. The fields are the columns that the user or the model has named.

    >>> list(Gallery().rows({"hello": ["hi", "hey"], "bye": ["ciao"]}, is_alone=True))[1:]
    [{'label': 'hello', 'text': 'hey'}, {'label': 'bye', 'text': 'ciao'}]
    >>> list(Gallery().rows({"name": "ada", "faces": [[1, 2], [3, 4]]}, is_alone=False))
    [{'label': 'ada', 'faces': [1, 2]}, {'label': 'ada', 'faces': [3, 4]}]
    """

    label: str | None = None
    features: Collection[str] = ()  # as `column_key` gives them

    def rows(self, node: Row, is_alone: bool, is_under_label: bool = False) -> Iterator[Row]:
        """The object's rows, which is the object itself if it is one. `is_alone`: it is the whole file."""
        if _PLAIN.issuperset(map(type, node.values())):  # as most rows are, and quick to tell
            yield node
        elif is_alone and _is_rasa(node):
            yield from _rasa_rows(node.get("nlu") or [])
        elif is_alone and self._holds_columns(node):
            columns = self._labelled(node)
            yield from (dict(zip(columns, row, strict=True)) for row in zip(*node.values(), strict=True))
        elif is_alone and (content := self._wrapped(node)) is not None:
            for item in content if isinstance(content, list) else [content]:
                yield from self.rows(item, is_alone=item is content)
        elif self._maps_labels(node, is_alone):
            for label, examples in node.items():
                yield from ({"label": label} | row for row in self._examples(examples, label, "vector"))
        elif (key := self._examples_key(node)) is not None:
            shared = {name: cell for name, cell in node.items() if _is_scalar(cell)}
            shared = shared if is_under_label else self._labelled(shared)
            yield from (shared | row for row in self._examples(node[key], shared.get("label", key), key))
        else:
            yield node

    def _examples(self, node: Any, label: Any, column: str) -> Iterator[Row]:
        if isinstance(node, str):
            yield {column if self._is_feature(column) else "text": node}
        elif is_vector(node):
            yield {column: node}
        elif isinstance(node, list):
            items = [item for item in node if item is not None]
            for item in items:
                if isinstance(item, str) != isinstance(items[0], str) or not isinstance(
                    item, str | list | dict
                ):
                    odd = items[0] if isinstance(item, str) else item
                    raise InputError(
                        f"{reprlib.repr(odd)} is unlike the other examples of {label!r}; "
                        "correct it, or put it in quotes if it is a text"
                    )
                yield from self._examples(item, label, column)
        elif isinstance(node, dict):
            if all(map(is_vector, node.values())) and not any(map(self._names_examples, node)):
                yield from ({"ref": f"{label}/{key}", column: vector} for key, vector in node.items())
            else:
                yield from self.rows(node, is_alone=False, is_under_label=True)

    def _holds_columns(self, node: Row) -> bool:
        """As {"text": [...], "label": [...]} does."""
        if not all(isinstance(cells, list) for cells in node.values()):
            return False
        labels = next((cells for key, cells in node.items() if self._names_labels(key)), None)
        is_even = len({len(cells) for cells in node.values()}) == 1
        if labels and all(isinstance(cell, str | int) for cell in labels):
            if not is_even and (self.label or any(map(self._names_examples, node))):
                raise InputError(
                    f"the lists {reprlib.repr(list(node))} differ in length; give each row a label"
                )
            return is_even and len(node) > 1
        return False

    def _wrapped(self, node: Row) -> Any:
        """The one list of objects, or the one gallery, in a file such as {"version": 2, "intents": [...]}."""
        nested = [key for key, cell in node.items() if not _is_scalar(cell)]
        if len(nested) != 1 or self._is_feature(nested[0]):
            return None
        content = node[nested[0]]
        if isinstance(content, dict):
            return content if self._maps_labels(content, is_alone=True) and len(content) > 1 else None
        has_label = any(map(self._names_labels, node)) or "name" in node
        return content if _is_list_of(dict, content) and not has_label else None

    def _maps_labels(self, node: Row, is_alone: bool) -> bool:
        """Whether the keys are labels. Among other objects, {"a": [1, 2]} is a row with a vector."""
        filled = {key: cell for key, cell in node.items() if cell not in (None, [], {})}
        scalars = [key for key, cell in filled.items() if _is_scalar(cell)]
        kinds = set(map(_kind, filled.values()))
        if len(scalars) == len(filled) or len(kinds) > 1 or any(map(self._is_feature, node)):
            return False
        if (scalars or len(node) == 1) and any(map(self._names_examples, node)):
            return False
        if any(self._names_labels(key) and _is_scalar(cell) for key, cell in node.items()):
            return False
        if not is_alone:
            return kinds != {None} and all(map(_is_collection, filled.values()))
        if len(node) == 1 and is_vector(*node.values()):
            return False
        return kinds != {None} or all(_is_list_of(dict, cell) for cell in filled.values())

    def _examples_key(self, node: Row) -> str | None:
        """The key of the list of examples, in an object such as {"intent": "bye", "examples": [...]}."""
        lists = [key for key, cell in node.items() if _is_collection(cell) and _kind(cell)]
        lists += [
            key
            for key, cell in node.items()
            if cell in ([], None) and self._names_examples(key) and key.endswith("s")
        ]
        if not lists:
            return None
        if any(map(self._is_feature, node)):
            chosen = [key for key in lists if self._is_feature(key)]
        elif isinstance(node.get("text"), str) or any(map(is_vector, node.values())):
            return None  # it is an example itself, and the list only describes it
        else:
            chosen = [key for key in lists if _kind(node[key]) == "vector"]
            chosen = chosen or [key for key in lists if self._names_examples(key)] or lists * (len(node) <= 2)
        return chosen[0] if len(chosen) == 1 else None

    def _labelled(self, cells: Row) -> Row:
        """The cells, with the one that plainly holds the label called so."""
        if self.label or any(column_key(key) in LABEL_NAMES for key in cells):
            return cells
        keys = [key for key in cells if column_key(key) in _LABEL_KEYS]
        keys = keys or [key for key in cells if column_key(key) == "name"] or list(cells)
        return {"label" if keys == [key] else key: cell for key, cell in cells.items()}

    def _names_labels(self, key: str) -> bool:
        return column_key(key) in ([column_key(self.label)] if self.label else _LABEL_KEYS)

    def _names_examples(self, key: str) -> bool:
        return bool(_EXAMPLE_KEY.fullmatch(column_key(key))) or self._is_feature(key)

    def _is_feature(self, key: str) -> bool:
        return column_key(key) in self.features


def were_spread(rows: list[Row], nodes: list[Any]) -> bool:
    """Whether these rows are the examples that the nodes listed under labels."""
    return rows != nodes and all(_is_scalar(row.get("label", [])) for row in rows)


def is_vector(node: Any) -> bool:
    """Whether this is a list of numbers. Should one be missing or bad, the table says so and where."""
    if not isinstance(node, list):
        return False
    cells = [cell for cell in node[:8] if cell is not None]
    count = sum(
        isinstance(cell, int | float) or (isinstance(cell, str) and is_numeral(cell)) for cell in cells
    )
    are_texts = all(isinstance(cell, str) and "." not in cell for cell in cells)  # such as "911" and "112"
    return 2 * count > len(cells) and not are_texts


def _is_scalar(node: Any) -> bool:
    return not isinstance(node, list | dict)


def _is_collection(node: Any) -> bool:
    return isinstance(node, list) and not is_vector(node)


def _is_list_of(kind: type, node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(isinstance(item, kind) for item in node)


def _kind(node: Any) -> str | None:
    """Whether the examples in here are of "text" or "vector", if there are any."""
    if isinstance(node, str):
        return "text"
    if is_vector(node):
        return "vector"
    if isinstance(node, dict):
        kinds = {_kind(cell) for key, cell in node.items() if key == "text" or not _is_scalar(cell)}
        return "vector" if "vector" in kinds else "text" if "text" in kinds else None
    if isinstance(node, list):
        return next(filter(None, map(_kind, node)), None)
    return None


def _is_rasa(node: Row) -> bool:
    if "nlu" in node:
        return node["nlu"] is None or _is_list_of(dict, node["nlu"])
    return "version" in node and len(node) > 1 and node.keys() <= _RASA_KEYS


def _rasa_rows(entries: list[Row]) -> Iterator[Row]:
    """The intents' texts, without the marks around entities. Synonyms and lookups are no intents."""
    for entry in entries:
        if "intent" not in entry:
            continue
        examples = entry.get("examples") or []
        if isinstance(examples, str):
            examples = [line.strip().removeprefix("-") for line in examples.splitlines() if line.strip()]
        for example in examples if isinstance(examples, list) else [examples]:
            text = example.get("text") if isinstance(example, dict) else example
            if not isinstance(text, str | int | float):
                raise InputError(
                    f"{reprlib.repr(example)} in {entry['intent']!r} is no text; put it in quotes"
                )
            yield {"label": str(entry["intent"]), "text": _ENTITY.sub(r"\1", str(text)).strip()}
