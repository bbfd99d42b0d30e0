import io
import math
import struct
import zlib

import msgspec
import numpy as np
import pytest

from openknn import archive
from openknn.errors import DamagedFileError, InputError

RECORD = np.dtype([("id", "i8"), ("flag", "?"), ("near", "f4", (3,))], align=True)


def saved_bytes(state):
    return b"".join(archive.pieces("thing", state))


def forged(layout, data=b""):
    """A file with right checksums around one array that `write` would never describe."""
    manifest = msgspec.msgpack.encode(
        ["thing", {"a": msgspec.msgpack.Ext(1, msgspec.msgpack.encode(layout))}]
    )
    header = struct.pack("<8sIQI", b"OPENKNN\0", 1, len(manifest), zlib.crc32(manifest))
    return io.BytesIO(header + manifest + data + struct.pack("<I", zlib.crc32(data)))


def test_builtins_keep_their_types(tmp_path):
    state = {"labels": ["1", 1, True, None], "by": {1: 2.0, "1": -math.inf}, "n": np.int32(4), "x": math.nan}
    archive.write(tmp_path / "m", "thing", state)
    assert repr(archive.read(tmp_path / "m", "thing")) == repr(state | {"n": 4})


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype="f4").reshape(4, 6)[::2, ::-3],
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.empty((0, 5), "i1"),
        np.array(2.5),
        np.array([True, False]),
        np.array([(7, True, [1, 2, np.inf])], RECORD),
    ],
)
def test_arrays_come_back_equal_writable_and_aligned(array):
    state = {"odd": np.zeros(3, "u1"), "deep": [{"a": array}]}
    back = archive.parse(io.BytesIO(saved_bytes(state)), "thing")["deep"][0]["a"]
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.dtype.isalignedstruct == array.dtype.isalignedstruct
    assert back.flags.carray


def test_every_cut_altered_or_added_byte_is_noticed():
    whole = saved_bytes({"a": np.arange(5.0), "label": "ada"})
    cut = [whole[:i] for i in range(len(whole))]
    altered = [whole[:i] + bytes([whole[i] ^ 0x10]) + whole[i + 1 :] for i in range(len(whole))]
    for data in [*cut, *altered, whole + b"\0"]:
        with pytest.raises(DamagedFileError):
            archive.parse(io.BytesIO(data), "thing")


@pytest.mark.parametrize(
    "layout",
    [["|O", [1]], ["<f8", [2**40]], ["<f8", [-1]], [[[["a", "|O", [], 0]], 8, False], [1]], [5, [1]], None],
)
def test_forged_arrays_are_refused(layout):
    assert archive.parse(forged(["<f8", [1]], bytes(8)), "thing")["a"] == [0]
    with pytest.raises(DamagedFileError):
        archive.parse(forged(layout, bytes(8)), "thing")


def test_errors_name_the_file_and_the_cause(tmp_path):
    archive.write(tmp_path / "m", "thing", {})
    with pytest.raises(DamagedFileError, match="m holds a 'thing', not a 'store'"):
        archive.read(tmp_path / "m", "store")
    (tmp_path / "m").write_text("a,b\n1,2\n")
    with pytest.raises(DamagedFileError, match="not a file that openknn saved"):
        archive.read(tmp_path / "m", "thing")
    with pytest.raises(FileNotFoundError, match="absent/m"):
        archive.write(tmp_path / "absent/m", "thing", {})


@pytest.mark.parametrize("value", [np.array(["text"]), np.array([None]), object()])
def test_a_failed_write_leaves_the_old_file_alone(tmp_path, value):
    archive.write(tmp_path / "m", "thing", {"n": 1})
    with pytest.raises(InputError, match="cannot save"):
        archive.write(tmp_path / "m", "thing", {"n": value})
    assert archive.read(tmp_path / "m", "thing") == {"n": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_saving_again_keeps_permissions_and_links(tmp_path):
    archive.write(tmp_path / "m", "thing", {}, private=True)
    (tmp_path / "link").symlink_to("m")
    archive.write(tmp_path / "link", "thing", {"n": 2})
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o600
    assert archive.read(tmp_path / "m", "thing") == {"n": 2}


@pytest.mark.parametrize(
    "state", [{}, {"a": [1.0]}, {"a": np.zeros(2, "f8")}, {"a": np.zeros(3, "f4")}, None]
)
def test_a_malformed_state_is_a_damaged_file(state):
    @archive.restoring()
    def from_state(state):
        return archive.checked(state["a"], "f4", 2)

    assert len(from_state({"a": np.zeros(2, "f4")})) == 2
    with pytest.raises(DamagedFileError):
        from_state(state)
