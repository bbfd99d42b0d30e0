"""What a map of a model shows, in the map's two coordinates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from openknn.cli.evaluation.trials import coded
from openknn.cli.pictures.projection import Projection
from openknn.cli.sampling import stored_sample
from openknn.cli.terminal import counted, listed
from openknn.errors import InputError
from openknn.inputs.columns import column_key
from openknn.recognition.recognizer import Recognizer
from openknn.recognition.verdict import KNOWN
from openknn.search.store import Store

_POINTS, _GROUPS, _MEMBERS = 5_000, 12, 300  # more would only hide each other
_GRID = 480, 360
_K, _REACH = 9, (0.02, 0.06)  # of a flat view's regions; the reach is a share of the map's side
_MARGIN = 0.12
_EXPLAINED = 200
_FLAT_VIEW = "A flat view of {:,} features, with regions of its own: classes that overlap here may be apart."
UNKNOWN = -1


@dataclass
class Chart:
    """Classes are given as positions in `labels`."""

    labels: list[Any]
    points: np.ndarray
    codes: np.ndarray
    is_pruned: np.ndarray
    groups: dict[int, np.ndarray]
    rows: np.ndarray  # those beyond the map are on its edge
    statuses: np.ndarray  # of the rows
    grid: tuple[np.ndarray, np.ndarray]  # the x and the y of the regions' samples
    regions: np.ndarray  # a class, or UNKNOWN
    cells: np.ndarray | None  # the id of the nearest point, if that alone decides
    axes: tuple[str, str]
    note: str


def charted(model: Recognizer, rows: Any, axes: Sequence[str], pruned: Recognizer | None) -> Chart:
    """`pruned` is a pruned copy of the model. The regions are then its own."""
    stored = stored_sample(model, _POINTS)
    rows = stored.X[:0] if rows is None else rows
    labels, codes = coded(stored.y)
    groups = _group_vectors(model)
    flatten, titles = _plane(model, axes, stored.X, codes, list(groups.values()))
    points, flat_groups = flatten(stored.X), {group: flatten(vectors) for group, vectors in groups.items()}
    is_pruned = ~np.isin(stored.ids, stored_sample(pruned).ids) if pruned else np.zeros(len(points), bool)
    grid = _grid(np.vstack([points, *flat_groups.values()]), flatten(rows))
    samples = np.stack(np.meshgrid(*grid), axis=-1).reshape(-1, 2)
    judge, note = pruned or model, ""
    statuses = judge.recognize_many(rows).summary["status"]
    is_flattened = stored.X.shape[1] != 2 or bool(axes)
    if not is_flattened:
        regions, cells = _regions(judge, samples, labels)
    else:
        kept, extent = stored_sample(judge, _POINTS), np.ptp(samples, axis=0)
        stand_in = _stand_in(flatten(kept.X) / extent, kept.y, model.options.get("k", _K))
        regions, cells = _regions(stand_in, samples / extent, labels)
        note = _FLAT_VIEW.format(stored.X.shape[1])
    if stored.total > len(points):
        note += f" {len(points):,} of {stored.total:,} points are shown."
    shape, flat_rows = _GRID[::-1], flatten(rows)
    shown_rows = flat_rows.clip(samples[0], samples[-1])
    if n_beyond := int((shown_rows != flat_rows).any(axis=1).sum()):
        note += f" On the edge: {counted(n_beyond, 'row')} from beyond the map."
    cells_of_rows = np.rint((shown_rows - samples[0]) / np.ptp(samples, axis=0) * np.subtract(_GRID, 1))
    x, y = cells_of_rows.astype(int).T
    is_hidden = (statuses != KNOWN) & (regions.reshape(shape)[y, x] != UNKNOWN)
    if is_flattened and is_hidden.any():
        note += _hidden_reasons(judge, rows[is_hidden], int((statuses != KNOWN).sum()))
    return Chart(
        *(
            labels,
            points,
            codes,
            is_pruned,
            flat_groups,
            shown_rows,
            statuses,
            grid,
            regions.reshape(shape),
        ),
        cells=cells.reshape(shape) if model.options.get("k") == 1 else None,
        axes=titles,
        note=note.strip(),
    )


def _hidden_reasons(model: Recognizer, rows: np.ndarray, n_rejected: int) -> str:
    """A note on rejected rows that the map shows within a class's region."""
    explanations = model.explain_many(rows[:: len(rows) // _EXPLAINED + 1], n=1)
    features = (feature for each in explanations for feature in each.features)
    firsts = Counter(feature.name for feature in features if feature.name not in model.categories)
    names = [name if isinstance(name, str) else name + 1 for name, _ in firsts.most_common(2)]
    return (
        f" This plane hides why {len(rows):,} of {counted(n_rejected, 'rejected row')} were rejected."
        + f" Try --axes with {listed(names)}." * bool(names)
    )


def _group_vectors(model: Recognizer) -> dict[int, np.ndarray]:
    largest = sorted(model.groups(), key=lambda group: -group.size)[:_GROUPS]
    if not largest:
        return {}
    held = model.state()["observations"]["held"]
    return {
        group.id: held["vectors"][np.isin(held["marks"]["id"], group.members[-_MEMBERS:])]
        for group in largest
    }


def _plane(
    model: Recognizer, axes: Sequence[str], X: np.ndarray, codes: np.ndarray, groups: list[np.ndarray]
) -> tuple[Any, tuple[str, str]]:
    """A function from vectors to the map's coordinates, and the names of those."""
    names = model.columns or [str(position) for position in range(1, X.shape[1] + 1)]
    if not axes and X.shape[1] != 2:
        # Groups count as classes, so that the plane parts them too.
        codes = np.concatenate([codes, *(np.full(len(each), -1 - at) for at, each in enumerate(groups))])
        return Projection(np.vstack([X, *groups]), codes), ("", "")
    keys = list(map(column_key, names))
    if missing := [axis for axis in axes if column_key(axis) not in keys]:
        raise InputError(f"the model has no feature {listed(missing)}; it has {listed(names, 20)}")
    if worded := [name for name in model.categories if column_key(name) in map(column_key, axes)]:
        raise InputError(f"{listed(worded)} holds categories; choose two columns of numbers")
    x, y = [keys.index(column_key(axis)) for axis in axes] or (0, 1)
    return lambda vectors: vectors[:, [x, y]], (names[x], names[y])


def _grid(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Around the points and the rows, except for a few that would shrink the rest to a dot."""
    inner = np.quantile(points, [0.02, 0.98], axis=0)
    reach, everything = np.ptp(inner, axis=0) / 2, np.vstack([points, rows])
    is_near = (everything >= inner[0] - reach) & (everything <= inner[1] + reach)
    spans = []
    for values, near, count in zip(everything.T, is_near.T, _GRID, strict=True):
        shown = values[near] if near.any() and len(points) > 50 else values
        margin = _MARGIN * np.ptp(shown) or 1
        spans.append(np.linspace(shown.min() - margin, shown.max() + margin, count))
    return spans[0], spans[1]


def _stand_in(points: np.ndarray, labels: np.ndarray, k: int) -> Recognizer:
    """A plain vote among the points as drawn, out to a distance that bridges the usual gaps between them."""
    (store := Store()).add_many(points)
    reach = np.quantile(store.search_many(points, 4).distances[:, -1], 0.95)
    model = Recognizer(k=k, vote="distance", threshold=float(np.clip(reach, *_REACH)))
    model.learn_many(points, labels)
    return model


def _regions(model: Recognizer, samples: np.ndarray, labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    codes = {label: code for code, label in enumerate(labels)}
    regions, cells = [], []
    for part in np.array_split(samples, 8):
        verdicts = model.recognize_many(part)
        by_code = np.array([codes.get(label, len(labels)) for label in verdicts.labels])
        regions.append(
            np.where(verdicts.summary["status"] == KNOWN, by_code[verdicts.summary["candidate"]], UNKNOWN)
        )
        cells.append(verdicts.evidence["id"][:, 0].copy())
    return np.concatenate(regions), np.concatenate(cells)
