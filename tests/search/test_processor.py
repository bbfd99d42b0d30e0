import numpy as np
import pytest
from llvmlite import binding
from numba import int64, njit

from openknn.search import lanes, processor
from openknn.search.codes import CODECS
from openknn.search.native import Floats, as_ints

LINUX, APPLE, X86 = "aarch64-unknown-linux-gnu", "arm64-apple-darwin24.0.0", "x86_64-unknown-linux-gnu"
FROM_CPUINFO = "+crc,+fp-armv8,+neon"  # LLVM does not list dotprod here, even where the processor has it


@pytest.mark.parametrize(
    ("triple", "name", "switches", "path"),
    [
        (LINUX, "cortex-a53", FROM_CPUINFO, "portable"),
        (LINUX, "cortex-a72", FROM_CPUINFO, "portable"),  # Raspberry Pi 4
        (LINUX, "cortex-a55", FROM_CPUINFO, "sdot"),
        (LINUX, "cortex-a76", FROM_CPUINFO, "sdot"),  # Raspberry Pi 5
        (LINUX, "cortex-a76", FROM_CPUINFO + ",-dotprod", "portable"),
        (LINUX, "neoverse-n1", FROM_CPUINFO, "sdot"),
        (LINUX, "neoverse-v2", FROM_CPUINFO + ",+sve,+sve2", "sdot"),
        (LINUX, "generic", FROM_CPUINFO, "portable"),
        (LINUX, "generic", "+dotprod", "sdot"),
        (APPLE, "apple-m1", "", "sdot"),
        (APPLE, "apple-m4", "", "sdot"),
        (X86, "znver4", "+avx2,+avx512f,+avx512bw,+avx512vnni", "avx512-vnni"),
        (X86, "skylake-avx512", "+avx2,+avx512f,+avx512bw,-avx512vnni", "avx2"),
        (X86, "haswell", "+avx2,-avx2", "portable"),
    ],
)
def test_each_processor_gets_the_best_path_that_it_can_run(triple, name, switches, path):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    assert processor.choose_path(triple, name, switches) == path


def test_byte_products_are_exact_up_to_the_ends_of_their_range():
    @njit
    def add_products(sums, stored, query):
        start, words = lanes.load_block(as_ints(sums)), lanes.load_block(as_ints(stored))
        lanes.store(as_ints(sums), lanes.add_byte_products(start, words, as_ints(query)[0]))

    random, top = np.random.default_rng(0), processor.QUERY_LEVELS
    stored = random.integers(-127, 128, (processor.BLOCK, 4))
    stored[0], stored[1] = 127, -127
    stored += processor.BYTE_BIAS
    for query in [top] * 4, [-top] * 4, [top, -top, 1, -2]:
        sums = np.arange(processor.BLOCK, dtype=np.int32)
        expected = sums + stored @ query
        add_products(sums, stored.astype(np.uint8), np.array(query, np.int8))
        assert sums.tolist() == expected.tolist()


@pytest.mark.skipif(processor.PATH == "portable", reason="this processor has no dot product of bytes")
def test_the_scan_uses_the_processor_s_dot_product():
    instruction = {"avx512-vnni": "vpdpbusd", "avx2": "vpmaddubsw", "sdot": "sdot"}[processor.PATH]
    scan = njit(CODECS["euclidean"].guess.py_func, no_cpython_wrapper=True)  # cached code has no listing
    scan.compile((Floats, int64, int64, Floats, Floats))
    assert f"\t{instruction}" in scan.inspect_asm(scan.signatures[0])
