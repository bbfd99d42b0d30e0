"""Text embedding models, loaded by name through fastembed."""

import functools
import reprlib
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from openknn.errors import InputError

_LOADING = threading.Lock()  # fastembed's list of models is global


def encode(name: str, items: Iterable[Any]) -> Any:
    """The items, with each text replaced by its embedding. The others are taken to be vectors already."""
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
    texts = [items[row].encode(errors="replace").decode() for row in rows]  # lone surrogates stop a tokenizer
    for row, vector in zip(rows, model.embed(texts), strict=True):
        items[row] = vector.astype(np.float32)
    return items


@functools.lru_cache(maxsize=4)
def _load(name: str) -> Any:
    try:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
    except ImportError:
        raise InputError(f"encoder {name!r} needs fastembed; install openknn's `text` extra") from None
    if name.lower() not in (known["model"].lower() for known in TextEmbedding.list_supported_models()):
        # fastembed does not read `dim`, and the first vector will tell it.
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)
    try:
        return TextEmbedding(name)
    except Exception as error:  # the hub, the network and the runtime each have kinds of their own
        raise InputError(
            f"cannot load encoder {name!r} ({error}); name one of fastembed's models, "
            "or a Hugging Face repository that has onnx/model.onnx"
        ) from error
