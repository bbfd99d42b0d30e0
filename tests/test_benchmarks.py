"""The benchmarks page and the command that renews it."""

import re
import subprocess
import sys

import pytest

from benchmarks.renew import PAGE, ROOT, sections, with_output

OLD = """# Figures

## One, and all

Before.

```console
$ python {script} 1 DIR
old words
```

| Old | table |
|---|---|

After.

| Another | table |
|---|---|

## Two

```console
$ python {script} 2 DIR
```
"""
SCRIPT = """
import pathlib, sys, time
number, folder = sys.argv[1], pathlib.Path(sys.argv[2])
(folder / number).touch()
deadline = time.monotonic() + 30
while (folder / "meet").exists() and len(list(folder.glob("[12]"))) < 2 and time.monotonic() < deadline:
    time.sleep(0.01)
print(f"| Figure |\\n|---|\\n| {number} |\\nnew words {number}")
sys.exit((folder / f"fail{number}").exists())
"""


@pytest.fixture
def page(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "page.md").write_text(OLD.format(script=tmp_path / "script.py"))
    return tmp_path / "page.md"


def start(page, *names):
    command = [sys.executable, ROOT / "benchmarks/renew.py", *names, "--data", page.parent, "--page", page]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_two_renewals_at_once_change_their_own_figures_and_nothing_else(page):
    old = page.read_text()
    (page.parent / "meet").touch()
    for process in start(page, "one-and-all"), start(page, "two"):
        assert (process.communicate()[1], process.returncode) == ("", 0)
    first = old.replace("old words", "new words 1").replace(
        "| Old | table |\n|---|---|", "| Figure |\n|---|\n| 1 |"
    )
    assert page.read_text() == first.removesuffix("```\n") + "new words 2\n```\n\n| Figure |\n|---|\n| 2 |\n"


def test_a_command_that_fails_keeps_its_figures_and_the_rest_go_on(page):
    (page.parent / "fail1").touch()
    process = start(page)
    assert (process.communicate()[1], process.returncode) == ("old figures remain in: one-and-all\n", 1)
    assert re.findall(r"\w+ words|Old", page.read_text()) == ["old words", "Old", "new words"]


def test_an_unknown_section_is_refused_before_any_runs(page):
    assert "choose from one-and-all, two" in start(page, "two", "three").communicate()[1]
    assert not (page.parent / "2").exists()


def test_a_real_script_prints_the_table_that_the_page_has(tmp_path):
    (page := tmp_path / "page.md").write_text(PAGE.read_text("utf-8"), "utf-8")
    (command,) = sections(page.read_text("utf-8"))["radar"]
    short = f"{command} --runs 1 --frames 10"
    page.write_text(with_output(page.read_text("utf-8").replace(command, short), short, "none yet"), "utf-8")
    assert start(page, "radar").communicate()[1] == ""
    old, new = (re.findall(r"^\|[^|]*", each.read_text("utf-8"), re.M) for each in (PAGE, page))
    assert old == new


def test_each_command_stands_once():
    commands = [command for own in sections(PAGE.read_text("utf-8")).values() for command in own]
    assert len(set(commands)) == len(commands)
