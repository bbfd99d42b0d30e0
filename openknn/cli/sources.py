"""The files behind a command's arguments. In a folder, a file's place gives its label."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from openknn.cli.terminal import counted, listed, say
from openknn.errors import InputError

_SUFFIX = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?|ndjson|ya?ml|parquet|npy|npz|xlsx)(\.gz)?$")
# Hidden files, and what systems, editors and Excel leave beside a user's own.
_LITTER = re.compile(r"(?i)\.|~\$|(__macosx|__pycache__|thumbs\.db|desktop\.ini)$|.*~$")


class Source(NamedTuple):
    """A file. The other fields are for one that was found in a folder."""

    path: Path
    name: str | None = None  # from the given folder's name down, so the same from any working directory
    label: str | None = None  # for rows that have none of their own
    is_in_class: bool = False  # whether the label is that of a folder within the given one


def sources(paths: Sequence[Path]) -> list[Source]:
    """One folder holds a folder or a file for each class. Several folders of files are a class each."""
    folders = [_absolute(path) for path in paths if path.is_dir()]
    top = Path(os.path.commonpath([folder.parent for folder in folders])) if folders else Path()
    found = []
    for path in paths or [Path("-")]:
        found += _in_folder(path, top, len(folders) > 1) if path.is_dir() else [Source(path)]
    return found


def has_classes(folder: Path) -> bool:
    return any(entry.is_dir() for entry in _entries(folder))


def _in_folder(folder: Path, top: Path, is_one_of_several: bool) -> list[Source]:
    files = [file.relative_to(folder) for file in _walk(folder, ())]
    tables = [file for file in files if _SUFFIX.search(file.name)]
    tables = [file for file in tables if len(file.parts) > 1] or tables
    left = sorted(map(str, set(files) - set(tables)))
    if not tables:
        raise InputError(
            f"{folder} holds no vectors or texts, only {listed(left, 3)}; "
            "save each embedding as .npy, .json or .csv, or texts as .txt"
            if left
            else f"the folder {folder} is empty"
        )
    if left:
        say(f"Passing over {counted(len(left), 'file')} in {folder}: {listed(left, 3)}.")
    base, found = _absolute(folder), []
    for file in tables:
        is_in_class = len(file.parts) > 1
        label = (
            file.parts[0] if is_in_class else base.name if is_one_of_several else _SUFFIX.sub("", file.name)
        )
        found.append(Source(folder / file, (base / file).relative_to(top).as_posix(), label, is_in_class))
    return found


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, unless they lead back up."""
    if (real := folder.resolve()) not in above:
        for entry in _entries(folder):
            yield from _walk(entry, (*above, real)) if entry.is_dir() else [entry]


def _entries(folder: Path) -> list[Path]:
    """With 2.npy before 10.npy, as the order in which examples were made tells which belong together."""
    entries = (entry for entry in folder.iterdir() if not _LITTER.match(entry.name))
    return sorted(
        entries, key=lambda entry: (re.sub(r"\d+", lambda n: n[0].zfill(20), entry.name), entry.name)
    )


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
