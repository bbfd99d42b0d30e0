"""Text through river's TF-IDF with word pairs: what hashing costs in accuracy, and memory a point.

Real texts are learned from `text_train` and predicted from `text_test`, beside exact cosine 1-NN on the
same dicts. Generated documents then show memory at a vocabulary of 50,000.
"""

from search_setup import np, resident_bytes, set_parser

# isort: split
from river.feature_extraction import TFIDF
from sklearn.feature_extraction import DictVectorizer
from sklearn.neighbors import KNeighborsClassifier

from openknn.river import OpenSetClassifier


def accuracy(name, arrays):
    order = np.random.default_rng(0).permutation(len(arrays["y_train"]))
    texts, labels, truth = arrays["text_train"][order].tolist(), arrays["y_train"][order], arrays["y_test"]
    words, model, rows = TFIDF(ngram_range=(1, 2)), OpenSetClassifier(abstain=False), []
    for text, label in zip(texts, labels, strict=True):
        words.learn_one(text)
        rows.append(words.transform_one(text))
        model.learn_one(rows[-1], label)
    queries = [words.transform_one(text) for text in arrays["text_test"].tolist()]
    X = DictVectorizer().fit_transform({str(key): value for key, value in x.items()} for x in rows + queries)
    exact = KNeighborsClassifier(1, metric="cosine").fit(X[: len(rows)], labels).score(X[len(rows) :], truth)
    ours = np.mean([model.predict_one(x) for x in queries] == truth)
    print(f"{name}: {X.shape[1]:,} terms; accuracy {ours:.3f}, exact 1-NN {exact:.3f}")


def memory():
    random, model = np.random.default_rng(0), OpenSetClassifier()
    marks = [resident_bytes()]
    for count in range(1, 20_001):
        model.learn_one(dict.fromkeys(random.integers(50_000, size=40).tolist(), 1), count % 4)
        if count % 5_000 == 0:
            marks.append(resident_bytes())
            print(f"{count:,} documents: {(marks[-1] - marks[-2]) / 5e6:.1f} kB for each of the last 5,000")


def main():
    options = set_parser(__doc__, "clinc150 banking77").parse_args()
    memory()  # first, while no freed memory is there to be used again
    for name in options.sets:
        accuracy(name, np.load(options.data / f"{name}.npz"))


if __name__ == "__main__":
    main()
