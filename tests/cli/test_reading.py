import gzip
import io
import json

import numpy as np
import polars as pl
import pytest

from openknn.cli.tables import binary, read_table, text
from openknn.errors import InputError

CLEAN = "id,top_speed,weight,kind\n007,5.1,1234.5,Müller\n008,-4.75,3000.25,b\n009,3,31,b\n"
NUMBERS = [[5.1, 1234.5], [-4.75, 3000.25], [3, 31]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal comma": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("3000", "3.000"),
    "thousands spaces": GERMAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "accountant": CLEAN.replace("-4.75", "(4.75)"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "padded": CLEAN.replace(",", ", "),
    "padded and quoted": CLEAN.replace(",", ", ").replace("Müller", '"Müller"'),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "title": "Speeds, by kind\n\n" + CLEAN,
    "padded title": "Speeds,,,\n,,,\nExported,2024\n" + CLEAN,
    "group names": ",Measures,,Class\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("008", "\n,,,\n  \n008") + ",,,\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "comments": "# made by hand\n" + CLEAN.replace("008", "# checked\n008"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "header case": CLEAN.replace("top_speed", "Top Speed "),
    "header twice": CLEAN.replace("008", "id,top_speed,weight,kind\n008"),
    "totals": CLEAN + "Total,3.35,4265.75,\n",
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        with read_table(tmp_path / "t", **options) as table:
            blocks = list(table.blocks())
            if not columns:
                return [record for block in blocks for record in block.records()]
            return np.vstack([block.numbers(list(map(table.find, columns))) for block in blocks]).tolist()

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(binary, "BLOCK_BYTES", 64)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED[form], "top_speed", "weight") == NUMBERS
    assert [(row["id"], row["kind"]) for row in read(SAVED[form])] == [
        ("007", "Müller"),
        ("008", "b"),
        ("009", "b"),
    ]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1,2,a\n3,4,b\n", [[1, 2], [3, 4]]),
        ("0,1,a\n3,4,b\n", [[0, 1], [3, 4]]),
        ("1,5;2\n3;4,5\n", [[1.5, 2], [3, 4.5]]),
        ("# x y\n1e0 2\n3 4\n", [[1, 2], [3, 4]]),
        ("My data\n1,2,3\n3,4,5\n", [[1, 2], [3, 4]]),
        ("0,1,2\n0.5,2,3\n", [[2, 3]]),
        ("a,b\nTRUE,50%\n", [[1, 0.5]]),
    ],
)
def test_a_header_is_told_from_a_first_row(read, content, rows):
    assert read(content, "1", "2") == rows


@pytest.mark.parametrize(
    "content",
    ["5.1,#DIV/0!,a\n5.2,1.1,b\n", "5.1,1.2,other\n5.2,1.1,7\n", "0,1,2\n0.5,1.5,1\n", "0,1,a\n0.5,2,b\n"],
)
def test_a_first_row_that_may_be_either_is_never_dropped(read, content):
    with pytest.raises(InputError, match=r"line 1 .*--header"):
        read(content, expected=["-1"])


def test_a_first_row_of_words_is_data_if_one_comes_again_below(read, capsys):
    assert len(read("hi,greet\nciao,bye\nhey,greet\n", expected=["2"])) == 3
    assert len(read("hi,greet\nciao,bye\n", expected=["2"])) == 1
    assert "line 1 for a header" in capsys.readouterr().err


def test_an_expected_name_marks_a_header_of_numbers(read):
    assert read("400,410,kind\n1,2,a\n", "410", expected=["Kind"]) == [[2]]


