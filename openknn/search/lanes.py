"""SIMD vectors as values in kernels. What differs by processor is in `processor.py`.

Lanes of float32 or int32 take `+ - * /` and `& ^ << >>`, with lanes or a scalar on the other side.
`<` and `<=` give an integer with one bit a lane. In a strict kernel nothing is reordered or fused,
`multiply_add` apart, so an expression gives the same bits on every processor. There are two lengths:
a *block* holds one value for each of `BLOCK` points, and a *strip* holds `STRIP` values of one point.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from openknn.search import processor
from openknn.search.native import call_llvm, intrinsic
from openknn.search.processor import BLOCK, shuffle, spread

STRIP = 16

_I1, _I8, _I32, _I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
_F32 = ir.FloatType()


class Lanes(types.Type):
    """numba's type for `count` values of `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.is_float = dtype == types.float32
        self.vector = ir.VectorType(_F32 if self.is_float else _I32, count)
        self.suffix = f"v{count}{'f' if self.is_float else 'i'}32"
        super().__init__(f"{dtype}x{count}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Lanes, list]:
    """The type of the lanes among the arguments, and the arguments with scalars spread to match."""
    lanes = next(kind for kind in signature.args if isinstance(kind, Lanes))
    return lanes, [
        spread(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
        if isinstance(kind, types.Number)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _define_operator(function: Callable, on_floats: str, on_ints: str) -> None:
    compares = function in (operator.lt, operator.le)

    def result(a: Any, b: Any) -> Any:
        lanes = {kind for kind in (a, b) if isinstance(kind, Lanes)}
        return None if len(lanes) != 1 else types.int64 if compares else lanes.pop()

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, (a, b) = _operands(context, builder, signature, arguments)
        if not compares:
            return getattr(builder, on_floats if lanes.is_float else on_ints)(a, b)
        truth = (
            builder.fcmp_ordered(on_floats, a, b) if lanes.is_float else builder.icmp_signed(on_ints, a, b)
        )
        return builder.zext(builder.bitcast(truth, ir.IntType(lanes.count)), _I64)

    type_callable(function)(lambda context: result)
    for pair in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *pair)(build)


for _operator in [
    (operator.add, "fadd", "add"),
    (operator.iadd, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", "sdiv"),
    (operator.and_, "", "and_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "ashr"),
    (operator.lt, "<", "<"),
    (operator.le, "<=", "<="),
]:
    _define_operator(*_operator)


def _operation(result: Callable[[Lanes], Any] = lambda lanes: lanes) -> Callable:
    """Make `emit(builder, lanes, *values)` a function for kernels, whose type is `result(lanes)`."""

    def define(emit: Callable) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lanes, values = _operands(context, builder, signature, arguments)
            return emit(builder, lanes, *values)

        def typer(a: Any, b: Any = None, c: Any = None) -> Any:
            return next((result(kind) for kind in (a, b, c) if isinstance(kind, Lanes)), None)

        type_callable(emit)(lambda context: typer)
        lower_builtin(emit, types.VarArg(types.Any))(build)
        return emit

    return define


def _loaders(count: int) -> tuple[Any, Any]:
    @intrinsic
    def load(typing: Any, pointer: Any) -> Any:
        lanes = Lanes(pointer.dtype, count)
        return lanes(pointer), lambda context, builder, signature, arguments: builder.load(
            builder.bitcast(arguments[0], lanes.vector.as_pointer()), align=4
        )

    @intrinsic
    def fill(typing: Any, value: Any) -> Any:
        dtype = types.float32 if isinstance(value, types.Float) else types.int32
        return Lanes(dtype, count)(dtype), lambda _, builder, __, values: spread(builder, values[0], count)

    return load, fill


load_block, block_of = _loaders(BLOCK)
load_strip, strip_of = _loaders(STRIP)


@intrinsic
def load_rest(typing: Any, pointer: Any, count: Any) -> Any:
    """A strip that reads only the first `count` values, and is zero beyond them."""
    lanes = Lanes(types.float32, STRIP)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(_I32, STRIP), list(range(STRIP)))
        wanted = builder.icmp_signed("<", numbers, spread(builder, arguments[1], STRIP))
        name, zero = f"llvm.masked.load.{lanes.suffix}.p0", ir.Constant(lanes.vector, None)
        return call_llvm(builder, name, lanes.vector, arguments[0], _I32(4), wanted, zero)

    return lanes(pointer, types.int32), build


@_operation(lambda lanes: types.void)
def store(builder: Any, lanes: Lanes, pointer: Any, values: Any) -> None:
    builder.store(values, builder.bitcast(pointer, lanes.vector.as_pointer()), align=4)


@_operation(lambda lanes: types.void)
def store_bytes(builder: Any, lanes: Lanes, pointer: Any, values: Any) -> None:
    """Store the low byte of each lane."""
    narrow = builder.trunc(values, ir.VectorType(_I8, lanes.count))
    builder.store(narrow, builder.bitcast(pointer, narrow.type.as_pointer()), align=1)


@_operation(lambda lanes: Lanes(types.float32, lanes.count))
def to_floats(builder: Any, lanes: Lanes, values: Any) -> Any:
    return builder.sitofp(values, ir.VectorType(_F32, lanes.count))


@_operation(lambda lanes: Lanes(types.float32, lanes.count))
def as_float_bits(builder: Any, lanes: Lanes, values: Any) -> Any:
    return builder.bitcast(values, ir.VectorType(_F32, lanes.count))


@_operation(lambda lanes: Lanes(types.int32, lanes.count))
def to_ints(builder: Any, lanes: Lanes, values: Any) -> Any:
    """Round to the nearest integer, for magnitudes below 2**22."""
    shift = spread(builder, _F32(1.5 * 2**23), lanes.count)  # leaves the integer in the low bits
    ints = ir.VectorType(_I32, lanes.count)
    return builder.sub(builder.bitcast(builder.fadd(values, shift), ints), builder.bitcast(shift, ints))


@_operation()
def magnitude(builder: Any, lanes: Lanes, values: Any) -> Any:
    return call_llvm(builder, f"llvm.fabs.{lanes.suffix}", lanes.vector, values)


@_operation()
def lesser(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """The minimum of each lane; `b` where `a` is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation()
def greater(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """The maximum of each lane; `b` where `a` is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(lambda lanes: Lanes(types.int32, lanes.count))
def ones_where_at_most(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """1 in each lane where `a <= b`, and 0 in the others."""
    return builder.zext(builder.fcmp_ordered("<=", a, b), ir.VectorType(_I32, lanes.count))


@_operation()
def multiply_add(builder: Any, lanes: Lanes, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    return call_llvm(builder, f"llvm.fmuladd.{lanes.suffix}", lanes.vector, a, b, c)


@_operation(lambda lanes: Lanes(lanes.dtype, 2 * lanes.count))
def interleave(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """Twice as many lanes, taken from `a` and `b` in turn."""
    return shuffle(builder, a, b, [i // 2 + i % 2 * lanes.count for i in range(2 * lanes.count)])


@_operation()
def add_pairs(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    """The sums of neighbouring integer lanes: those of `a`, and then those of `b`."""
    return builder.add(*(shuffle(builder, a, b, range(start, 2 * lanes.count, 2)) for start in (0, 1)))


@_operation()
def root(builder: Any, lanes: Lanes, values: Any) -> Any:
    return call_llvm(builder, f"llvm.sqrt.{lanes.suffix}", lanes.vector, values)


@_operation()
def rough_root(builder: Any, lanes: Lanes, values: Any) -> Any:
    """The square root of positive normal numbers, to a relative error of 4e-4."""
    return processor.rough_root(builder, values)


@_operation()
def count_ones(builder: Any, lanes: Lanes, values: Any) -> Any:
    return call_llvm(builder, f"llvm.ctpop.{lanes.suffix}", lanes.vector, values)


@_operation()
def add_byte_products(builder: Any, lanes: Lanes, sums: Any, stored: Any, query: Any) -> Any:
    """Add to each lane the dot product of its four stored bytes with four of a query.

    Stored bytes lie within 127 of `processor.BYTE_BIAS`, and the query's within `QUERY_LEVELS` of zero.
    """
    return processor.add_byte_products(builder, sums, stored, query)


def _fold(builder: Any, values: Any, combine: Callable) -> Any:
    while (half := values.type.count // 2) > 0:
        halves = (shuffle(builder, values, values, range(start, start + half)) for start in (0, half))
        values = combine(*halves)
    return builder.extract_element(values, _I32(0))


@_operation(lambda lanes: lanes.dtype)
def total(builder: Any, lanes: Lanes, values: Any) -> Any:
    return _fold(builder, values, builder.fadd if lanes.is_float else builder.add)


@_operation(lambda lanes: lanes.dtype)
def least(builder: Any, lanes: Lanes, values: Any) -> Any:
    return _fold(builder, values, lambda a, b: lesser(builder, lanes, a, b))


@_operation(lambda lanes: lanes.dtype)
def greatest(builder: Any, lanes: Lanes, values: Any) -> Any:
    return _fold(builder, values, lambda a, b: greater(builder, lanes, a, b))


@intrinsic
def first_lane(typing: Any, mask: Any) -> Any:
    """The lowest lane that is set in a comparison's result, or 64 if none is."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], _I1(0))


@intrinsic
def count_lanes(typing: Any, mask: Any) -> Any:
    """How many lanes are set in a comparison's result."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])
