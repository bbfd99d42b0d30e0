"""All that differs by processor: which instructions there are, and how LLVM is told to use them."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core.registry import cpu_target

from openknn.search.native import call_llvm

_I8, _I16, _I32 = (ir.IntType(bits) for bits in (8, 16, 32))

_DOT_PRODUCT = """
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def choose_path(triple: str, name: str, switches: str) -> str:
    """The best set of instructions for a target, given as LLVM describes one."""
    if triple.startswith(("aarch64", "arm64")):
        # On ARM the switches leave out what the name implies, and Apple's machines report none at all.
        # So see what LLVM itself makes of a dot product.
        machine = binding.Target.from_triple(triple).create_target_machine(name, switches)
        return "sdot" if "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT)) else "portable"
    listed = switches.split(",")
    features = {s[1:] for s in listed if s.startswith("+") and f"-{s[1:]}" not in listed}
    if {"avx512f", "avx512bw", "avx512vnni"} <= features:
        return "avx512-vnni"
    return "avx2" if "avx2" in features else "portable"


# An instruction that the target lacks aborts the process, so ask numba's target and not the host.
PATH = choose_path(*cpu_target.target_context.codegen().magic_tuple())
_IS_AVX = PATH in ("avx512-vnni", "avx2")

# Four blocks of sums and one of codes must fit the registers. They take 20 of AVX-512's 32, and of ARM's.
BLOCK = 64 if PATH == "avx512-vnni" else 16
BYTE_BIAS = 128 if _IS_AVX else 0  # AVX multiplies signed bytes only by unsigned ones
QUERY_LEVELS = 63 if PATH == "avx2" else 127  # AVX2 sums two such products in 16 bits
ROOT_ERROR = {"avx512-vnni": 2**-14, "avx2": 1.5 * 2**-12}.get(PATH, 0)  # of `rough_root`, rounding aside


def shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(order)), list(order)))


def spread(builder: Any, scalar: Any, count: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _I32(0))
    return shuffle(builder, one, one, [0] * count)


def _view(builder: Any, vector: Any, item: Any) -> Any:
    bits = vector.type.count * vector.type.element.width
    return builder.bitcast(vector, ir.VectorType(item, bits // item.width))


def _by_register(builder: Any, count: int, emit: Callable, *vectors: Any) -> Any:
    """Apply an instruction that takes `count` lanes to longer vectors."""
    parts = [
        emit(builder, *(shuffle(builder, vector, vector, range(start, start + count)) for vector in vectors))
        for start in range(0, vectors[0].type.count, count)
    ]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def _inverse_root(builder: Any, values: Any) -> Any:
    if PATH == "avx2":
        return call_llvm(builder, "llvm.x86.avx.rsqrt.ps.256", values.type, values)
    return call_llvm(builder, "llvm.x86.avx512.rsqrt14.ps.512", values.type, values, values, _I16(-1))


def rough_root(builder: Any, values: Any) -> Any:
    if not _IS_AVX:
        return call_llvm(builder, f"llvm.sqrt.v{values.type.count}f32", values.type, values)
    return builder.fmul(values, _by_register(builder, 8 if PATH == "avx2" else 16, _inverse_root, values))


def _vnni_products(builder: Any, sums: Any, stored: Any, query: Any) -> Any:
    factors = _view(builder, stored, _I8), _view(builder, query, _I8)
    return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, *factors)


def _avx2_products(builder: Any, sums: Any, stored: Any, query: Any) -> Any:
    factors = _view(builder, stored, _I8), _view(builder, query, _I8)
    pairs = call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(_I16, 16), *factors)
    ones = spread(builder, _I16(1), 16)
    return builder.add(sums, call_llvm(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, ones))


def _sdot_products(builder: Any, sums: Any, stored: Any, query: Any) -> Any:
    factors = _view(builder, stored, _I8), _view(builder, query, _I8)
    return call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *factors)


def _halves(builder: Any, values: Any) -> tuple[Any, Any]:
    """The low and the high half of each lane, with their signs."""
    item = values.type.element
    half = spread(builder, item(item.width // 2), values.type.count)
    return builder.ashr(builder.shl(values, half), half), builder.ashr(values, half)


def _portable_products(builder: Any, sums: Any, stored: Any, query: Any) -> Any:
    stored_low, stored_high = _halves(builder, _view(builder, stored, _I16))
    query_low, query_high = _halves(builder, _view(builder, query, _I16))
    pairs = builder.add(builder.mul(stored_low, query_low), builder.mul(stored_high, query_high))
    return builder.add(sums, builder.add(*_halves(builder, _view(builder, pairs, _I32))))


def add_byte_products(builder: Any, sums: Any, stored: Any, query: Any) -> Any:
    count, emit = {
        "avx512-vnni": (16, _vnni_products),
        "avx2": (8, _avx2_products),
        "sdot": (4, _sdot_products),
        "portable": (sums.type.count, _portable_products),
    }[PATH]
    return _by_register(builder, count, emit, sums, stored, query)
