import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from openknn import Recognizer
from openknn.errors import DamagedFileError, InputError
from openknn.inputs.columns import Named, match

NAMES = ["mass", "Height", "age"]
RANDOM = np.random.default_rng(0)
LABELS = np.arange(60) % 3
ROWS = (RANDOM.integers(0, 9, (60, 3)) + 20 * np.eye(3)[LABELS]).astype(float)
FRAME = pd.DataFrame(ROWS, columns=NAMES)
SHUFFLED = FRAME[["age", "mass", "Height"]].rename(columns={"age": " AGE", "Height": "height"})


@pytest.fixture
def model():
    model = Recognizer()
    model.learn_many(FRAME, pd.Series(LABELS))
    return model


def lengths(word):
    return [len(word), word.count("a")]


BATCHES = {
    "lists": ROWS.tolist(),
    "column-major integers": np.asfortranarray(ROWS, np.int16),
    "big-endian and strided": ROWS.repeat(2, axis=1).astype(">f4")[:, ::2],
    "sparse": sparse.csr_array(ROWS),
    "sparse rows": list(sparse.csr_matrix(ROWS)),
    "numbered columns": pd.DataFrame(ROWS),
    "a column of vectors": pd.Series(list(ROWS)),
    "a polars column of vectors": pl.Series(ROWS.tolist()),
    "pandas": SHUFFLED.assign(note="text"),
    "nullable pandas": SHUFFLED.astype("Int64"),
    "polars": pl.from_pandas(SHUFFLED.assign(note="text")),
    "arrow": pa.Table.from_pandas(SHUFFLED.assign(note="text")),
    "structured": SHUFFLED.to_records(),
    "dicts": SHUFFLED.to_dict("records"),
    "dict of columns": SHUFFLED.to_dict("list"),
    "pandas rows": [row for _, row in SHUFFLED.iterrows()],
    "named": Named(SHUFFLED.columns, SHUFFLED.to_numpy()),
}
VECTORS = {
    "pandas row": SHUFFLED.assign(note="text").iloc[5],
    "one-row frame": pl.from_pandas(SHUFFLED)[5],
    "dict": SHUFFLED.iloc[5].to_dict() | {"note": None},
    "record": SHUFFLED.to_records()[5],
    "sparse row": sparse.csr_matrix(ROWS)[5],
}


@pytest.mark.parametrize("kind", BATCHES)
def test_every_kind_of_batch_gives_the_same_verdicts(model, kind):
    assert list(model.recognize_many(BATCHES[kind])) == list(model.recognize_many(ROWS))


@pytest.mark.parametrize("kind", VECTORS)
def test_every_kind_of_vector_gives_the_same_verdict(model, kind):
    assert model.recognize(VECTORS[kind]) == model.recognize(ROWS[5])


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (FRAME.drop(columns="age"), r"needs the columns \['age'\]"),
        (SHUFFLED.assign(mass=np.inf), "row 0, column 'mass' is inf"),
        (SHUFFLED.assign(mass="heavy"), "row 0, column 'mass' is 'heavy'"),
        (pl.from_pandas(SHUFFLED.assign(mass="heavy")), "row 0, column 'mass' is 'heavy'"),
        (SHUFFLED.assign(Age=1), "2 columns could be 'age'"),
        ([{"mass": 1, "age": 2, "height": 3}, {"mess": 1}], "row 1: the model needs"),
        ([{"mass": 1, "age": [2, 3], "height": 3}], r"column 'age' is \[2, 3\]"),
        (Named(NAMES, np.ones((2, 4))), "3 column names do not fit"),
        (["some text"] * 60, "give the model an `encoder`"),
    ],
)
def test_a_bad_batch_is_refused_by_name(model, batch, message):
    with pytest.raises(InputError, match=message):
        model.learn_many(batch, LABELS)
    assert len(model) == 60


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, lambda frame: frame.to_dict("records")])
def test_learning_drops_no_column_of_numbers(model, form):
    wider = SHUFFLED.assign(note="text", width=1.5)
    for lesson in (
        lambda: model.learn_many(form(wider), LABELS),
        lambda: model.enroll(7, form(wider)),
        lambda: model.learn(wider.iloc[0].to_dict(), 7),
    ):
        with pytest.raises(InputError, match=r"no place for the columns \['width'\]"):
            lesson()
    assert list(model.recognize_many(form(wider))) == list(model.recognize_many(ROWS))
    model.learn_many(form(wider.drop(columns="width")), LABELS)
    assert len(model) == 120


