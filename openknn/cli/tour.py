"""The demonstration: a server learns, meets a class that it never saw, enrols it, and is pruned."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from river.datasets import ImageSegments

from openknn.cli.terminal import counted
from openknn.service.client import Client
from openknn.service.process import ServerProcess

_UNSEEN, _SHOTS = "path", 5
_LABELLED_SHARE = 0.6
_PATIENCE = 600  # seconds for one reply, on a slow machine that has yet to compile


def tour() -> Iterator[str]:
    """Lines to print, each as soon as it has been measured."""
    rng = np.random.default_rng(0)
    X, y = _segments(rng)
    is_unseen = y == _UNSEEN
    is_taught = ~is_unseen & (rng.random(len(y)) < _LABELLED_SHARE)
    is_asked = ~is_unseen & ~is_taught
    yield f"{len(X):,} patches of outdoor photos, with {X.shape[1]} features each (UCI Image Segmentation)."
    yield "Starting a server. The first run ever compiles its kernels, which takes a while."
    with ServerProcess("--memory") as server, Client(server.address, _PATIENCE) as client:
        yield from _learn(client, X[is_taught], y[is_taught])
        yield from _observe(client, X[~is_taught], y[~is_taught])
        yield from _enrol(client, X[is_unseen], X[is_asked], y[is_asked])
        yield from _junk(client, rng.permuted(X[:200], axis=1))
        yield from _prune(client, X[is_asked], y[is_asked])
    yield "\nNext, on your own data: openknn learn my.knn train.csv --label COLUMN"


def _segments(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled, and without the repeated rows that would flatter every figure."""
    labels = {tuple(features.values()): label for features, label in ImageSegments()}
    order = rng.permutation(len(labels))
    return np.array(list(labels))[order], np.array(list(labels.values()), object)[order]


def _learn(client: Any, X: np.ndarray, y: np.ndarray) -> Iterator[str]:
    yield f"\n1. Learn {len(X):,} labelled rows, one message each, with no options set."
    for x, label in zip(X, y, strict=True):
        client.learn(x, label)
    yield f"   Classes: {', '.join(sorted(client.classes))}. It is never shown {_UNSEEN!r}."


def _observe(client: Any, X: np.ndarray, y: np.ndarray) -> Iterator[str]:
    yield f"\n2. Stream {len(X):,} unlabelled rows, {_UNSEEN!r} among them."
    verdicts, seconds = [], []
    for x in X:
        start = time.perf_counter()
        verdicts.append(client.observe(x))
        seconds.append(time.perf_counter() - start)
    labels, is_unseen = np.array([verdict.label for verdict in verdicts]), y == _UNSEEN
    is_flagged = np.array([verdict.status != "known" for verdict in verdicts])
    right, flagged = _share((labels == y)[~is_unseen]), is_flagged[~is_unseen].mean()
    yield f"   Known classes: {right} named right, {flagged:.0%} turned away."
    yield f"   {_UNSEEN!r}: {_share(is_flagged[is_unseen])} flagged as not known."
    if groups := client.groups():
        truth = dict(zip((verdict.id for verdict in verdicts), is_unseen, strict=True))
        largest = max(groups, key=lambda group: group.size)
        purity = np.mean([truth[member] for member in largest.members])
        found = f"It found {counted(len(groups), 'group')} of novel rows."
        yield f"   {found} The largest has {largest.size}, of which {purity:.0%} are {_UNSEEN!r}."
    yield f"   Median round trip: {1e3 * np.median(seconds):.2f} ms."


def _enrol(client: Any, unseen: np.ndarray, X: np.ndarray, y: np.ndarray) -> Iterator[str]:
    yield f"\n3. Enrol {_UNSEEN!r} from {_SHOTS} examples."
    client.enroll(_UNSEEN, unseen[:_SHOTS])
    verdicts = client.recognize_many(unseen[_SHOTS:])
    right, flagged = _share(verdicts.label == _UNSEEN), (verdicts.status != "known").mean()
    yield f"   Its other rows: {right} named right, {flagged:.0%} still flagged."
    yield f"   The old classes: {_share(client.recognize_many(X).label == y)} named right."


def _junk(client: Any, X: np.ndarray) -> Iterator[str]:
    yield "\n4. Send junk: real rows with their columns shuffled."
    statuses = client.recognize_many(X).status
    flagged, accepted = _share(statuses == "ood"), (statuses == "known").mean()
    yield f"   {flagged} flagged as ood, {accepted:.0%} taken for a known class."


def _prune(client: Any, X: np.ndarray, y: np.ndarray) -> Iterator[str]:
    yield "\n5. Prune to half of the points."
    report = client.prune(0.5)
    sizes = f"{report.before.points:,} points became {report.after.points:,}"
    yield f"   {sizes}. The old classes: {_share(client.recognize_many(X).label == y)} named right."


def _share(flags: np.ndarray) -> str:
    return f"{flags.sum():,} of {len(flags):,} ({flags.mean():.0%})"
