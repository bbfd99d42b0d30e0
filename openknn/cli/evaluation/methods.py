"""The two ways to evaluate: by hiding classes of one set, and by testing a model on another."""

import msgspec
import numpy as np

from openknn.cli.evaluation.scores import Evaluation, evaluated, likely_range
from openknn.cli.evaluation.trials import ROUNDS, Trial, coded, rounds, taught, trial
from openknn.cli.sampling import Sample, stored_sample
from openknn.cli.terminal import counted, progress
from openknn.recognition.recognizer import Recognizer


def by_hiding(model: Recognizer, sample: Sample, name: str) -> Evaluation:
    """How new models with this one's options fare on the sample."""
    options = {option: value for option, value in model.options.items() if option != "encoder"}
    labels, y = coded(sample.y)
    # A hidden class cannot be confused with the rest, so errors among known classes need rounds of their own.
    whole: list[Trial] = []
    hiding: list[Trial] = []
    kinds = [whole, hiding] if len(labels) > 1 else [whole]
    with progress("Evaluating", len(kinds) * ROUNDS, "rounds") as bar:
        rates = (model if len(model) else taught(sample.X, y, sample.sessions, options)).rates
        for trials in kinds:
            for each in rounds(sample.X, y, sample.sessions, options, hiding=trials is hiding):
                trials.append(each)
                bar.update()
    method = (
        f"{_rows(sample, name)}, in {counted(len(labels), 'class', 'classes')}. In each of "
        f"{counted(len(whole), 'round')}, a new model was taught without a quarter of each class's "
        f"{'sessions' if sample.sessions.any() else 'rows'}, and was then asked about them."
    )
    if hiding:
        method += f" In {len(hiding)} more, some classes were hidden from it too."
    if len(labels) == 2:
        method += " That left it one class, so a model of both may treat unseen rows quite differently."
    if hasattr(options.get("metric"), "has_seen"):
        method += (
            " The model's metric was learned beforehand, so these figures flatter it if it saw these rows."
        )
    rejected = [~each.is_accepted for each in whole]
    let_in = [each.is_accepted[each.is_stranger] for each in hiding]
    return msgspec.structs.replace(
        evaluated(whole, hiding or whole, labels, method, rates),
        false_reject_range=likely_range(rejected, rates.false_reject_range),
        false_accept_range=likely_range(let_in, rates.false_accept_range, of_strangers=True),
    )


def by_testing(model: Recognizer, sample: Sample, name: str) -> Evaluation:
    """How this model fares on the sample. Its peers learn from its stored points."""
    stored = stored_sample(model)
    labels, codes = coded(np.concatenate([stored.y, sample.y]))
    outcome = trial(model, labels, stored.X, codes[: len(stored.y)], sample.X, codes[len(stored.y) :])
    method = f"The model as it is, asked about {_rows(sample, name)}."
    return evaluated([outcome], [outcome], labels, method, model.rates)


def _rows(sample: Sample, name: str) -> str:
    share = f"{len(sample.X):,} of the " * (len(sample.X) < sample.total)
    return f"{share}{counted(sample.total, 'row')} of {name}"
