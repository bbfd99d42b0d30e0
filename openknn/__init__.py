"""Streaming open-set recognition: is this something I know, or something new?"""

from importlib import import_module
from typing import Any

# Names load on first use, so that a client or `openknn --help` does not wait for numba.
_HOMES = {
    "AsyncClient": "service.async_client",
    "Client": "service.client",
    "Density": "density",
    "EntityResolver": "entities",
    "Recognizer": "recognition.recognizer",
    "Regressor": "regression",
    "Status": "recognition.verdict",
    "Store": "search.store",
    "Tracker": "tracking",
    "Verdict": "recognition.verdict",
    "Verdicts": "recognition.verdict",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'openknn' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"openknn.{_HOMES[name]}"), name)
    return value
