"""How far a model can be merged before its errors grow, found on a copy without some test examples.

Holding an example out of a merged model would take its prototype along, and overstate the loss.
"""

import numpy as np

from openknn.recognition.calibration.fitting import scrambled
from openknn.recognition.model import Model
from openknn.recognition.points.examples import TAUGHT, Examples
from openknn.recognition.points.neighbours import neighbours
from openknn.recognition.pruning.merging import cuts_down_to
from openknn.recognition.scoring.scorer import Neighbourhood, decide, score
from openknn.recognition.verdict import KNOWN, OOD

BLOCK = 512
_SHARES = (0.5, 0.25, 0.1, 0.05)  # of the points, to try in turn
_ACCURACY_LOSS, _ERROR_GROWTH = 0.003, 0.1  # the second is a share of the open-set error
_FEWEST_TESTS, _MOST_TESTS, _TEST_SHARE = 100, 3_000, 0.2


def harmless_share(model: Model) -> float:
    """The least share of the points that the model can keep, or 1 if it has too few examples to tell.

    Errors grow faster the more is merged. So the first step is taken unless it clearly costs too much, and
    each further one only if it clearly does not.
    """
    gallery = model.gallery
    ids = gallery.column("ids")[(gallery.column("origins") == TAUGHT) & (gallery.column("codes") >= 0)]
    ids = ids[np.argsort(model.upkeep.sample.priority(ids))[: min(int(_TEST_SHARE * len(ids)), _MOST_TESTS)]]
    if len(ids) < _FEWEST_TESTS:
        return 1.0
    tests, draft, kept = gallery.examples(gallery.index.slots_of(ids)), model.draft(), 1.0
    draft.take_out(ids)
    size, before = draft.size, _losses(draft, tests)
    allowed = np.array([_ACCURACY_LOSS, _ERROR_GROWTH * before[1].mean() + 1 / len(ids)])
    for share in _SHARES:
        for cut in cuts_down_to(draft.gallery, ids[:0], int(share * size), BLOCK):
            draft.cut(cut)
        growth = _losses(draft, tests) - before
        noise = 2 * growth.std(axis=1) / np.sqrt(len(ids))
        if (growth.mean(axis=1) + (-noise if kept == 1 else noise) > allowed).any():
            break
        kept = share
    return kept


def _losses(model: Model, tests: Examples) -> np.ndarray:
    """For each test example, whether it misses its name, and its part in the open-set error."""
    scorer, gallery = model.scorer, model.gallery
    known = scorer.many(tests.vectors)[0]
    if gallery.n_classes > 1:
        points = gallery.transform.project(tests.vectors)
        others = Neighbourhood(
            points, *neighbours(gallery, points, scorer.voting.depth, ("codes", tests.codes))
        )
        strangers = decide(
            score(gallery, scorer.voting, scorer.rule.slope, others).scores, scorer.rule
        ).summary
    else:
        strangers = scorer.many(scrambled(tests.vectors, len(tests.ids)))[0]
    is_missed = known["candidate"] != tests.codes
    # Merging widens the gaps between points, and no calibration moves a distance that the user has set.
    if model.options.threshold is not None:
        is_missed |= known["status"] != KNOWN
    elif model.options.ood_threshold is not None:
        is_missed |= known["status"] == OOD
    novelties = np.where(is_missed, np.inf, known["novelty"])
    return np.stack(
        [is_missed, np.searchsorted(np.sort(strangers["novelty"]), novelties, "right") / len(novelties)]
    )
