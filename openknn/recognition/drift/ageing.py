"""Let examples fade: their weights halve at a steady pace, and in the end they go."""

import msgspec
import numpy as np

from openknn.recognition.calibration.sample import Sample
from openknn.recognition.points.gallery import Gallery

_STEPS = 4  # in a half-life
_HALF_LIVES = 4  # after which an example goes
_LASTING = 5  # of each class's newest points never go, so a quiet class stays known


class Ageing(msgspec.Struct):
    """Age is counted in examples learned, and goes up in steps, each of which touches every point."""

    examples: int = 0  # since the last step
    marks: list[int] = []  # the next id at each of the latest steps

    def expired(self, gallery: Gallery, sample: Sample, half_life: int, id: int) -> list[int]:
        """Count an example that is about to be stored. Return the ids of the points whose time is up."""
        step = -(-half_life // _STEPS)
        self.examples += 1
        if self.examples < step:
            return []
        self.examples, self.marks = 0, [*self.marks[-(_HALF_LIVES * half_life // step) :], id]
        oldest = self.marks[0] if len(self.marks) > _HALF_LIVES * half_life // step else 0
        ids, codes, factor = gallery.column("ids"), gallery.column("codes"), 0.5 ** (step / half_life)
        order = np.lexsort((ids, codes))
        is_lasting = np.ones(len(ids), bool)
        is_lasting[order[:-_LASTING]] = codes[order[:-_LASTING]] != codes[order[_LASTING:]]
        is_old = (ids < oldest) & (codes >= 0)
        gallery.reweigh(np.where(is_old, 1, factor))
        sample.reweigh(np.full(len(gallery.sizes), factor))
        sample.keep(lambda examples: examples.ids >= oldest)
        return ids[is_old & ~is_lasting].tolist()
