"""Rows with categories and blank cells, as the vectors that the rest of a model works on."""

import logging
import reprlib
from collections.abc import Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from openknn.checks import MAX_WIDTH
from openknn.errors import InputError
from openknn.inputs.cells import are_ids
from openknn.inputs.columns import Named, match
from openknn.inputs.layout import Layout
from openknn.inputs.rows import Gappy, as_dicts, table_of_batch, table_of_row
from openknn.labels import Label, as_label
from openknn.recognition import filling
from openknn.recognition.monitoring.reconstruction import refilled
from openknn.recognition.points import changes
from openknn.recognition.scoring.rule import p_values
from openknn.recognition.verdict import KNOWN, NOVEL, OOD, Flaws

if TYPE_CHECKING:
    from openknn.recognition.model import Model

_USUAL_FALSE_REJECT = 0.05
_FIRST_EXAMPLES = 2_048
_FEWEST_LONERS = 5  # categories with one example each, before they say that new ones are to be expected


class Use(Enum):
    """What a row is read for: a verdict alone, to be kept without a label, or to be an example."""

    ASK, KEEP, LEARN = range(3)


def read_one(model: "Model", x: Any, use: Use, label: Any) -> tuple[np.ndarray, Flaws | None] | None:
    """A vector without gaps, and its row's flaws. None unless `x` is to be read by column name."""
    layout = _layout_of(model)
    if model.intake.encoder is not None or (model.scorer and layout is None and type(x) is not Gappy):
        return None
    is_quick = layout and type(x) is dict and (use is Use.ASK or _takes_no_more(layout, x, use))
    if layout and is_quick and (vector := layout.quick(x)) is not None:
        return vector, None
    if type(x) is Gappy:
        vectors, flaws = _read_gappy(model, x, use)
    elif (table := table_of_row(x, layout.names if layout else None)) is not None:
        vectors, flaws = _read(model, table, use)
    else:
        return None
    if use is Use.LEARN:
        vectors = fill_by_class(model, vectors, [as_label(label)])
    return vectors[0], None if flaws is None else flaws[0]


def read_many(model: "Model", X: Any, use: Use) -> tuple[np.ndarray, np.ndarray | None] | None:
    """`read_one` for each row, except that rows to learn keep their gaps."""
    if type(X) is Gappy:
        return _read_gappy(model, X, use)
    layout = _layout_of(model)
    if model.intake.encoder is not None or (model.scorer and layout is None):
        return None
    if layout and isinstance(X, list | tuple) and (rows := as_dicts(X)):
        X = rows
        is_quick = use is Use.ASK or all(_takes_no_more(layout, row, use) for row in X)
        if is_quick and (vectors := layout.quick_many(X)) is not None:
            return vectors, None
    if hasattr(X, "to_list") or (table := table_of_batch(X, layout.names if layout else None)) is None:
        return None
    return _read(model, table, use, is_batch=True)


def fill_by_class(model: "Model", vectors: np.ndarray, labels: Sequence[Label]) -> np.ndarray:
    """Rows that were read to be learned, without their gaps."""
    if not np.isnan(vectors.max(initial=0)):
        return vectors
    layout = model.intake.layout or Layout([""] * vectors.shape[1], vectors.shape[1])
    return filling.by_class(model.gallery, layout, vectors, labels, model.codebook.codes)


def overrule(model: "Model", summary: Any, flaws: Flaws) -> None:
    """Correct one verdict's fields, which were reached on a vector that hides these flaws."""
    if model.size and (flaws.chance < 1 or flaws.is_thin):
        rule = model.scorer.rule
        summary["p_value"] = min(summary["p_value"], flaws.chance)
        summary["novelty"] = max(summary["novelty"], np.nextafter(rule.threshold, np.inf))
        if flaws.is_thin:  # filling in has made it a copy of an example, whose p-value is 1
            summary["p_value"] = min(summary["p_value"], *p_values(rule, np.array([summary["novelty"]])))
        if flaws.is_thin or summary["status"] == KNOWN:
            summary["status"], summary["ambiguous"] = OOD if flaws.is_thin else NOVEL, False


