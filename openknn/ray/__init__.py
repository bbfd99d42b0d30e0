"""Past one machine: a Store, and a Recognizer's points, spread over Ray actors. See docs/ray.md."""

from openknn.ray.store import ShardedStore

__all__ = ["ShardedStore"]
