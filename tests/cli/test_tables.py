"""Tables with categories and blank cells, and streams with rows that cannot be read."""

import json
from pathlib import Path

import pytest

from openknn import Recognizer
from tests.cli.conftest import column
from tests.tables import WEB, traffic

HEADER = "id,bytes,seconds,hops,protocol\n"
ASKED = HEADER + "a,500,2,10,tcp\nb,500,n/a,10,\nc,500,2,10,sctp\nd,,,10,\n"


@pytest.fixture
def logs(run):
    frame, labels = traffic(blank=0.05)
    frame = frame.assign(label=labels, note=[f"seen on line {row} of the log" for row in range(len(frame))])
    frame.replace("icmp", "=icmp").to_csv("logs.csv", index=False)
    return run


def test_a_table_is_taken_as_it_is(logs, model):
    notices = logs(f"learn {model} logs.csv").stderr
    assert "Not using 'note'" in notices
    assert "Taking 'protocol' of logs.csv for categories" in notices
    Path("asked.csv").write_text(ASKED)
    for command in "recognize", "observe":
        result = logs(f"{command} {model} asked.csv")
        assert column(result, "label") == ["web", "web", "", ""]
        assert column(result, "missing")[:2] == ["", '["seconds","protocol"]']
        assert column(result, "unseen") == ["", "", '["protocol"]', ""]
        assert logs(f"recognize {model}", ASKED).stdout == logs(f"recognize {model} asked.csv").stdout


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_reads_back_whole(logs, suffix):
    logs("learn m logs.csv")
    logs(f"export m all.{suffix}")
    logs(f"learn twin all.{suffix}")
    rows = [[example.row for example in Recognizer.load(name).examples()] for name in ("m", "twin")]
    assert rows[0] == rows[1]
    assert {row["protocol"] for row in rows[1]} == {"tcp", "udp", "=icmp"}


def test_the_other_commands_take_it_too(logs):
    logs("sync m logs.csv")
    before = Recognizer.load("m").examples()
    logs("sync m logs.csv")
    assert Recognizer.load("m").examples() == before
    logs("enroll m odd", HEADER + "a,5000,2,,sctp\nb,5100,2,11,sctp\n")
    assert Recognizer.load("m").examples("odd")[0].row == WEB | {
        "bytes": 5000,
        "hops": 11,
        "protocol": "sctp",
    }
    assert json.loads(logs("evaluate m logs.csv --json").stdout)
    assert json.loads(logs("evaluate logs.csv --json").stdout)


def test_a_stream_goes_on_past_a_bad_row_but_a_file_does_not(logs):
    logs("learn m logs.csv")
    text = HEADER + "a,500,2,10,tcp\nb,many,2,10,tcp\nc,500,2,10,tcp,1,2\nd,100,6,20,udp\ne,inf,2,10,tcp\n"
    result = logs("observe m", text, fails="3 rows of standard input could not be read")
    assert column(result, "status") == ["known", "error", "error", "known", "error"]
    assert column(result, "id") == list("abcde")
    assert "line 3, column 'bytes'" in result.stderr
    assert len(Recognizer.load("m").examples(origin="observed")) == 2
    Path("bad.csv").write_text(text.replace(",1,2", ""))
    logs("recognize m bad.csv", fails="line 3, column 'bytes'")


def test_a_stream_of_objects_may_lack_keys_and_have_broken_lines(logs):
    logs("learn m logs.csv")
    whole, partial = json.dumps(WEB), json.dumps({key: WEB[key] for key in list(WEB)[1:]})
    for lines in (
        [partial, '{"bytes": 5', partial, "oops"],
        [partial, json.dumps(WEB | {"hops": [1]}), whole, "{"],
    ):
        result = logs("recognize m --format jsonl", "\n".join(lines) + "\n", fails="2 rows")
        rows = list(map(json.loads, result.stdout.splitlines()))
        assert [(row["row"], row["label"]) for row in rows] == [(1, "web"), (2, None), (3, "web"), (4, None)]
        assert rows[0]["missing"] == ["bytes"]
        assert "line 2" in rows[1]["error"]
