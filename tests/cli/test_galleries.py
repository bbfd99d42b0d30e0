"""Examples as people keep them: in folders, nested in JSON and YAML, and in workbooks."""

import json
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter
import yaml

from openknn.cli.models import new_model
from openknn.cli.rows import Rows
from openknn.errors import InputError
from tests.cli.conftest import column

A, B, C = [0.5, 1e-12, 3.0], [1.0, 2.0, -4.25], [9.0, 8.0, 7.0]
PEOPLE = [("ada", A), ("ada", B), ("bo", C)]
INTENTS = [("yes", "sure: fine"), ("yes", "007"), ("bye", "see you in Köln")]


def keyed(vector):
    return {str(at): value for at, value in enumerate(vector)}


GALLERIES = {
    "by label": {"ada": [A, B], "nobody": [], "bo": [C]},
    "one bare vector": {"ada": [A, B], "bo": C},
    "numbers as text": {"ada": [list(map(str, A)), B], "bo": [list(map(str, C))]},
    "by label and file": {"ada": {"1.jpg": A, "2.jpg": B}, "bo": {"1.jpg": C}},
    "by label, objects": {"ada": [{"id": 1, "v": A}, {"id": 2, "v": B}], "bo": [{"id": 3, "v": C}]},
    "by label, with notes": {"ada": {"age": 3, "faces": [A, B]}, "bo": {"age": 4, "faces": [C]}},
    "wrapped": {"version": 2, "people": {"ada": [A, B], "bo": [C]}},
    "listed": [{"label": "ada", "descriptors": [A, B]}, {"label": "bo", "descriptors": [C]}],
    "listed by name": [
        {"id": 0, "name": "nobody", "embeddings": []},
        {"id": 1, "name": "ada", "embeddings": [A, B]},
        {"id": 2, "name": "bo", "embeddings": [C]},
    ],
    "listed by key": [{"ada": [A, B]}, {"bo": [C]}],
    "typed arrays": [
        {"label": "ada", "descriptors": [keyed(A), keyed(B)]},
        {"label": "bo", "descriptors": [keyed(C)]},
    ],
    "rows": {"data": [{"label": label, "v": vector} for label, vector in PEOPLE]},
    "columns": {"X": [A, B, C], "y": ["ada", "ada", "bo"]},
    "texts by label": {"yes": ["sure: fine", "007"], "bye": "see you in Köln"},
    "texts listed": {
        "intents": [
            {"tag": "yes", "patterns": ["sure: fine", "007"], "responses": ["good"]},
            {"tag": "bye", "patterns": ["see you in Köln"], "responses": [], "context": ""},
        ]
    },
}
WRITERS = {
    "json": json.dumps,
    "indented json": lambda gallery: json.dumps(gallery, indent=2),
    "yaml": lambda gallery: yaml.safe_dump(
        json.loads(json.dumps(gallery)), sort_keys=False, allow_unicode=True
    ),
}
RASA = """\
# intents
version: "3.1"
nlu:
- intent: yes
  examples: |
    - sure: [fine](mood)

    - 007
- synonym: fine
  examples: |
    - good
- intent: bye
  examples:
  - text: |
      see you in [Köln]{"entity": "city"}
    metadata:
      sentiment: neutral
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The labelled examples in a path, or in a file with this content."""
    monkeypatch.chdir(tmp_path)

    def read(content, is_text=False, **options):
        if isinstance(content, str):
            Path("t").write_text(content, "utf-8")
        paths = [Path("t")] if isinstance(content, str) else content
        model = new_model({"encoder": "unused"} if is_text else {})
        rows = Rows(paths, model, **{"features": (), "ignore": (), "id": (), "label": None} | options)
        return [pair for batch in rows for pair in zip(batch.labels, batch.values.tolist(), strict=True)]

    return read


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("form", GALLERIES)
def test_a_gallery_gives_its_examples(read, form, writer):
    is_text = form.startswith("texts")
    assert read(WRITERS[writer](GALLERIES[form]), is_text) == (INTENTS if is_text else PEOPLE)


