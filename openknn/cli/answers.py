"""Verdicts as rows of a table."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from openknn.cli.rows import Batch, Rows
from openknn.cli.sources import Source
from openknn.cli.tables import Block, Writer
from openknn.cli.terminal import counted, progress
from openknn.recognition.monitoring.reasons import Explanation, in_words
from openknn.recognition.verdict import KNOWN, NONE, SUMMARY, Status, Verdicts

_DIGITS = 6


def answer(
    rows: Rows,
    judge: Callable[..., Verdicts],
    out: Writer,
    nearest: bool,
    observing: bool = False,
    explain: Callable[..., list[Explanation]] | None = None,
) -> str:
    """Write a verdict for each row as soon as it is known, and return a tally."""
    tally = np.zeros(len(Status), int)
    count = 0  # of the rows that have been written

    def blank() -> dict[str, Any]:
        columns = _columns(Verdicts(np.zeros(0, SUMMARY), np.zeros(0), []), nearest, observing, rows.flaws)
        return columns | ({"why": []} if explain else {})

    def write_error(block: Block, message: str) -> None:
        nonlocal count
        columns = {name: [None] for name in blank()} | {"status": ["error"]}
        reason = {"error": [message]} if out.format == "jsonl" else {}  # a table's header has no room for it
        out.write(_ids(block, None, rows.id_columns, count, list(columns)) | columns | reason)
        count += 1

    rows.forgive(write_error)
    with progress("Judging") as bar:
        for batch in rows:
            with batch.placing_errors():
                verdicts = judge(batch.X, **batch.marks)
            if sys.stdout.isatty():
                bar.clear()
            columns = _columns(verdicts, nearest, observing, rows.flaws)
            columns |= {"why": _reasons(batch, verdicts, explain)} if explain else {}
            out.write(_ids(batch.block, batch.source, rows.id_columns, count, list(columns)) | columns)
            count += len(verdicts)
            tally += np.bincount(verdicts.summary["status"], minlength=len(Status))
            bar.update(len(verdicts))
    if not count:
        out.write({name: [] for name in rows.id_columns or ["row"]} | blank())
    shares = ", ".join(f"{count:,} {status}" for status, count in zip(Status, tally.tolist(), strict=True))
    return f"{counted(int(tally.sum()), 'row')}: {shares}"


def label_series(labels: Sequence[Any]) -> pl.Series:
    """A column holds one type, so labels of several types are written as text."""
    if len({type(label) for label in labels if label is not None}) > 1:
        labels = [None if label is None else str(label) for label in labels]
    return pl.Series(list(labels))


def _ids(
    block: Block, source: Source | None, ids: list[str], before: int, taken: list[str]
) -> dict[str, Any]:
    if source and source.name:
        return {"file": [str(source.path)] * len(block), "row": [str(line) for line in block.lines]}
    if not ids:
        return {"row": before + np.arange(1, len(block) + 1)}
    table = block.table
    titles = ("id" if name in table.unnamed and len(ids) == 1 else name for name in ids)
    return {
        f"input_{title}" if title in taken else title: block.frame[name]
        for title, name in zip(titles, ids, strict=True)
    }


def _columns(verdicts: Verdicts, nearest: bool, observing: bool, flaws: list[str]) -> dict[str, Any]:
    summary = verdicts.summary
    _, firsts, positions = np.unique(summary["candidate"], return_index=True, return_inverse=True)
    labels = label_series([*verdicts[firsts].candidate, None])
    columns: dict[str, Any] = {
        "status": pl.Series([status.value for status in Status]).gather(summary["status"]),
        "label": labels.gather(np.where(summary["status"] == KNOWN, positions, len(firsts))),
        "candidate": labels.gather(positions),
        **{name: pl.Series(summary[name]).round(_DIGITS) for name in ("probability", "p_value", "novelty")},
        "ambiguous": pl.Series(summary["ambiguous"]),
    }
    if observing:
        columns |= {"observation": summary["id"], "group": pl.Series(summary["group"]).replace(NONE, None)}
    columns |= _nearest(verdicts) if nearest else {}
    return columns | {name: _named_columns(verdicts, name) for name in flaws}


def _named_columns(verdicts: Verdicts, field: str) -> pl.Series:
    if verdicts.flaws is None:
        return pl.repeat(None, len(verdicts), dtype=pl.String, eager=True)
    return pl.Series([names or None for names in getattr(verdicts, field)], dtype=pl.List(pl.String))


def _reasons(batch: Batch, verdicts: Verdicts, explain: Callable[..., list[Explanation]]) -> pl.Series:
    """For the rows that are not known."""
    rows, reasons = np.flatnonzero(verdicts.summary["status"] != KNOWN), np.full(len(verdicts), None)
    if len(rows):
        explanations = explain(dataclasses.replace(batch, values=batch.values[rows]).X)
        reasons[rows] = [in_words(each.features) for each in explanations]
    return pl.Series(reasons.tolist(), dtype=pl.String)


def _nearest(verdicts: Verdicts) -> dict[str, Any]:
    firsts = [
        (near.ids[0], near.refs[0], near.distances[0]) if near.ids else [None] * 3
        for near in verdicts.neighbors
    ]
    types = {"nearest": pl.Int64, "nearest_ref": pl.String, "distance": pl.Float64}
    frame = pl.DataFrame(firsts, types, orient="row")
    return frame.with_columns(pl.col("distance").round(_DIGITS)).to_dict()
