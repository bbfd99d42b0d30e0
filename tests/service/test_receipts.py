"""Each numbered write is applied once, and what is remembered for that stays bounded."""

import json
import shutil

import pytest

from openknn.service import receipts
from openknn.service.calls import Call
from openknn.service.catalog import Catalog
from openknn.service.dispatch import Turn

LEARN = {"op": "learn", "x": [1.0], "label": "ada"}


@pytest.fixture
def catalog(tmp_path):
    catalog = Catalog(tmp_path / "data")
    catalog.create("default", "recognizer", {})
    yield catalog
    catalog.close()


def turn(catalog, *requests):
    """The results, or the error codes, of requests that were all waiting at once."""
    calls = [Call(json.dumps(request).encode(), route=[b"peer"]) for request in requests]
    assert all(call.admit() for call in calls)
    Turn(catalog, "default", calls).run()
    replies = [json.loads(call.codec.encode(call.reply)) for call in calls]
    return [reply["result"] if reply["ok"] else reply["error"]["code"] for reply in replies]


def test_a_repeat_gets_the_first_result_also_after_a_crash_or_a_snapshot(catalog, tmp_path):
    requests = [LEARN, *({"op": "observe", "x": [x]} for x in (1.0, 2.0, 3.0)), LEARN]
    requests = [request | {"client": "c", "seq": seq} for seq, request in enumerate(requests)]
    first = turn(catalog, *requests[:3], requests[2], *requests[3:])
    assert first.pop(2) == first[2]
    for stage in ("journal", "snapshot"):
        reopened = Catalog(shutil.copytree(catalog.folder, tmp_path / stage))
        assert turn(reopened, *requests, {"op": "len"}) == [*first, 2]
        reopened.close()
        catalog["default"].snapshot()


def test_a_late_copy_of_a_settled_write_is_not_applied(catalog):
    early, late = LEARN | {"client": "c", "seq": 1}, LEARN | {"client": "c", "seq": 2, "ack": 2}
    assert turn(catalog, early, late, early, early | {"client": "d"}, {"op": "len"}) == [
        0,
        1,
        "expired",
        2,
        3,
    ]


@pytest.mark.parametrize(("limit", "value"), [("MAX_UNANSWERED", 2), ("MAX_BYTES", 1)])
def test_past_a_limit_results_are_given_up_but_writes_stay_single(catalog, monkeypatch, limit, value):
    monkeypatch.setattr(receipts, limit, value)
    requests = [LEARN | {"client": "c", "seq": seq} for seq in range(5)]
    turn(catalog, *requests)
    assert turn(catalog, requests[0], requests[4], {"op": "len"}) == ["expired", 4, 5]


def test_waiting_requests_share_one_batch_and_one_record(catalog):
    turn(catalog, LEARN, *({"op": "observe", "x": [float(x)]} for x in range(50)))
    assert catalog["default"].stats()["writes"] == 2


def test_a_repeat_keeps_the_records_that_the_model_still_holds(catalog):
    sync = {
        "op": "sync",
        "X": [[1.0], [2.0]],
        "y": ["ada", "bo"],
        "refs": ["a", "b"],
        "client": "c",
        "seq": 1,
    }
    observe = {"op": "observe", "x": [1.0], "client": "d", "seq": 1}
    turn(catalog, sync, observe, {"op": "remove", "id": "a"}, {"op": "snapshot"})
    synced, verdict = turn(catalog, sync, observe)
    assert (synced["added"], verdict["neighbors"]["refs"]) == (["", "b"], [None, "b"])


def test_a_dry_run_is_no_write(catalog):
    dry_run = {
        "op": "sync",
        "X": [[1.0]],
        "y": ["ada"],
        "refs": ["a"],
        "dry_run": True,
        "client": "c",
        "seq": 1,
    }
    before = {path: path.read_bytes() for path in catalog.folder.glob("*/*")}
    assert [report["added"] for report in turn(catalog, dry_run, dry_run)] == [["a"], ["a"]]
    assert {path: path.read_bytes() for path in catalog.folder.glob("*/*")} == before


def test_the_result_of_forget_is_a_count_in_any_detail(catalog):
    """Clients of 0.1.0 ask for "packed" in each request."""
    assert turn(catalog, LEARN, {"op": "forget", "label": "ada", "detail": "packed"}) == [0, 1]
