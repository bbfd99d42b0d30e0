"""How often a Recognizer at recall 0.95 gives the verdict that it gives with exact search.

A fifth of the classes are kept out of training, so that the test rows hold both known and new ones.
"""

from search_setup import set_parser

# isort: split
import numpy as np

from openknn import Recognizer


def agreement(X: np.ndarray, y: np.ndarray, Q: np.ndarray) -> float:
    known = np.isin(y, np.unique(y)[::5], invert=True)
    answers = []
    for recall in 1.0, 0.95:
        model = Recognizer(recall=recall)
        model.learn_many(X[known], y[known].tolist())
        answers.append([(verdict.status, verdict.label) for verdict in model.recognize_many(Q)])
    return float(np.mean([exact == approximate for exact, approximate in zip(*answers, strict=True)]))


if __name__ == "__main__":
    arguments = set_parser(__doc__, "clinc150 banking77 mnist").parse_args()
    for name in arguments.sets:
        arrays = np.load(arguments.data / f"{name}.npz")
        share = agreement(arrays["X_train"].astype("f4"), arrays["y_train"], arrays["X_test"].astype("f4"))
        print(f"{name:12} {share:.2%} of verdicts agree", flush=True)