def middling(flaws: np.ndarray | None) -> Flaws | None:
    """For several looks at one thing: the flaws of the median row, so that a stray one does not decide."""
    if flaws is None:
        return None
    ranked = sorted(flaws, key=lambda own: (own.is_thin, -own.chance, len(own.missing)) if own else ())
    return ranked[(len(ranked) - 1) // 2]


def drop_unused_categories(model: "Model") -> None:
    """After points have gone: keep no word of a category that none of the others has."""
    layout, reserve = _layout_of(model), model.upkeep.sample.reserve
    if layout is None or not layout.flags:
        return
    unused = set(np.compress(_count(model, layout.flags, 1, with_denials=True) == 0, layout.flags).tolist())
    if reserve:
        unused = {flag for flag in unused if not reserve.examples.vectors[:, flag].any()}
    if unused and model.observations:
        is_observed = model.observations.vectors(model.observations.ids).any(axis=0)
        layout = layout.with_untaught(layout.untaught | unused)
        unused = {flag for flag in unused if not is_observed[flag]}
    if unused or layout is not model.intake.layout:
        model.assign(intake=model.intake.under(layout.without(unused)))


def _layout_of(model: "Model") -> Layout | None:
    return model.intake.layout if model.scorer else None


def _takes_no_more(layout: Layout, row: Any, use: Use) -> bool:
    """Whether a row that has the layout's columns can have nothing else for the model to keep."""
    if layout.empty or use is Use.KEEP:
        return not layout.empty
    return len(row) == len(layout.names) or all(type(row[key]) is str for key in row.keys() - layout.places)


def _read(
    model: "Model", table: Named, use: Use, is_batch: bool = False
) -> tuple[np.ndarray, np.ndarray | None]:
    layout = _layout_of(model)
    cells = table.select(layout.names if layout else None)
    if is_batch and cells.ndim != 2:
        raise InputError("expected a batch, got one row; wrap it in a list")
    if is_batch and not len(cells):
        return np.empty((0, model.width or 0)), None
    if layout is None:
        layout = _first_layout(model, table.columns, np.atleast_2d(cells), use)
        cells = cells if layout.names == table.columns else table.select(layout.names)
    elif use is not Use.ASK:
        if use is Use.LEARN:
            table.refuse_numbers_beside(layout.names)
        layout = _make_room(model, layout, cells, use)
    vectors = layout.vectors(cells)
    if use is Use.LEARN:
        if (is_void := np.isnan(vectors).sum(axis=1) + len(layout.empty) == len(layout.names)).any():
            row = f"row {is_void.argmax()}" if is_batch else "the row"
            raise InputError(f"{row} is blank in every column that the model uses; drop it")
        _adopt(model, layout.with_untaught(flag for flag in layout.untaught if not vectors[:, flag].any()))
        return vectors, None
    return _judged(model, layout, np.atleast_2d(cells), vectors)


def _read_gappy(model: "Model", rows: Gappy, use: Use) -> tuple[np.ndarray, np.ndarray | None]:
    vectors = np.atleast_2d(rows.values)
    if use is Use.LEARN:
        return vectors, None
    return _judged(model, Layout(rows.names, vectors.shape[1]), vectors, vectors)


def _judged(
    model: "Model", layout: Layout, cells: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    is_blank = np.isnan(vectors[:, : len(layout.names)])
    flaws = _flaws(model, layout, cells, vectors, is_blank)
    if not is_blank.any():
        return vectors, flaws
    vectors = filling.by_likeness(model.gallery, layout, vectors)
    if model.size:
        is_blank[:, [layout.places[name] for name in layout.categories]] = False
        vectors = refilled(model.gallery, vectors, is_blank)
    return vectors, flaws


def _first_layout(model: "Model", names: list[str], cells: np.ndarray, use: Use) -> Layout:
    match(names, names)  # refuses a name that is used twice
    layout = Layout.of(names, cells)
    if use is Use.ASK:
        return layout
    if left := [name for name in names if name not in layout.places]:
        logging.getLogger("openknn").warning(
            "not using the columns %s, which hold free text, ids or dates", reprlib.repr(left)
        )
    return _adopt(model, layout.with_untaught(layout.flags))


def _make_room(model: "Model", old: Layout, cells: np.ndarray, use: Use) -> Layout:
    """For the new categories of rows that are about to be kept, and for columns that were empty so far."""
    rows = np.atleast_2d(cells)
    layout = old.with_kinds(rows) if use is Use.LEARN or not model.size else old
    can_widen = isinstance(model.options.metric, str | None)
    layout = layout.with_categories(rows, MAX_WIDTH if can_widen else old.width, partial(_are_ids, model))
    if layout is old:
        return old
    vectors = layout.vectors(cells)  # a refusal should come before the costly part
    if layout.width > old.width:
        model.widen(layout.width)
    if begun := [layout.places[name] for name in sorted(old.empty - layout.empty - set(layout.categories))]:
        _backfill(model, begun, np.nanmedian(vectors[:, begun], axis=0))
    return _adopt(model, layout.with_untaught(old.untaught | (set(layout.flags) - set(old.flags))))


def _backfill(model: "Model", positions: list[int], values: np.ndarray) -> None:
    """Give a usual value to the examples from before a column had any. Observations from then go."""
    if model.observations:
        model.take_out(model.observations.ids)
    examples, reserve = model.gallery.examples(np.arange(len(model.gallery))), model.upkeep.sample.reserve
    examples.vectors[:, positions] = values
    if reserve is not None:
        reserved = reserve.examples.take(np.argsort(reserve.examples.ids))
        reserved.vectors[:, positions] = values
        model.tell(changes.Reembedded(reserved.ids, reserved.vectors))
    model.start_over(examples)


def _adopt(model: "Model", layout: Layout) -> Layout:
    if layout is not model.intake.layout:
        model.assign(intake=model.intake.under(layout))
    return layout


def _flaws(
    model: "Model", layout: Layout, cells: np.ndarray, vectors: np.ndarray, is_blank: np.ndarray
) -> np.ndarray | None:
    is_unseen, chances = np.zeros_like(is_blank), np.ones(len(layout.names))
    for flag in layout.doubtful if model.size else ():
        if (has_it := vectors[:, flag] > 0).any() and not _count(model, [flag], 1)[0]:
            column = layout.owners[flag]
            is_unseen[:, column] |= has_it
            chances[column] = _chance_of_new(model, list(layout.categories[layout.names[column]].values()))
    rows = np.flatnonzero((is_blank | is_unseen).any(axis=1))
    if not len(rows):
        return None
    flaws, names = np.full(len(vectors), None, object), np.array(layout.names, object)
    for row in rows.tolist():
        missing, unseen = tuple(names[is_blank[row]]), is_unseen[row].nonzero()[0].tolist()
        flaws[row] = Flaws(
            missing,
            {names[column]: str(cells[row, column]) for column in unseen},
            min((float(chances[column]) for column in unseen), default=1.0),
            2 * len(missing) > len(names) - len(layout.empty),
        )
    return flaws


def _are_ids(model: "Model", flags: list[int]) -> bool:
    """Whether a column's categories have not recurred. A few examples show that, and keep it cheap."""
    counts = _count(model, flags, 0)
    return are_ids(int(np.count_nonzero(counts)), int(counts.sum()))


def _count(model: "Model", flags: list[int], enough: int, with_denials: bool = False) -> np.ndarray:
    """How many examples have each of these flags. Beyond the first examples, a count may stop at `enough`."""
    gallery, positions, counts = model.gallery, np.array(flags, int), np.zeros(len(flags), int)
    slots, is_short = slice(0, _FIRST_EXAMPLES), np.ones(len(flags), bool)
    while slots.start < len(gallery) and is_short.any():
        has_it = gallery.features(positions[is_short], slots) != 0
        if not with_denials:
            has_it &= gallery.column("codes")[slots, None] >= 0
        counts[is_short] += has_it.sum(axis=0)
        slots, is_short = slice(slots.stop, 4 * slots.stop), counts < enough
    return counts


def _chance_of_new(model: "Model", flags: list[int]) -> float:
    """That a known row has a new category in a column (Good 1953), or 1 where that is nothing strange."""
    loners = int(np.count_nonzero(_count(model, flags, 2) == 1))
    is_usual = loners > (model.options.false_reject or _USUAL_FALSE_REJECT) * model.size
    return 1.0 if is_usual and loners >= _FEWEST_LONERS else (loners + 1) / (model.size + 2)
