"""An evaluation in words and tables, for a terminal and for a web page."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from html import escape
from typing import NamedTuple

import msgspec

from openknn.cli.evaluation.scores import Confusion, Evaluation
from openknn.cli.terminal import aligned, counted, inert, percent

_COMPARISON = "Beside other rules"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin: 2rem 0 .4rem }
p { color: #555; margin: .4rem 0 }
svg { width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
td, th { padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #ddd; text-align: left }
.number { text-align: right }
"""


class _Section(NamedTuple):
    title: str
    rows: list[list[str]]  # the first names the columns, unless it is empty
    is_number: list[bool]
    note: str = ""


def as_text(evaluation: Evaluation) -> str:
    parts = [textwrap.fill(inert(evaluation.method), 100)]
    for title, rows, is_number, note in _sections(evaluation):
        columns = [list(map(inert, column)) for column in zip(*filter(None, rows), strict=True)]
        lines = [*aligned(columns, is_number), *textwrap.wrap(note, 98)]
        parts.append("\n  ".join([title, *lines]))
    return "\n\n".join(parts)


def as_json(evaluation: Evaluation) -> str:
    figures = msgspec.to_builtins(evaluation)
    for score in figures["scores"]:
        del score["curve"]
    return json.dumps(figures)


def as_html(evaluation: Evaluation, picture: str) -> str:
    """One file that needs no other, with an SVG picture of the trade-off."""
    body = [f"<h1>What to expect of openknn</h1><p>{escape(inert(evaluation.method))}</p>"]
    for title, (header, *rows), is_number, note in _sections(evaluation):
        table = "".join(
            [_html_row("th", header, is_number), *(_html_row("td", row, is_number) for row in rows)]
        )
        body.append(f"<h2>{escape(title)}</h2><table>{table}</table><p>{escape(note)}</p>")
        body += [picture] * (title == _COMPARISON)
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>openknn evaluation</title><style>{_STYLE}</style>"
    return "\n".join([f'<!doctype html><html lang="en"><head>{head}</head><body>', *body, "</body></html>\n"])


def _html_row(tag: str, cells: list[str], is_number: list[bool]) -> str:
    kinds = (' class="number"' * flag for flag in is_number)
    row = "".join(
        f"<{tag}{kind}>{escape(inert(cell))}</{tag}>" for cell, kind in zip(cells, kinds, strict=False)
    )
    return row and f"<tr>{row}</tr>"


def _sections(evaluation: Evaluation) -> Iterator[_Section]:
    known = {
        "named right": evaluation.named_right,
        "misnamed": evaluation.misnamed,
        "turned away": evaluation.false_reject,
    }
    if evaluation.known_rows:
        yield _shares(f"Of {counted(evaluation.known_rows, 'row')} of known classes", known)
    if (let_in := evaluation.false_accept) is not None:
        unseen = {"flagged as novel or ood": 1 - let_in, "taken for a known class": let_in}
        yield _shares(f"Of {counted(evaluation.stranger_rows, 'row')} of unseen classes", unseen)
    yield _outlook(evaluation)
    if evaluation.known_rows and (evaluation.stranger_rows or evaluation.classes > 1):
        yield _comparison(evaluation)
    yield from _pairs("Known classes that are confused", evaluation.confused)
    yield from _pairs("Unseen classes that pass for known ones", evaluation.mistaken)


def _shares(title: str, shares: Mapping[str, float | None]) -> _Section:
    return _Section(title, [[], *([percent(share), name] for name, share in shares.items())], [True, False])


def _outlook(evaluation: Evaluation) -> _Section:
    rates, is_forecast = evaluation.rates, evaluation.false_reject_range is not None
    ranges = evaluation if is_forecast else rates
    kinds = [
        ("known, turned away", evaluation.false_reject, rates.false_reject, ranges.false_reject_range),
        ("unseen, let in", evaluation.false_accept, rates.false_accept, ranges.false_accept_range),
    ]
    rows = [
        [kind, percent(measured), percent(expected), " to ".join(map(percent, ends or [None]))]
        for kind, measured, expected, ends in kinds
    ]
    note = "The model's rates are its own forecast. " + (
        "The range takes in that forecast's doubt, and how the rounds differed."
        if is_forecast
        else "So is the range; if what was measured lies outside it, these rows are unlike its examples."
    )
    header = ["rows", "measured", "model's rates", "range"]
    return _Section("What to expect of later rows", [header, *rows], [False, True, True, True], note)


def _comparison(evaluation: Evaluation) -> _Section:
    rows = [["rule", "accuracy", "at equal risk", "at any risk", "open-set error"]]
    for score in evaluation.scores:
        shares = (
            score.accuracy,
            score.named_right,
            score.curve[-1] if score.curve else None,
            score.open_set_error,
        )
        rows.append([score.rule, *map(percent, shares)])
    if not evaluation.stranger_rows:
        note = "No row is of an unseen class. Evaluate the model without a file to have classes hidden."
        return _Section(_COMPARISON, [row[:2] for row in rows], [False, True], note)
    note = (
        "Accuracy turns no row away. The others are measured with classes unseen, so fewer to confuse. "
        "'At equal risk' is the share named right under a threshold that lets in as many unseen rows as "
        "openknn did, and 'at any risk' under none: the dots and the right ends of the curves. "
        "Open-set error is the chance that a known row is misnamed, or looks stranger than an unseen one."
    )
    return _Section(_COMPARISON, rows, [False, True, True, True, True], note)


def _pairs(title: str, pairs: list[Confusion]) -> Iterator[_Section]:
    rows = [[str(pair.label), str(pair.taken_for), f"{pair.rows:,}", percent(pair.share)] for pair in pairs]
    if rows:
        yield _Section(
            title, [["class", "taken for", "rows", "of the class"], *rows], [False, False, True, True]
        )
