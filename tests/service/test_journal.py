"""What a cut, a power cut and damage do to a journal."""

import itertools
import os
import shutil

import pytest

from openknn.errors import DamagedFileError
from openknn.service.journal import Journal
from tests.fixtures.make_formats import FOLDERS

PAGE = 512


@pytest.fixture
def path(tmp_path):
    (tmp_path / "7.journal").touch()
    return tmp_path / "7.journal"


def write(path, synced, unsynced=()):
    """Returns where each record ends."""
    journal, ends = Journal(path, 7, b"build"), []
    for payload in (*synced, *unsynced):
        with journal.recording(payload) as outcome:
            outcome += payload[:2]
        ends.append(journal.size)
        if len(ends) <= len(synced):
            journal.sync()
    journal.close()
    return ends


def read(path, first=7):
    journal = Journal(path, first, b"build")
    records = journal.read()
    journal.resume()
    return [bytes(record.payload) for record in records]


def test_a_journal_cut_anywhere_keeps_its_whole_records_and_goes_on(path):
    payloads = [b"first", b"", b"third\0\0"]
    ends = write(path, payloads)
    whole = path.read_bytes()
    for size, zeros in itertools.product(range(0, len(whole) + 1, 3), (0, PAGE)):
        path.write_bytes(whole[:size] + bytes(zeros))  # a power cut can leave the length without the bytes
        journal = Journal(path, 7, b"build")
        kept = [bytes(record.payload) for record in journal.read()]
        assert kept == [payload for payload, end in zip(payloads, ends, strict=True) if end <= size]
        journal.resume()
        with journal.recording(b"next"):
            pass
        journal.close()
        assert read(path) == [*kept, b"next"]


@pytest.mark.parametrize("synced", [[], [b"a" * 700, b"b" * 700]])
def test_the_unsynced_pages_may_be_on_disk_in_any_order(path, synced):
    unsynced = [bytes([byte]) * 600 for byte in b"cde"]
    safe = ([0, *write(path, synced, unsynced)])[len(synced)]
    whole = path.read_bytes()
    starts = [safe, *range(safe - safe % PAGE + PAGE, len(whole), PAGE), len(whole)]
    pages = [whole[start:end] for start, end in itertools.pairwise(starts)]
    counts = set()
    for arrived in itertools.product([False, True], repeat=len(pages)):
        tail = [page if came else bytes(len(page)) for page, came in zip(pages, arrived, strict=True)]
        path.write_bytes(b"".join([whole[:safe], *tail]))
        found = read(path)
        assert found == (synced + unsynced)[: len(found)]
        counts.add(len(found) - len(synced))
    assert counts == {0, 1, 2, 3}


def test_any_damage_to_a_synced_record_is_refused_and_the_advice_works(path):
    ends = write(path, [b"first", b"second" * 200, b"third"])
    whole = path.read_bytes()
    altered = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(0, ends[-1], 3)]
    for content in [*altered, bytes(PAGE) + whole[PAGE:], whole[:PAGE] + bytes(PAGE) + whole[2 * PAGE :]]:
        path.write_bytes(content)
        with pytest.raises(DamagedFileError, match=r"backup.*cut the file to \d+ bytes") as caught:
            read(path)
        assert path.read_bytes() == content
    os.truncate(path, int(str(caught.value).partition("cut the file to ")[2].split()[0]))
    assert read(path) == [b"first"]


def test_a_failed_call_is_not_completed_by_the_next_ones_outcome(path):
    write(path, [], [b"failed"])
    failed = path.read_bytes()
    write(path, [], [b"passed"])
    done = failed.index(b"done")
    path.write_bytes(failed[:done] + path.read_bytes()[done:])
    assert read(path) == []


def test_format_1_may_be_cut_but_not_altered(tmp_path):
    path = shutil.copy(FOLDERS[1] / "data/radar.model/8.journal", tmp_path / "8.journal")
    whole = path.read_bytes()
    for at in (0, 30, len(whole) - 2):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(DamagedFileError, match="is altered"):
            read(path, 8)
    path.write_bytes(whole[:-1] + bytes(PAGE))
    assert [len(read(path, 8)) for _ in range(2)] == [3, 3]
