import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from tests.stream.scenes import WIDTH, cloud, mixture, saved, taught


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}])
def test_each_missing_class_is_asked_about_before_known_points_and_strays(rng, tmp_path, options):
    model, (X, y) = taught(rng, **options), mixture(rng, [*range(3)] * 10 + [4, 5, 6], 1_000)
    model.observe_many(X, [f"kind {kind}, row {row}" for row, kind in enumerate(y)])
    model.observe_many(300 * rng.normal(size=(5, WIDTH)))
    before, picked = saved(model, tmp_path), model.to_label(3)
    assert sorted(each.ref[:6] for each in picked) == ["kind 4", "kind 5", "kind 6"]
    assert (model.to_label(20)[:3], saved(model, tmp_path)) == (picked, before)
    model.relabel(picked[0].ref, "new")
    assert picked[0].id not in {each.id for each in model.to_label(2_000)}


def test_copies_are_asked_about_once_even_in_an_empty_model(rng):
    model = Recognizer()
    assert model.to_label() == []
    model.observe_many(np.repeat([cloud(rng, kind, 1)[0] for kind in range(4)], [100, 40, 5, 1], axis=0))
    assert len({each.vector.tobytes() for each in model.to_label(4)}) == 4
    with pytest.raises(InputError, match="n must be"):
        model.to_label(-1)
