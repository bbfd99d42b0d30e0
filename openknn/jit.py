"""How kernels are compiled: on first use, without the GIL, and once for each version of their source."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

# Sums may be reordered and fused, so that loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = frozenset({"reassoc", "contract", "nsz", "arcp"})

_SEAL_BYTES = hashlib.sha256().digest_size
_ROOT = Path(__file__).resolve().parent.parent
_IMPORT = re.compile(r"^\s*(?:from (openknn[\w.]*) import (\([^)]*\)|.*)|import (openknn[\w.]*))", re.M)

_entry_points: dict[tuple, Callable] = {}

if hasattr(os, "register_at_fork"):  # a child forked while a thread compiles could never compile again
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(
    function: Callable | None = None, *, strict: bool = False, allocates: bool = True, holds_gil: bool = False
) -> Any:
    """Compile a function that Python or other kernels call.

    Division by zero gives infinity or NaN, as in numpy. Indices are not checked.

    Parameters
    ----------
    strict : bool
        Keep floating-point operations exactly as written, in place of allowing `FAST_MATH`.
    allocates : bool
        False promises that the function creates no array and returns none, which spares it all
        reference counting.
    holds_gil : bool
        Let no other thread run Python meanwhile, so that none can fork in the middle of it.

    Examples
    --------
    >>> @kernel
    ... def double(x):
    ...     return 2 * x
    >>> double(21)
    42
    """
    if function is None:
        return functools.partial(kernel, strict=strict, allocates=allocates, holds_gil=holds_gil)
    return _jit(function, strict, allocates, nogil=not holds_gil)


def helper(
    function: Callable | None = None, *, strict: bool = False, allocates: bool = False, inline: bool = False
) -> Any:
    """Compile a function that only kernels call, never Python. It compiles faster than a `kernel`.

    `inline` makes LLVM copy it into its callers. The other options are those of `kernel`.
    """
    if function is None:
        return functools.partial(helper, strict=strict, allocates=allocates, inline=inline)
    return _jit(function, strict, allocates, nogil=True, no_cpython_wrapper=True, forceinline=inline)


def direct(dispatcher: Any, *arguments: Any) -> Callable:
    """The compiled form of a kernel for arguments of these types, which skips numba's dispatch.

    It does not check types: pass it only arrays of the same dtype, rank and layout as `arguments`.
    """
    key = dispatcher, *map(_kind, arguments)
    if key not in _entry_points:
        _entry_points[key] = dispatcher.compile(tuple(map(numba.typeof, arguments)))
    return _entry_points[key]


def _kind(argument: Any) -> Any:
    """What decides an argument's type for numba, which takes far longer to say so itself."""
    if type(argument) is np.ndarray:
        return argument.dtype, argument.ndim, argument.flags.carray
    return type(argument) if type(argument) in (int, float, bool) else numba.typeof(argument)


def _jit(function: Callable, strict: bool, allocates: bool, **options: Any) -> Any:
    options |= {"no_cfunc_wrapper": True, "_nrt": allocates, "fastmath": False if strict else set(FAST_MATH)}
    dispatcher: Any = numba.njit(function, error_model="numpy", **options)
    dispatcher._cache = _Cache(function)
    return dispatcher


class _Cache(NullCache):
    """A kernel's machine code on disk: one file for each signature and processor.

    A file begins with a digest of its code and of all that the code was made from, so a damaged or stale
    one is only a miss. numba's own cache watches just the kernel's file, trusts what it reads, and passes
    over a folder that it cannot write to, such as that of a read-only image.
    """

    def __init__(self, function: Callable) -> None:
        self._function, self._source = function, Path(function.__code__.co_filename)
        self._stamp = _stamp(self._source)  # now: the file may change while we run

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder in _cache_folders(self._source):
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            seal, code = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
            if seal == self._seal(name, code):
                with contextlib.suppress(AttributeError, ImportError):  # an argument's class has moved
                    compiled_for, parts = pickle.loads(code)
                    if compiled_for == sig:  # two classes may have one name
                        return CompileResult._rebuild(target_context, *parts)
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if data.library.has_dynamic_globals:  # it holds addresses of this process
            return
        name, code = self._file_name(sig, data.codegen), dumps((sig, data._reduce()))
        for folder in _cache_folders(self._source):
            with contextlib.suppress(OSError):  # a full disk costs the next start its speed, and no more
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(self._seal(name, code) + code)
                return

    def _file_name(self, sig: Any, codegen: Any) -> str:
        function, code = self._function, self._function.__code__
        closure = dumps([cell.cell_contents for cell in function.__closure__ or ()])
        build = sys.implementation.cache_tag, codegen.magic_tuple(), _numba_setting("BOUNDSCHECK")
        variant = repr((sig, code.co_firstlineno, code.co_code, closure, build))
        return f"{self._source.stem}.{code.co_name.strip('<>')}-{_short_digest(variant)}.kernel"

    def _seal(self, name: str, code: bytes) -> bytes:
        tools = numba.__version__, llvmlite.__version__, np.__version__, _numba_setting("OPT")
        return hashlib.sha256(repr((name, self._stamp, tools)).encode() + code).digest()


@functools.cache
def _cache_folders(source: Path) -> list[Path]:
    """Where a file's kernels are looked for, in order. They are saved in the first that takes them."""
    if not source.is_file():
        return []
    own = f"{source.parent.name}-{_short_digest(str(source.parent))}"
    if chosen := _numba_setting("CACHE_DIR"):
        return [Path(chosen, own)]
    return [source.parent / "__pycache__", Path(user_cache_dir("numba", appauthor=False), own)]


def _numba_setting(name: str) -> Any:
    return getattr(numba.config, name)


def _short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


@functools.cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("openknn: compiling for this processor; later starts are quick", file=sys.stderr, flush=True)


@functools.cache
def _stamp(path: Path) -> bytes:
    """A digest of a file and of all the modules of openknn that it imports, directly or not."""
    digests: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in digests:
            digests[file], imported = _read(file)
            waiting += imported
    return hashlib.sha256(b"".join(sorted(digests.values()))).digest()


@functools.cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files of openknn that it imports."""
    source = path.read_text("utf-8") if path.is_file() else ""
    files = []
    for package, names, module in _IMPORT.findall(source):
        place = _ROOT.joinpath(*(package or module).split("."))
        members = [place / f"{name}.py" for name in re.findall(r"\w+", re.sub(r"#.*|\bas \w+", "", names))]
        files += [place.with_suffix(".py"), *members]
        if not all(member.is_file() for member in members):  # a name that the package passes on
            files.append(place / "__init__.py")
    return hashlib.sha256(source.encode()).digest(), [file for file in files if file.is_file()]
