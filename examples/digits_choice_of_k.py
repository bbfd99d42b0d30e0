"""Handwritten digits, and how K is chosen. Needs the `sklearn` extra, which ships the digits.

K starts at 5 for a plain vote and at 32 for the local one, and moves only for a gain beyond chance.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from openknn import Recognizer

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
is_taught, is_known = y < 8, y_test < 8  # 8 and 9 stay unseen

for vote in "uniform", "local":
    model = Recognizer(vote=vote)
    model.learn_many(X[is_taught], y[is_taught])
    tuning = model.tune()
    print(f"The {vote} vote's open-set error, in validation on the training digits:")
    for k, error in tuning.curve:
        print(
            f"  K = {k:2}  {error:6.2%}  {'#' * round(1_000 * error)}", "<- chosen" * (k == tuning.chosen.k)
        )
    labels = model.recognize_many(X_test).label
    named = (labels == y_test)[is_known].mean()
    turned_away = sum(label is None for label in labels[~is_known]) / sum(~is_known)
    print(f"  On test digits: {named:.1%} of 0 to 7 named, {turned_away:.1%} of 8 and 9 turned away.\n")
