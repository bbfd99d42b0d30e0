"""How kernels are compiled: on first use, without the GIL, and once for each version of their source."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache

# Sums may be reordered and fused, so that loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = frozenset({"reassoc", "contract", "nsz", "arcp"})

_ROOT = Path(__file__).resolve().parent.parent
_IMPORT = re.compile(r"^\s*(?:from (openknn[\w.]*) import (\([^)]*\)|.*)|import (openknn[\w.]*))", re.M)

_entry_points: dict[tuple, Callable] = {}


def kernel(function: Callable | None = None, *, strict: bool = False, allocates: bool = True) -> Any:
    """Compile a function that Python or other kernels call.

    Division by zero gives infinity or NaN, as in numpy. Indices are not checked.

    Parameters
    ----------
    strict : bool
        Keep floating-point operations exactly as written, in place of allowing `FAST_MATH`.
    allocates : bool
        False promises that the function creates no array and returns none, which spares it all
        reference counting.

    Examples
    --------
    >>> @kernel
    ... def double(x):
    ...     return 2 * x
    >>> double(21)
    42
    """
    if function is None:
        return functools.partial(kernel, strict=strict, allocates=allocates)
    return _jit(function, strict, allocates)


def helper(
    function: Callable | None = None, *, strict: bool = False, allocates: bool = False, inline: bool = False
) -> Any:
    """Compile a function that only kernels call, never Python. It compiles faster than a `kernel`.

    `inline` makes LLVM copy it into its callers. The other options are those of `kernel`.
    """
    if function is None:
        return functools.partial(helper, strict=strict, allocates=allocates, inline=inline)
    return _jit(function, strict, allocates, no_cpython_wrapper=True, forceinline=inline)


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
    dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    dispatcher._cache = _LazyCache(function)
    return dispatcher


class _LazyCache(NullCache):
    """numba's disk cache, opened on first use and keyed by every source file that a kernel can reach.

    numba's own watches only the kernel's file, and raises at import when no folder is writable.
    """

    def __init__(self, function: Callable) -> None:
        self._function = function
        self._stamp = _stamp(Path(function.__code__.co_filename))  # now: the file may change while we run

    @functools.cached_property
    def _disk(self) -> Any:
        try:
            disk = FunctionCache(self._function)
        except RuntimeError:  # nowhere to write, so each process compiles for itself
            return NullCache()
        disk._cache_file._source_stamp = self._stamp
        return disk

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = None
        with contextlib.suppress(OSError):
            compiled = self._disk.load_overload(sig, target_context)
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next start its speed, and no more
            self._disk.save_overload(sig, data)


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
    modules = []
    for package, names, module in _IMPORT.findall(source):
        modules += [package or module, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    files = [_ROOT.joinpath(*module.split(".")).with_suffix(".py") for module in modules]
    return hashlib.sha256(source.encode()).digest(), [file for file in files if file.is_file()]
