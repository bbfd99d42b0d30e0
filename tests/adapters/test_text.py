"""Text encoders: what reaches the files, and what happens when an encoder changes."""

import shutil

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from openknn.inputs import text


class Letters:
    def __init__(self, letters):
        self.letters = letters

    def embed(self, texts):
        return [np.array([each.count(letter) for letter in self.letters], float) for each in texts]


@pytest.fixture
def install(monkeypatch):
    return lambda encoder: monkeypatch.setattr(text, "_load", lambda name: encoder)


def test_a_changed_encoder_is_noticed_until_the_model_has_moved_to_it(install, tmp_path):
    install(Letters("aeiou"))
    model = Recognizer(encoder="letters", keep_texts=True)
    model.learn_many(["papaya banana", "kiwi"], ["a", "i"])
    model.save(tmp_path / "model")
    assert Recognizer.load(tmp_path / "model").recognize("kiwi").candidate == "i"

    install(Letters("uoiea"))
    Recognizer.load(tmp_path / "model").save(tmp_path / "model")
    model = Recognizer.load(tmp_path / "model")
    with pytest.raises(InputError, match=r"other vectors.*reembed"):
        model.recognize("kiwi")
    model.reembed(encoder="letters")
    assert model.recognize("papaya").candidate == "a"


@pytest.mark.parametrize("keep_texts", [False, True])
def test_a_folder_holds_texts_only_when_asked_to(install, tmp_path, keep_texts):
    install(Letters("aeiou"))
    with Recognizer.open(tmp_path / "data", encoder="letters", keep_texts=keep_texts) as model:
        model.learn("papaya", "a")
        model.enroll("i", ["kiwi", "litchi", [0, 0, 3, 0, 0]])
        model.observe("coconut")
        crashed = shutil.copytree(tmp_path / "data", tmp_path / "crashed")
        files = b"".join(path.read_bytes() for path in crashed.rglob("*") if path.is_file())
        assert {word in files for word in (b"papaya", b"kiwi", b"coconut")} == {keep_texts}
        with Recognizer.open(crashed) as reopened:
            assert reopened.examples() == model.examples()
            assert reopened.examples()[1].vector.tolist() == [0, 0, 2, 0, 0]
