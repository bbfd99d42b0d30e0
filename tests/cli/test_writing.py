import csv
import io
import json

import pytest

from openknn.cli.tables import Writer, write_table
from openknn.errors import InputError


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    cells = ["=1+1", " @cmd", "-2+3", "-4.7", "007", 'a,"b"\n']
    with write_table(tmp_path / "out.csv") as out:
        out.write({"=name": cells[:3], "n": [-1, 2, 3]})
        out.write({"n": [4, 5, None], "=name": cells[3:]})
    names, numbers = zip(*csv.reader(io.StringIO((tmp_path / "out.csv").read_text())), strict=True)
    assert names == ("'=name", "'=1+1", "' @cmd", "'-2+3", "-4.7", "007", 'a,"b"\n')
    assert numbers == ("n", "-1", "2", "3", "4", "5", "")


def test_json_lines_keep_text_and_types(tmp_path):
    with write_table(tmp_path / "out.JSONL") as out:
        out.write({"a": ["=1"], "b": [[1, 2]], "c": [None]})
    assert json.loads((tmp_path / "out.JSONL").read_text()) == {"a": "=1", "b": [1, 2], "c": None}


@pytest.mark.parametrize("format", ["table", "csv", "tsv", "jsonl"])
def test_text_cannot_drive_a_terminal(format):
    Writer(screen := Terminal(), format, header=True).write({"\x1b[2J": ["\x1b]0;x\x07\x9b\u202e\r"]})
    assert not set(screen.getvalue().decode()) & set("\x1b\x07\x9b\u202e\r")


def test_a_table_is_aligned():
    Writer(screen := Terminal(), "table", header=True).write({"name": ["猫", None], "p": [0.5, 10.0]})
    assert screen.getvalue().decode() == "name       p\n猫     0.500\n      10.000\n"


def test_one_long_cell_widens_no_other_line():
    Writer(screen := Terminal(), "table", header=False).write({"name": ["a" * 200, "b"], "n": [1, 2]})
    assert screen.getvalue().decode().splitlines() == ["a" * 200 + "  1", "b  2"]


def test_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")

    def write():
        with write_table(path) as out:
            out.write({"a": [1]})
            out.write({"a": [1], "b": [2]})

    with pytest.raises(InputError, match="'b' comes after the header"):
        write()
    assert path.read_text() == "old"
