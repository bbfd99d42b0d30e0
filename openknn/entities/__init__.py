"""Entity resolution: is this record somebody I know, or somebody new?"""

from openknn.entities.resolver import EntityResolver
from openknn.entities.results import Match, Move, Resolution

__all__ = ["EntityResolver", "Match", "Move", "Resolution"]