@pytest.mark.parametrize("indent", [None, 2])
def test_objects_may_follow_one_another(read, indent):
    assert read("\n".join(json.dumps(entry, indent=indent) for entry in GALLERIES["listed"])) == PEOPLE


def test_yaml_is_read_as_people_mean_it(read):
    assert read(RASA, is_text=True) == INTENTS
    assert read("yes:\n- 'sure: fine'\n- 007\nbye: [see you in Köln]\n", is_text=True) == INTENTS
    assert read("---\n7: &same [[1e-3, 2]]\nno: *same\n") == [(7, [0.001, 2]), ("no", [0.001, 2])]


def test_a_list_that_only_describes_a_row_is_left_alone(read):
    assert read('{"label": "a", "v": [1, 2], "box": [[3, 4], [5, 6]]}') == [("a", [1, 2])]
    assert read('{"label": "a", "text": "hi", "tags": ["b", "c"]}', is_text=True) == [("a", "hi")]
    both = '[{"label": "a", "faces": [[1, 2]], "voices": [[3, 4]]}]'
    assert read(both, features=["voices"]) == [("a", [3, 4])]


@pytest.mark.parametrize("width", [3, 40])
def test_keys_keep_their_order(read, width):
    vector = [float(value) for value in range(width, 0, -1)]
    named = {f"f{at}": value for at, value in enumerate(vector)}
    for row in named, keyed(vector), {"v": named}, {"v": dict(sorted(keyed(vector).items()))}:
        rows = [row | {"label": "a"}] * 2
        assert read(json.dumps(rows)) == read("\n".join(map(json.dumps, rows))) == [("a", vector)] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"ada": [[1, 2]], "bo": [[1, 2], [3]]}', "example 2 of 'bo', column 'vector': expected 2 values"),
        ('{"ada": [[1, 2]], "bo": [[1, NaN]]}', "example 1 of 'bo'.*not a finite number"),
        ('{"ada": [[1, 2]], "ada": [[3, 4]]}', "'ada' is there twice"),
        ('{\n "ada": [[1, 2]],\n}', "line 3 is not valid JSON.*delete the comma"),
        ('{\n "ada": [[1, 2]', "cut short"),
        ('{"hello": ["hi"], "bye": ["ciao"]}', "--set encoder"),
        ('{"text": ["hi", "ciao"], "label": ["hello"]}', "differ in length"),
        ('{"embedding": [1, 2]}', "no labels"),
        ("a:\n- hi\n- note: this\n", "{'note': 'this'} is unlike the other examples of 'a'"),
        ("- hi\n- note: this\n", "is among texts"),
        ("a:\n- hi\na:\n- ho\n", "'a' is there twice"),
        ("a:\n  - hi\n\t- ho\n", "line 3 is not valid YAML"),
        ("a:\n- !!python/object/apply:numpy.array [1]\n", "line 2: it holds a Python object"),
        pytest.param("a:\n- " + "[" * 100, "nests more than", id="deep"),
        pytest.param(
            "---\na0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases",
            id="doubling aliases",
        ),
    ],
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def make(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(name, content)
        else:
            Path(name).write_text(content, "utf-8")


def test_a_folder_has_a_folder_or_a_file_for_each_class(read, capsys):
    make(
        {
            "p/ada/2.npy": A,
            "p/ada/10.txt": "\n".join(map(str, B)),
            "p/bo/monday/1.json": json.dumps(C, indent=1),
        }
    )
    make({"p/README.txt": "hi", "p/ada/1.jpg": "", "p/ada/._2.npy": [0], "p/bo/none.csv": ""})
    Path("p/bo/loop").symlink_to("..")
    assert read([Path("p")]) == PEOPLE
    assert "Passing over 2 files in p: 'README.txt', 'ada/1.jpg'" in capsys.readouterr().err
    make({"q/ada.npy": [A, B], "q/bo.npy": C, "r/ada/x.npy": [A, B], "r/bo/x.npy": C})
    assert read([Path("q")]) == read([Path("r/ada"), Path("r/bo")]) == PEOPLE


def test_a_folder_of_texts(read):
    make({"i/1/a.txt": "one\n\nuno\n", "i/2/a.yml": "- two\n- dos\n"})
    assert read([Path("i")], is_text=True) == [(1, "one"), (1, "uno"), (2, "two"), (2, "dos")]
    make(
        {
            "data/nlu.yml": RASA,
            "data/rules.yml": "version: '3.1'\nrules:\n- rule: x\n  steps:\n  - intent: bye\n",
        }
    )
    assert read([Path("data")], is_text=True) == INTENTS
    make({"photos/ada/1.jpg": ""})
    with pytest.raises(InputError, match=r"no vectors or texts, only 'ada/1\.jpg'"):
        read([Path("photos")])


def workbook(**sheets):
    with xlsxwriter.Workbook("t.xlsx") as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for at, row in enumerate(rows):
                sheet.write_row(at + 1, 1, row)
    return [Path("t.xlsx")]


def test_a_workbook_reads_as_its_table(read):
    rows = [["People"], [], ["a", "b", "c", "label"], *([*vector, label] for label, vector in PEOPLE)]
    assert read(workbook(empty=[], notes=[["Read me"]], people=[*rows, ["Total", 1, 2]])) == PEOPLE
    assert read(workbook(s=[["a", "b", "label"], [1.234, "1,5", 7], [0.1234567891234, "2,5", "007"]])) == [
        (7, [1.234, 1.5]),
        ("007", [0.1234567891234, 2.5]),
    ]
    with pytest.raises(InputError, match="row 8, column 'b': 'x' is not"):
        read(workbook(people=[*rows, [1, "x", 2, "bo"]]))
    with pytest.raises(InputError, match="sheets 'others', 'people'; choose one with --sheet"):
        read(paths := workbook(others=rows[:4], people=rows))
    assert read(paths, sheet="People") == PEOPLE


def test_one_saved_vector_is_one_example_unless_the_model_has_one_feature(run):
    np.save("one.npy", A)
    assert "1 point of 3 features" in run("enroll m ada one.npy").stderr
    assert column(run("recognize m one.npy"), "label") == ["ada"]
    assert "3 points of 1 feature" in run("enroll n ada one.npy --features 1").stderr
    assert "6 points of 1 feature" in run("enroll n ada one.npy").stderr


def test_enroll_keeps_a_gallerys_classes_apart(run):
    make({"p/ada/1.npy": A, "p/ada/2.npy": B, "p/bo/1.npy": C, "p.json": json.dumps(GALLERIES["by label"])})
    for at, source in enumerate(["p", "p.json"]):
        assert "2 classes from 3 examples" in run(f"enroll all{at} {source}").stderr
        assert "'ada' from 2 examples" in run(f"enroll one{at} ada {source}").stderr
        run(f"enroll m cy {source}", fails="examples of 'ada', 'bo', not of 'cy'")
    assert "'Ada' from 2 examples" in run("enroll m Ada p/ada").stderr
    assert "'p' from 3 examples" in run("enroll n p p").stderr
    assert column(run("recognize all0 p"), "file") == ["p/ada/1.npy", "p/ada/2.npy", "p/bo/1.npy"]


def test_yaml_is_never_taken_for_lines_of_text(read):
    def texts(content):
        Path("t.txt").write_text(content, "utf-8")
        rows = Rows([Path("t.txt")], new_model({"encoder": "unused"}), features=(), ignore=(), id=())
        return [text for batch in rows for text in batch.values]

    assert texts(RASA) == [text for _, text in INTENTS]
    assert texts("- hi\n- ho\n") == texts("a:\n  - hi\n  - ho\n") == texts("a: [hi, ho]\n") == ["hi", "ho"]
    prose = ["Error: [500] again", "Note:", "it broke", "- twice"]
    assert texts("\n".join(prose)) == prose
