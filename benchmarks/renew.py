"""Measure again: run the commands on the benchmarks page, and put what each prints in place of its figures.

    python benchmarks/renew.py [SECTION ...] --data DIR

A command is the `$` line of a `console` block, where DIR stands for the data folder. The lines of its output
that begin with `|` become the table after the block, and the others go into the block. A command that fails
keeps its old figures. Several renewals may run at once, on other sections and cores (see `taskset`).
"""

import argparse
import fcntl
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import TextIO

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/benchmarks.md"

_BLOCK = re.compile(r"^```console\n\$ (?P<command>.+)\n(?:(?!```).*\n)*```\n(?:\n(?:\|.*\n)+)?", re.M)


def sections(text: str) -> dict[str, list[str]]:
    """The commands under each heading, which goes by its link's name."""
    found: dict[str, list[str]] = {}
    for block in _BLOCK.finditer(text):
        title = re.findall(r"^#+ (.+)", _BLOCK.sub("", text[: block.start()]), re.M)[-1]
        name = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        found.setdefault(name, []).append(block["command"])
    return found


def with_output(text: str, command: str, output: str) -> str:
    lines = [line.rstrip() + "\n" for line in output.splitlines() if line.strip()]
    table = "".join(line for line in lines if line.startswith("|"))
    rest = "".join(line for line in lines if not line.startswith("|"))
    renewed = f"```console\n$ {command}\n{rest}```\n" + (table and "\n" + table)
    return _BLOCK.sub(lambda block: renewed if block["command"] == command else block[0], text)


@contextmanager
def locked(page: Path) -> Iterator[TextIO]:
    with page.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def renew(page: Path, command: str, data: Path) -> bool:
    """Whether the command gave new figures. The page is read only then, as others may have changed it."""
    meanings = {"python": sys.executable, "DIR": str(data.resolve())}
    words = [meanings.get(word, word) for word in shlex.split(command)]
    run = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
    print(run.stdout, end="")
    if run.returncode or not run.stdout.strip():
        return False
    with locked(page) as file:
        text = with_output(file.read(), command, run.stdout)
        file.seek(0)
        file.write(text)
        file.truncate()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help="such as open-set-error; by default all"
    )
    parser.add_argument(
        "--data", type=Path, help="the folder of the data sets; without it, list the commands"
    )
    parser.add_argument("--page", type=Path, default=PAGE, help="another page of the same form")
    arguments, failed = parser.parse_args(), []
    with locked(arguments.page) as file:
        commands = sections(file.read())
    if unknown := [name for name in arguments.sections if name not in commands]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(commands)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is no folder")
    for name in arguments.sections or commands:
        for command in commands[name]:
            print(f"{name}: {command}", flush=True)
            if arguments.data:
                start, is_renewed = perf_counter(), renew(arguments.page, command, arguments.data)
                print(f"{'renewed' if is_renewed else 'failed'} after {perf_counter() - start:.0f} s\n")
                failed += [] if is_renewed else [name]
    if failed:
        sys.exit(f"old figures remain in: {' '.join(dict.fromkeys(failed))}")


if __name__ == "__main__":
    main()
