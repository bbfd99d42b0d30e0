"""The edits that users ask for, by id, ref and label, in terms of the model's own."""

import os
import reprlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from openknn.errors import InputError, NotFoundError
from openknn.labels import Label, as_label
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.recognition.model import Model
from openknn.recognition.points.changes import ClassesJoined
from openknn.recognition.points.examples import INFERRED, MERGED, TAUGHT, Examples, denial
from openknn.recognition.tables import Use
from openknn.recognition.verdict import NONE
from openknn.records import BLANK, Record, is_several
from openknn.settings import is_id

_NO_WAY_BACK = "a merged point cannot be taken apart again, but `forget` deletes its whole class"


def teach(
    model: Model, vectors: np.ndarray, labels: list[Label], weights: Any, records: list[Record | None] | None
) -> Examples:
    """Store examples. One whose ref is in use takes that point's place, unless it is there as it is."""
    examples, finish = begin_teaching(model, vectors, labels, weights, records)
    finish()
    return examples


def begin_teaching(
    model: Model, vectors: np.ndarray, labels: list[Label], weights: Any, records: list[Record | None] | None
) -> tuple[Examples, Callable[[], None]]:
    """`teach`, but for the upkeep that follows, which it returns."""
    examples = Examples.of(np.full(len(vectors), NONE), vectors, weights=weights)
    rows = np.arange(len(vectors))
    if records is not None:
        refs = [(record or BLANK).ref for record in records]
        if twice := [ref for ref, count in Counter(refs).items() if count > 1 and ref is not None]:
            first = refs.index(twice[0])
            raise InputError(
                f"rows {first} and {refs.index(twice[0], first + 1)} both have the ref"
                f" {reprlib.repr(twice[0])}; give each example its own"
            )
        examples.ids[:] = [model.records.ids.get(ref, NONE) for ref in refs]
        rows = np.setdiff1d(rows, _unchanged(model, examples, labels, records))
    if not len(rows):
        return examples, lambda: None
    if len(rows) == len(vectors):
        return examples, model.store_many(examples, labels, records, None)
    news, records = examples.take(rows), records and [records[row] for row in rows]
    finish = model.store_many(news, [labels[row] for row in rows], records, None)
    examples.ids[rows], examples.codes[rows] = news.ids, news.codes
    return examples, finish


def deny(model: Model, x: Any, label: Any, record: Record | None) -> int:
    code, vector = denial(model.codebook.find(label)), model.admit(x, Use.KEEP)
    gallery, id = model.gallery, model.records.ids.get((record or BLANK).ref, NONE)
    point = gallery.transform.project_one(vector)
    if id == NONE:
        id = model.new_ids()
    elif is_example(model, id):
        raise InputError(
            f"ref {reprlib.repr((record or BLANK).ref)} is an example's; give the denial another"
        )
    else:
        model.take_out(np.array([id]))
    if record is not None:
        model.records.assign({id: record})
    gallery.add(id, vector, point, code, 1.0, (record or BLANK).session_code)
    return id


def remove(model: Model, keys: Any) -> None:
    ids = find(model, keys)
    if len(ids):
        n_reserved = len(model.upkeep.sample.ids)
        codes = model.take_out(ids)
        model.changed(len(codes) or n_reserved - len(model.upkeep.sample.ids), codes)


def retract(model: Model, label: Any) -> int:
    """Remove the self-labelled points of one class, or of all. Return their number."""
    code = None if label is None else model.codebook.find(label)
    if not model.size:
        return 0
    is_meant = model.gallery.column("origins") & INFERRED > 0
    if code is not None:
        is_meant &= model.gallery.column("codes") == code
    ids = model.gallery.column("ids")[is_meant]
    model.changed(len(ids), model.take_out(ids))
    return len(ids)


def relabel(model: Model, keys: Any, label: Any) -> None:
    ids, label = find(model, keys), as_label(label)
    if not len(ids):
        return
    slots = model.gallery.index.slots_of(ids)
    observed = ids[slots < 0]
    if len(reserved := np.intersect1d(observed, model.upkeep.sample.ids)):
        raise NotFoundError(f"point {reserved[0]} has been merged or dropped, and can only be removed")
    if len(stored := ids[slots >= 0]):
        model.check_labels([label])
        code = model.encode([label] * len(stored), stored.tolist())[0]
        vacated = model.recode(slots[slots >= 0], code)
        model.changed(len(stored), vacated)
    if len(observed) and model.observations:
        examples, records = Examples.of(observed, model.observations.vectors(observed)), model.records.by_id
        model.add_many(examples, [label] * len(observed), list(map(records.get, observed.tolist())), None)


