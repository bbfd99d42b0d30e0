"""Streaming open-set recognition: is this something I know, or something new?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openknn.density import Density as Density
    from openknn.entities import EntityResolver as EntityResolver
    from openknn.plain import as_plain as as_plain
    from openknn.recognition.recognizer import Recognizer as Recognizer
    from openknn.recognition.verdict import Status as Status
    from openknn.recognition.verdict import Verdict as Verdict
    from openknn.recognition.verdict import Verdicts as Verdicts
    from openknn.regression import Regressor as Regressor
    from openknn.search.store import Store as Store
    from openknn.service.async_client import AsyncClient as AsyncClient
    from openknn.service.client import Client as Client
    from openknn.tracking import Tracker as Tracker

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
    "as_plain": "plain",
}
_MODULES = ("errors", "metric", "ray", "river", "sklearn")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"openknn.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'openknn' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"openknn.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
