"""Pointers, structs and function pointers for kernels.

numba takes about 0.2 us to unpack each array argument, and compiles a callee again inside every caller.
So an index describes its arrays once, in a struct of pointers, and names its distance by function
pointers. The Python object that fills a struct keeps the arrays alive and refreshes it when they move.
"""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Floats = types.CPointer(types.float32)
Doubles = types.CPointer(types.float64)
Ints = types.CPointer(types.int32)
Longs = types.CPointer(types.int64)
Shorts = types.CPointer(types.uint16)
Bytes = types.CPointer(types.uint8)
Pointer = Any  # for annotations: a pointer or struct inside a kernel

# A helper is compiled anew for each integer type, and each constant, that it is called with.
int64: Any = np.int64

CACHE_LINE = 64

intrinsic: Any = extending.intrinsic  # numba's annotations count the typing context as an argument

_I32, _I64, _RAW = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _converter(target: Any) -> Any:
    """An intrinsic that reads an address, a pointer, a struct or an array's data as a `target`."""

    @intrinsic
    def convert(typing: Any, source: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value, wanted = arguments[0], context.get_value_type(target)
            if isinstance(source, types.Integer):
                return builder.inttoptr(value, wanted)
            if isinstance(source, types.Array):
                value = context.make_array(source)(context, builder, value).data
            return builder.bitcast(value, wanted)

        return target(source), build

    return convert


as_floats, as_ints, as_longs, as_shorts, as_bytes = map(_converter, (Floats, Ints, Longs, Shorts, Bytes))
as_doubles = _converter(Doubles)


@type_callable(operator.add)
def _type_offset(context: Any) -> Callable:
    return lambda p, n: p if isinstance(p, types.CPointer) and isinstance(n, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """`pointer + n` lies n items further on."""
    return builder.gep(arguments[0], [context.cast(builder, arguments[1], signature.args[1], types.int64)])


class _Record(types.Record):
    """A numba record whose fields may be pointers."""

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, self.size))

    @property
    def mangling_args(self) -> Any:
        return "_".join(self.fields), ()  # numba's own name differs from one process to the next


register_model(_Record)(models.RecordModel)


class Struct:
    """A layout of 8-byte fields. Python fills in a `new()` one; a kernel opens it with `opener`."""

    def __init__(self, **fields: Any) -> None:
        self.size = 8 * len(fields)
        places: Any = [
            (name, {"type": kind, "offset": 8 * i}) for i, (name, kind) in enumerate(fields.items())
        ]
        self.type = _Record(places, self.size, aligned=True)
        self.opener = _converter(self.type)
        in_python = [
            (name, ctypes.c_double if kind == types.float64 else ctypes.c_int64)
            for name, kind in fields.items()
        ]
        self.new = type("Fields", (ctypes.Structure,), {"_fields_": in_python})


class FunctionType:
    """The type of a function pointer. Python takes the `address` of a kernel; kernels use `caller`."""

    def __init__(self, result: Any, *parameters: Any) -> None:
        self._signature = result(*parameters)

        @intrinsic
        def caller(typing: Any, address: Any, values: Any) -> Any:
            def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                kind = context.call_conv.get_function_type(result, parameters)
                given = zip(cgutils.unpack_tuple(builder, arguments[1]), values, parameters, strict=True)
                cast = [context.cast(builder, *each) for each in given]
                function = builder.inttoptr(arguments[0], kind.as_pointer())
                return context.call_conv.call_function(builder, function, result, parameters, cast)[1]

            return result(types.int64, values), build

        self.caller = caller
        self.address = functools.cache(self._address)

    def _address(self, function: Any) -> int:
        """Compile a helper, which must not raise, and return where its code lies."""
        function.compile(self._signature)
        compiled = function.overloads[self._signature.args]
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def allocate(typing: Any, size: Any) -> Any:
    """The address of `size` bytes of working memory, or 0 if there are none. `release` gives them back."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(call_llvm(builder, "malloc", _RAW, arguments[0]), _I64)

    return types.int64(types.int64), build


@intrinsic
def release(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_llvm(builder, "free", ir.VoidType(), builder.inttoptr(arguments[0], _RAW))

    return types.void(types.int64), build


@intrinsic
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` items. The two ranges may overlap."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start, items = arguments
        cgutils.raw_memmove(builder, to, start, items, target.dtype.bitwidth // 8)

    return types.void(target, target, types.int64), build


@intrinsic
def clear(typing: Any, target: Any, count: Any) -> Any:
    """Set `count` items to zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, arguments[0], builder.mul(arguments[1], _I64(target.dtype.bitwidth // 8)), 0)

    return types.void(target, types.int64), build


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to load a cache line. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = builder.bitcast(arguments[0], _RAW)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(3), _I32(1))

    return types.void(pointer), build


@intrinsic
def floats_on_stack(typing: Any, count: Any) -> Any:
    """Room for `count` floats until the function returns, even one that is inlined. Call it outside loops."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = builder.alloca(ir.FloatType(), arguments[0])
        memory.align = CACHE_LINE
        return memory

    return Floats(types.int64), build


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, size: Any) -> Any:
    """The address of a constant number of bytes, which last until the function returns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():  # numba's own `alloca_once` would clear them at every call
            memory = builder.alloca(ir.ArrayType(ir.IntType(8), size.literal_value))
        memory.align = CACHE_LINE
        return builder.ptrtoint(memory, _I64)

    return (types.int64(size), build) if isinstance(size, types.IntegerLiteral) else None
