"""Multi-object tracking: is this detection something I follow, or something new?"""

from openknn.tracking.tracker import Track, Tracker

__all__ = ["Track", "Tracker"]
