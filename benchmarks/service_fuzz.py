"""Coverage-guided fuzzing of the server's decoder and the file readers. Needs atheris.

    python benchmarks/service_fuzz.py messages|archive|model|journal -max_total_time=60

It stops at the first crash, unexpected exception, call over 5 s, process over 2 GB, or refused message that
changed the model. The other arguments are libFuzzer's.
"""

import io
import logging
import struct
import sys
import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

import atheris
import msgspec
import numpy as np

# Kernels are left as they are, since numba cannot compile instrumented bytecode.
with atheris.instrument_imports(
    include=["openknn"], exclude=["openknn.recognition", "openknn.search", "openknn.jit"]
):
    from openknn import archive
    from openknn.errors import DamagedFileError, OpenKNNError
    from openknn.service.calls import PING, STATS, Call
    from openknn.service.catalog import Catalog
    from openknn.service.dispatch import Turn
    from openknn.service.journal import Journal

from openknn import Recognizer

POINTS = np.random.default_rng(0).normal(size=(12, 2))
REQUESTS = [
    {"op": "recognize", "x": [1.0, 2], "key": {"a": [1]}, "detail": "brief"},
    {"op": "observe", "x": {"shape": [2], "data": bytes(8)}, "client": "c", "seq": 1, "ack": 1},
    {"op": "learn", "x": {"columns": ["a", "b"], "values": [1, 2]}, "label": "ada", "weight": 2},
    {"op": "learn_many", "X": [[1, 2], [3, 4]], "y": [1, "bo"], "weights": [1, 2]},
    {"op": "recognize_many", "X": {"shape": [1, 2], "data": bytes(16), "dtype": "float64"}, "distinct": True},
    {"op": "enroll", "label": "cy", "X": [[1, 2]]},
    {"op": "relabel", "id": 3, "label": "ada"},
    {"op": "rename", "old": "ada", "new": "bo"},
    {"op": "name", "group": 0, "label": "cy"},
    {"op": "prune", "keep": 0.5},
    {"op": "set_metric", "metric": "cosine"},
    {"op": "create", "model": "other", "options": {"k": 3, "false_reject": 0.1}},
]


def saved(kind: str, state: archive.State) -> bytes:
    return b"".join(archive.pieces(kind, state))


def forged(manifest: bytes, arrays: list[bytes]) -> bytes:
    """A file with the right checksums, which no mutation would find."""
    header = struct.pack("<8sIQI", b"OPENKNN\0", archive.FORMAT, len(manifest), zlib.crc32(manifest))
    return b"".join([header, manifest, *arrays])


class Messages:
    """Any bytes get a reply, and a refusal leaves the model as it was."""

    seeds = tuple(
        encode(each) for each in REQUESTS for encode in (msgspec.json.encode, msgspec.msgpack.encode)
    )

    def __init__(self) -> None:
        model = Recognizer()
        model.learn_many(POINTS, ["ada", "bo"] * 6)
        self.file = saved("recognizer", model.state())
        self.reset()

    def reset(self) -> None:
        self.model = Recognizer.from_state(archive.parse(io.BytesIO(self.file), "recognizer"))
        self.before = saved("recognizer", self.model.state())
        self.catalog = Catalog(None)
        self.catalog.add("default", "recognizer", self.model)

    def __call__(self, data: bytes) -> None:
        calls = [Call(data, route=[b"peer"]) for _ in range(2)]  # two, so that they may be batched
        request, _ = (call.admit() for call in calls)
        if request and request.operation not in (PING, STATS):
            Turn(self.catalog, request.model, calls).run()
        for call in calls:
            call.codec.encode(call.reply)
            assert call.reply.ok or call.reply.error.code != "service", data
        if calls[0].reply.ok:
            self.reset()
        else:
            assert saved("recognizer", self.model.state()) == self.before, data


class Archive:
    """The input is tried as a file and as a manifest."""

    state = {"a": np.zeros((2, 3), "f4"), "b": [np.zeros(1, [("c", "i8"), ("d", "u1", (2,))]), "é", {1: 0.5}]}  # noqa: RUF012
    _, manifest, *arrays = map(bytes, archive.pieces("thing", state))
    seeds = (saved("thing", state), manifest)

    def __call__(self, data: bytes) -> None:
        for content in (data, forged(data, self.arrays)):
            with suppress(DamagedFileError):
                archive.parse(io.BytesIO(content), "thing")


class Model:
    """A model that loads from a forged manifest can be used. It may answer wrongly, but never crash."""

    def __init__(self) -> None:
        model = Recognizer()
        model.learn_many(POINTS, ["ada", "bo"] * 6)
        model.observe_many(POINTS + 3)
        _, manifest, *self.arrays = map(bytes, archive.pieces("recognizer", model.state()))
        self.seeds = (manifest,)

    def __call__(self, data: bytes) -> None:
        with suppress(OpenKNNError):
            model = Recognizer.from_state(archive.parse(io.BytesIO(forged(data, self.arrays)), "recognizer"))
            model.recognize_many(POINTS)
            model.observe(POINTS[0] + 3).as_dict()
            model.learn(POINTS[0], "ada")


class Records:
    """A journal that opens gives only records that were written, in their order."""

    payloads = (b"first", b"", b"third\0\0")

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "0.journal"
        self.path.touch()
        with closing(Journal(self.path, 0, b"build")) as journal:
            for payload in self.payloads:
                with journal.recording(payload):
                    pass
                journal.sync()
        self.seeds = (self.path.read_bytes(),)

    def __call__(self, data: bytes) -> None:
        self.path.write_bytes(data)
        with suppress(DamagedFileError):
            found = tuple(bytes(record.payload) for record in Journal(self.path, 0, b"build").read())
            assert found == self.payloads[: len(found)]


if __name__ == "__main__":
    targets = {"messages": Messages, "archive": Archive, "model": Model, "journal": Records}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(__doc__)
    logging.disable(logging.WARNING)
    target = targets[sys.argv[1]]()
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(target.seeds):
            target(seed)  # compiles the kernels before the clock runs
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus, "-timeout=5", "-rss_limit_mb=2048", *sys.argv[2:]], target.__call__
        )
        atheris.Fuzz()
