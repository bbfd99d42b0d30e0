"""A model's examples, fetched page by page and written as rows."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from openknn.cli.labelling import Spelling, as_written
from openknn.cli.tables import Writer, exports

_PAGE_VALUES, _PAGE_ROWS = 2**20, 2**13
_FIELDS = "id", "label", "ref", "session", "weight", "origin", "meta"
_TYPES = {"id": pl.Int64, "weight": pl.Float64}


def pages(model: Any, **filters: Any) -> Iterator[list[Any]]:
    """The examples in parts of bounded size. There is at least one part."""
    limit = min(max(_PAGE_VALUES // (model.width or 1), 1), _PAGE_ROWS)
    yield (page := model.examples(limit=limit, **filters))
    while page and (page := model.examples(after=page[-1].id, limit=limit, **filters)):
        yield page


def filters(model: Any, label: str | None, session: str | None) -> dict[str, Any]:
    """The keywords of `examples` for what a user has typed."""
    meant = None if label is None else Spelling(model.classes).label(label)
    return {"label": meant, "session": session_meant(model, session)}


def session_meant(model: Any, text: str | None) -> str | int | None:
    """The integer for "7", unless the model has a session that is the text."""
    if text is None or as_written(text) == text:
        return text
    is_text = any(model.examples(session=text, origin=origin, limit=1) for origin in (None, "observed"))
    return text if is_text else as_written(text)


def write(model: Any, out: Writer, is_export: bool, **filters: Any) -> int:
    """Write the examples, and return their number. An export has the types and the vectors too."""
    fields = [*_FIELDS, *["text"] * bool(model.options.get("keep_texts")), *exports.TYPE_COLUMNS * is_export]
    names, width, count = model.columns, model.width or 1, 0
    worded = model.categories
    for page in pages(model, **filters):
        rows = [{name: _field(example, name) for name in fields} for example in page]
        features = _features(page, names, worded, width, out.format) if is_export else {}
        if out.format == "jsonl":
            cells = {name: column.to_list() for name, column in features.items()}
            out.write_objects(
                [row | {name: cells[name][at] for name in cells} for at, row in enumerate(rows)]
            )
        else:
            rows = list(map(exports.as_cells, rows))
            rows = list(map(_guarded, rows)) if is_export and out.format != "parquet" else rows
            frame = pl.DataFrame(rows, {name: _TYPES.get(name, pl.String) for name in fields})
            out.write(frame.hstack([column.alias(name) for name, column in features.items()]))
        count += len(page)
    return count


def _features(
    examples: Sequence[Any], names: list[str] | None, worded: Container[str], width: int, format: str
) -> dict[str, pl.Series]:
    """As float64, whose shortest digits read back exactly whatever the type was."""
    if names and examples and examples[0].row is not None:
        columns = {name: [example.row[name] for example in examples] for name in names}
        return {
            f"{exports.VECTOR}.{name}": _words(cells, format)
            if name in worded
            else pl.Series(cells, dtype=pl.Float64)
            for name, cells in columns.items()
        }
    vectors = np.array([example.vector for example in examples], float).reshape(len(examples), width)
    if not names:
        return {exports.VECTOR: pl.Series(vectors)}
    return {
        f"{exports.VECTOR}.{name}": pl.Series(column) for name, column in zip(names, vectors.T, strict=True)
    }


def _words(cells: list[Any], format: str) -> pl.Series:
    return pl.Series(
        cells if format in ("jsonl", "parquet") else list(map(exports.guarded, cells)), dtype=pl.String
    )


def _field(example: Any, name: str) -> Any:
    if name in exports.TYPE_COLUMNS:
        return exports.TYPE_NAMES.get(type(getattr(example, name.removesuffix("_type"))))
    return getattr(example, name)


def _guarded(row: dict[str, Any]) -> dict[str, Any]:
    texts = (
        name for name, cell in row.items() if isinstance(cell, str) and row.get(f"{name}_type") != "integer"
    )
    return row | {name: exports.guarded(row[name]) for name in texts}