def test_names_that_differ_only_in_case_stay_apart():
    assert match(["X", "x"], ["x", "X"]) == [1, 0]
    with pytest.raises(InputError, match="needs the columns"):
        match(["x"], ["x", "X"])
    with pytest.raises(InputError, match="its own name"):
        Recognizer().learn_many(pd.DataFrame([[1, 2]], columns=["a", "a"]), [0])


def test_names_come_from_the_first_stored_point():
    model = Recognizer()
    model.recognize({"asked": 1})
    with pytest.raises(InputError):
        model.learn({"refused": 1}, None)
    assert model.columns is None
    model.learn([1, 2], "ada")
    model.learn({"a": 1, "b": 2}, "ada")
    assert model.columns is None


def test_names_survive_files_pickles_and_copies(model, tmp_path):
    model.save(tmp_path / "model")
    for twin in Recognizer.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert twin.columns == NAMES
        assert list(twin.recognize_many(SHUFFLED)) == list(model.recognize_many(ROWS))
        twin.learn(ROWS[0], 7)
    assert len(model) == 60
    with pytest.raises(DamagedFileError):
        Recognizer.from_state(model.state() | {"intake": {"encoder": None, "columns": ["one"]}})


def test_threads_share_a_model(model):
    def work(row):
        id = model.learn(SHUFFLED.iloc[row], LABELS[row])
        return id, model.recognize(FRAME.iloc[row]).candidate

    with ThreadPoolExecutor(4) as threads:
        ids, candidates = zip(*threads.map(work, range(60)), strict=True)
    assert sorted(ids) == list(range(60, 120))
    assert list(candidates) == LABELS.tolist()


def test_a_function_encodes_each_item_and_is_asked_for_after_load(tmp_path):
    model = Recognizer(encoder=lengths)
    model.enroll("short", ["ox", "elk", "emu"])
    model.enroll("long", pd.Series(["abracadabra", "abracadabras"]))
    assert pickle.loads(pickle.dumps(model)).recognize("owl").label == "short"
    with pytest.raises(InputError, match="wrap a single item in a list"):
        model.enroll("short", "yak")
    model.save(tmp_path / "model")
    loaded = Recognizer.load(tmp_path / "model")
    with pytest.raises(InputError, match=r"set `model\.encoder`"):
        loaded.recognize([3, 0])
    loaded.encoder = lengths
    assert loaded.recognize("owl") == model.recognize("owl")
    loaded.encoder = None
    assert loaded.recognize([3, 0]) == model.recognize("owl")


def test_an_object_with_encode_gets_whole_batches():
    class Lengths(list):
        def encode(self, words):
            self.append(words)
            return np.array([lengths(word) for word in words])

    model = Recognizer(encoder=Lengths())
    model.enroll("short", ("ox", "elk"))
    assert model.recognize("elk").label == "short"
    assert model.encoder == [["ox", "elk"], ["elk"]]


def test_a_named_encoder_loads_late():
    model = Recognizer(encoder="no such model")
    model.learn([1, 2], "ada")
    assert Recognizer.from_state(model.state()).options == {"encoder": "no such model"}
    with pytest.raises(InputError, match="encoder must be"):
        Recognizer(encoder=3)


def test_a_real_model_recognises_text(tmp_path):
    pytest.importorskip("fastembed")
    model = Recognizer(encoder="Xenova/all-MiniLM-L6-v2")
    model.enroll("refund", ["I want my money back", "please refund my order", "can I get a refund"])
    model.enroll("delivery", ["where is my parcel", "my package has not arrived", "track my delivery"])
    model.save(tmp_path / "model")
    loaded = Recognizer.load(tmp_path / "model")
    assert loaded.recognize("refund my money please").label == "refund"
    assert loaded.recognize_many(np.array(["who painted the Mona Lisa"])).label.tolist() == [None]
    with pytest.raises(InputError, match="row 1 is nan"):
        loaded.recognize_many(pd.Series(["where is it", None]))