def rename(model: Model, old: Any, new: Any) -> None:
    codebook, gallery = model.codebook, model.gallery
    code, new = codebook.find(old), as_label(new)
    codebook.assign({code: None})
    codebook.check([new])
    if (target := codebook.code_of(new)) is None:
        codebook.assign({code: new})
        return
    slots = gallery.slots_of_classes([code])
    gallery.recode(slots, np.where(gallery.column("codes")[slots] == code, target, denial(target)))
    model.tell(ClassesJoined(code, target))
    model.refit(Upkeep.after_joining, target)


def find(model: Model, keys: Any) -> np.ndarray:
    """The distinct ids of one or several points, given by id or ref, that can be removed or relabelled."""
    keys = (keys.tolist() if hasattr(keys, "tolist") else keys) if is_several(keys) else [keys]
    ids = np.array(list(dict.fromkeys(id_of(model, key) for key in keys)), np.int64)
    if not len(ids):
        return ids
    if model.gallery is None:
        raise _no_such_id(model, int(ids[0]))
    slots = model.gallery.index.slots_of(ids)
    if len(missing := ids[slots < 0]):
        missing = np.setdiff1d(missing, model.upkeep.sample.ids)
        if len(missing := np.setdiff1d(missing, model.observations.ids if model.observations else [])):
            raise _no_such_id(model, int(missing[0]))
    if len(merged := ids[slots >= 0][model.gallery.column("origins")[slots[slots >= 0]] & MERGED > 0]):
        raise InputError(f"point {merged[0]} has been merged with others, and {_NO_WAY_BACK}")
    return ids


def id_of(model: Model, key: Any) -> int:
    """The id that an id or a ref stands for. An id is not looked up."""
    if is_id(key):
        return int(key)
    if not isinstance(key, str | os.PathLike):
        raise _no_such_id(model, key)
    if (id := model.records.ids.get(os.fspath(key))) is None:
        raise NotFoundError(
            f"no point has the ref {reprlib.repr(key)}; `examples` lists those that exist{_if_pruned(model)}"
        )
    return id


def stored(model: Model, keys: Any) -> Examples:
    """The points of the gallery that these ids or refs stand for, of which there is at least one."""
    ids = [id_of(model, key) for key in keys]
    slots = model.gallery.index.slots_of(ids) if model.scorer else np.full(len(ids), NONE)
    if slots.min() < 0:
        raise NotFoundError(f"no stored point has id {ids[slots.argmin()]}; use an id that `learn` returned")
    return model.gallery.examples(slots)


def is_example(model: Model, id: int) -> bool:
    """Whether a point that the model holds is an example, and no denial or observation."""
    slot = model.gallery.index.slot_of(id)
    return bool(model.gallery.column("codes")[slot] >= 0) if slot >= 0 else id in model.upkeep.sample.ids


def _unchanged(
    model: Model, examples: Examples, labels: list[Label], records: list[Record | None]
) -> list[int]:
    """The rows that the model holds just as they are. It fills in their codes."""
    ids, same = examples.ids.tolist(), []
    rows = {id: row for row, id in enumerate(ids) if id != NONE and model.records.by_id[id] == records[row]}
    if not rows:
        return []
    slots, reserve = model.gallery.index.slots_of(list(rows)), model.upkeep.sample.reserve
    held = model.gallery.examples(slots[slots >= 0])
    if reserve is not None:
        held = held.joined(
            reserve.examples.take(np.isin(reserve.examples.ids, np.array(list(rows))[slots < 0]))
        )
    for id, vector, code, weight, origin, _ in zip(*held, strict=True):
        row = rows[id]
        fades = model.options.half_life or model.options.max_points
        weight = examples.weights[row] if fades else weight
        is_alike = (code, weight, origin) == (
            model.codebook.code_of(labels[row]),
            examples.weights[row],
            TAUGHT,
        )
        if is_alike and np.array_equal(vector, examples.vectors[row]):
            same.append(row)
            examples.codes[row] = code
    return same


def _no_such_id(model: Model, key: Any) -> NotFoundError:
    return NotFoundError(
        f"no stored point has id {reprlib.repr(key)}; use an id that `learn` returned,"
        f" or that of a recent observation{_if_pruned(model)}"
    )


def _if_pruned(model: Model) -> str:
    return "" if model.upkeep.sample.reserve is None else f". Pruning may have merged it: {_NO_WAY_BACK}"
