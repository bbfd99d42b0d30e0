"""The form of a frame's appearance vectors: a batch in which a row may be null."""

from typing import Annotated, Any

from openknn.service import vectors
from openknn.service.forms import Form


def _pack(features: Any) -> Any:
    from openknn.tracking.frames import absent_rows

    absent = absent_rows(features)
    if not absent.any():
        return vectors.pack_matrix(features)
    return [
        None if is_absent else vectors.pack_vector(row)
        for row, is_absent in zip(features, absent, strict=True)
    ]


def _unpack(features: Any) -> Any:
    if isinstance(features, list):
        return [None if row is None else vectors.unpack_vector(row) for row in features]
    return vectors.unpack_matrix(features)


FEATURES = Form(Annotated[list[vectors.Vector | None], vectors.BATCH] | vectors.Array, _pack, _unpack)