def test_values_that_look_like_expected_names_stay_values(read):
    assert read("a,kind\n1,x\n2,y\n", "a", expected=["y"]) == [[1], [2]]
    assert read("5,5,5\n2,0,1\n", "1", expected=["0", "1", "2"]) == [[5], [2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,x\n", "line 4, column 'b': 'x' is not"),
        ('a,b,c\n1,2,"x\ny"\n3,,z\n', "line 4, column 'b': the cell is empty"),
        ("a,b\n1,inf\n", "line 2, column 'b': 'inf'"),
        ("a,b\n1,1e30\n", "beyond the limit"),
        ("a,b\n1,2\n1,2\n1,2,3\n", "line 4 has 3 cells for 2"),
        ('a,b\n1,2\n1,"2\n1,2\n', "line 3: a quote is never closed"),
        ("a;b\n1;1.234\n", "--decimal"),
        ('a,b\n1,"1,234"\n', "--decimal"),
        ('a,b,tags\n1,1.234,"1,2"\n', "--decimal"),
        ("0,1,2,3\n4,5,6,7\n", "--no-header"),
        ("a,b,b\n1,2,3\n", "2 columns could be 'b'"),
        ("a,c\n1,2\n", "no column 'b'; its columns are 'a', 'c'"),
        ("\n\n", "is empty"),
        ("", "is empty"),
        ("[]", "is empty"),
        ('{"a":1,"b":2}\n\n{"a":1,"b":\n', "line 3"),
        ('{"a":1,"b":[1,2]}\n{"a":1,"b":[1]}\n', "line 2, column 'b': expected 2 values"),
        ('{"a":1,"b":2}\n{"a":1}\n', "line 2, column 'b': the cell is empty"),
        pytest.param('{"a":' + "[" * 100_000, "line 1", id="deep"),
        pytest.param('{"a":' + "[" * 500 + "]" * 500 + ',"b":1}', "nest", id="fairly deep"),
        (b"PAR1\x15 cut short", "cannot read"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot unpack", id="cut gzip"),
    ],
)
def test_a_fault_is_named_and_placed(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "a", "b")


def test_the_user_settles_an_ambiguous_mark(read):
    assert read("a;b\n1;1.234\n", "b", decimal=",") == [[1234]]
    assert read("a;b\n1;1.234\n", "b", decimal=".") == [[1.234]]


def test_quoted_text_survives_the_edges_of_blocks(read, small_blocks):
    notes = [f'line {n}\n"and", more' * (n % 7) + "é" for n in range(40)]
    content = "n,note\n" + '0,5" disk\n' + "1,a\n" * 20
    content += pl.DataFrame({"n": range(40), "note": notes}).write_csv(include_header=False)
    assert [row["note"] for row in read(content)] == ['5" disk', *"a" * 20, *notes]
    with pytest.raises(InputError, match=f"line {content.count(chr(10)) + 1},"):
        read(content + "x,y\n", "n")


def test_every_format_gives_the_same_vectors(read, small_blocks, rng):
    X = rng.integers(99, size=(30, 4)) / 4
    frame = pl.DataFrame({"x": X}).cast({"x": pl.List(pl.Float64)})
    for content in (
        saved(lambda file: np.save(file, X.astype(">f4"))),
        saved(lambda file: np.save(file, np.asfortranarray(X.reshape(30, 2, 2)))),
        saved(lambda file: np.savez_compressed(file, x=X.astype("f2"), scale=2)),
        saved(frame.write_parquet),
        frame.write_ndjson(),
        frame.write_json(),
        "\n".join(map(str, X.tolist())),
        "x\n" + "".join(f'"{row}"\n' for row in X.tolist()),
    ):
        assert read(content, "1") == X.tolist()


def test_nested_objects_become_columns(read):
    assert read('{"x": {"a": 1, "b": "2"}, "y": true}\n', "x.b", "x.a") == [[2, 1]]


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        ({"a": 1}, {"a": 1.5}),
        ({"a": None}, {"a": 2}),
        ({"a": 1}, {"b": 2}),
        ({"a": 1}, {"a": 1, "b": 2}),
        ({"a": []}, {"a": [1]}),
    ],
)
def test_a_late_key_or_type_is_not_lost(read, usual, late):
    assert read("\n".join(map(json.dumps, [usual] * 50 + [late])))[-1].items() >= late.items()


def test_pickled_and_cut_arrays_are_refused(read):
    for array, end in (np.array([{}, {}]), None), (np.ones((9, 9)), -8):
        with pytest.raises(InputError, match="cannot read"):
            read(saved(lambda file, array=array: np.save(file, array))[:end], "1")
