import re
import subprocess
import sys
from subprocess import PIPE

from openknn import Recognizer
from openknn.cli import models

OPENKNN = [sys.executable, "-m", "openknn"]


def test_help_loads_nothing_heavy():
    log = subprocess.run(
        [sys.executable, "-X", "importtime", *OPENKNN[1:], "--help"], capture_output=True, text=True
    )
    assert "recognize" in log.stdout
    assert not re.search(r"\| +(numpy|polars|zmq|numba)$", log.stderr, re.MULTILINE)


def test_a_second_writer_waits_and_loses_nothing(taught, tmp_path, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    with models.changing(str(tmp_path / "m")) as model:
        other = subprocess.Popen([*OPENKNN, "forget", tmp_path / "m", "ant"], stderr=PIPE, text=True)
        assert "Waiting" in other.stderr.readline()
        model.forget("bee")
    other.communicate(timeout=120)
    assert list(Recognizer.load(tmp_path / "m").classes) == ["cat", "dog"]


def test_a_live_pipe_is_answered_row_by_row(taught, tmp_path, request):
    command = [*OPENKNN, "recognize", tmp_path / "m"]
    with subprocess.Popen(
        command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, cwd=request.config.rootpath
    ) as process:
        print("legs,speed,body_mass\n0,0,9", file=process.stdin, flush=True)
        assert process.stdout.readline().startswith("row,status")
        assert process.stdout.readline().startswith("1,known,bee")
        print("9,0,0", file=process.stdin, flush=True)
        assert process.stdout.readline().startswith("2,known,cat")
        process.stdout.close()  # as `head` does
        print("9,0,0", file=process.stdin, flush=True)
        assert process.stderr.read() == ""


def test_the_demo_does_the_whole_job(run):
    text = run("demo").stdout

    def share(pattern):
        return int(re.search(pattern.replace("N", r"[\d,]+ of [\d,]+ \((\d+)%\)"), text)[1])

    assert share("Known classes: N named") >= 80
    assert share("N flagged as not known") >= 80
    assert share("Its other rows: N") >= 50
    assert share("N flagged as ood") >= 80
    assert share(r"became \d+\. The old classes: N") >= 60
    assert len(text.splitlines()) <= 28
