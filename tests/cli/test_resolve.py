import uuid
from pathlib import Path

import pytest

from tests.cli.conftest import column

SHOPS = """\
id,name,street
1,Café Müller,12 Hauptstraße
2,Blue Door Books,7 Mill Lane
3,MULLER CAFE,Haupstrasse 12
4,"Books, Blue Door",N/A
"""


def test_the_table_comes_back_with_an_entity_column(run):
    Path("shops.csv").write_text(SHOPS, "utf-8")
    result = run("resolve shops.csv")
    lines = zip(SHOPS.splitlines(), ["entity", 1, 2, 1, 2], strict=True)
    assert result.stdout.splitlines() == [f"{line},{entity}" for line, entity in lines]
    assert "Not comparing row ids: 'id'." in result.stderr
    assert "2 entities in 4 rows" in result.stderr
    assert column(run("resolve --threshold 1", SHOPS), "entity") == list("1234")


def test_a_spreadsheets_file_gives_the_same_entities(run):
    rows = (
        "Our shops;\n\nNAME;Street\nCafé Müller;12 Hauptstraße\n;\nInk;1 Quay\nMULLER CAFE;Haupstrasse 12\n"
    )
    Path("shops.csv").write_text(rows, "utf-16", newline="\r\n")
    assert column(run("resolve shops.csv"), "entity") == list("121")


def test_two_files_are_linked_one_to_one(run):
    Path("a.csv").write_text("Product Name,note\nred oak table,from the long hall\npine chair,\n")
    Path("b.jsonl").write_text('{"product_name": "oak table"}\n{"product_name": "Table, red oak"}\n')
    result = run("resolve a.csv b.jsonl --source file --ignore note")
    assert column(result, "file") == ["a.csv", "a.csv", "b.jsonl", "b.jsonl"]
    assert column(result, "entity") == list("1231")


def test_an_id_that_two_files_share_is_compared_unless_it_counts_their_rows(run):
    Path("a.csv").write_text("id,tax_id,name\n1,7781,Ada\n2,3102,Bo\n")
    Path("b.csv").write_text("id,tax_id,name\n1,3102,Bo\n2,5559,Cy\n")
    assert "Comparing 'tax_id', 'name'." in run("resolve a.csv b.csv").stderr


def test_uuids_and_moments_that_never_repeat_hide_no_match(run):
    rows = "".join(f"{uuid.uuid5(uuid.NAMESPACE_OID, n)},Acme,2024-05-0{n} 12:00:1{n}\n" for n in "12")
    result = run("resolve", f"ref,name,saved\n{rows}{uuid.UUID(int=7)},Ink,2024-05-01 12:00:11\n")
    assert column(result, "entity") == list("112")


def test_a_source_column_and_an_entity_column_of_the_users_own(run):
    result = run("resolve --source LIST", "entity,list\nAcme,a\nAcme,A\nAcme,b\n")
    assert (column(result, "entity"), column(result, "new_entity")) == (["Acme"] * 3, list("121"))


def test_only_the_chosen_columns_are_compared(run):
    rows = "id,name,item\n1,Acme,copper wire\n2,Ink,copper wire\n3,ACME,garden hose\n"
    result = run("resolve --features NAME", rows)
    assert column(result, "entity") == list("121")
    assert "Comparing 'name'." in result.stderr
    assert column(run("resolve --features 'i*' --ignore id", rows), "entity") == list("112")


def test_a_header_alone_is_an_empty_table(run):
    assert run("resolve", "name,town\n").stdout == "name,town,entity\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("shops.csv --source shop", "no column 'shop'"),
        ("shops.csv --ignore name,street", "no column is left"),
        ("shops.csv long.jsonl --ignore town", "no file has"),
        ("shops.csv --features town", "no column 'town'"),
        ("shops.csv long.jsonl --features name,a", "one --features for each"),
        ("shops.csv -o shops.csv", "would replace"),
        ("long.jsonl -o out.csv", "long.jsonl, line 2: a record has 100,001"),
    ],
)
def test_faults_are_named_and_nothing_is_written(run, command, message):
    Path("shops.csv").write_text(SHOPS, "utf-8")
    Path("long.jsonl").write_text('{"a": "x"}\n{"a": "' + "y" * 100_001 + '"}\n')
    run(f"resolve {command}", fails=message)
    assert not Path("out.csv").exists()
    assert Path("shops.csv").read_text("utf-8") == SHOPS
