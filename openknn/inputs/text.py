"""Text embedding models, loaded by name through fastembed."""

import functools
import os
import reprlib
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from openknn.errors import InputError
from openknn.search.parallel import thread_count

_LOADING = threading.Lock()  # fastembed's list of models is global
_BATCH = 32  # texts at a time, each padded to the longest; memory grows with the square of that length
_PROBE = "Seven visitors asked the way to the harbour, and one was known to us."
_TOLERANCE = 0.1  # a share of the vector's length; processors round differently, most of all in int8

_fingerprints: dict[str, np.ndarray] = {}


def encode(name: str, items: Iterable[Any], expected: np.ndarray | None = None) -> Any:
    """The items, with each text replaced by its embedding. The others are taken to be vectors already.

    `expected` is the `fingerprint` that the encoder had when a model's vectors were made.
    """
    if hasattr(items, "shape") and len(items.shape) == 2:
        return items
    items = list(items)
    rows = [row for row, item in enumerate(items) if isinstance(item, str)]
    if not rows:
        return items
    for row, item in enumerate(items):
        if not np.ndim(item) and not (isinstance(item, str) and item.strip()):
            raise InputError(f"row {row} is {reprlib.repr(item)}, which holds no text; fill it in or drop it")
    with _LOADING:
        model = _load(name)
    found = _fingerprints[name] = _probe(model)
    if expected is not None and not _are_alike(found, expected):
        raise InputError(
            f"encoder {name!r} gives other vectors than when this model learned; restore its former files, "
            "or move the model to the new ones with `reembed`"
        )
    rows.sort(key=lambda row: len(items[row]))
    for batch in (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)):
        texts = [items[row].encode(errors="replace").decode() for row in batch]  # lone surrogates stop it
        for row, vector in zip(batch, model.embed(texts), strict=True):
            items[row] = vector.astype(np.float32)
    return items


def fingerprint(name: str) -> np.ndarray | None:
    """The vector that an encoder gives one fixed text. None until this process has used the encoder."""
    return _fingerprints.get(name)


@functools.lru_cache(maxsize=4)
def _probe(model: Any) -> np.ndarray:
    (vector,) = model.embed([_PROBE])
    return vector.astype(np.float32)


def _are_alike(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape:
        return False
    return bool(np.linalg.norm(found - expected) <= _TOLERANCE * np.linalg.norm(expected))


@functools.lru_cache(maxsize=4)
def _load(name: str) -> Any:
    try:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from huggingface_hub.constants import HF_HOME
    except ImportError:
        raise InputError(f"encoder {name!r} needs fastembed; install openknn's `text` extra") from None
    threads = thread_count()
    if name.lower() not in (known["model"].lower() for known in TextEmbedding.list_supported_models()):
        # fastembed does not read `dim`, and the first vector will tell it.
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)
    try:
        # fastembed's own default is the temporary folder, from which the files would be fetched anew.
        folder = os.environ.get("FASTEMBED_CACHE_PATH") or str(Path(HF_HOME, "fastembed"))
        return TextEmbedding(name, cache_dir=folder, threads=threads)
    except Exception as error:  # the hub, the network and the runtime each have kinds of their own
        raise InputError(
            f"cannot load encoder {name!r} ({error}); name one of fastembed's models, "
            "or a Hugging Face repository that has onnx/model.onnx"
        ) from error
