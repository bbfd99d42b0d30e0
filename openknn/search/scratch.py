"""Working arrays for kernels that do without numba's own, which cost a short call much of its time."""

import itertools
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from openknn.jit import helper
from openknn.search.native import allocate, intrinsic


@helper(inline=True)
def reserve(size: int) -> int:
    """The address of `size` bytes, to be given back by `release`."""
    memory = allocate(size)
    if not memory:
        raise MemoryError
    return memory


@intrinsic
def array_at(typing: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """A C array of a tuple's shape, over memory that it does not own."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, lengths = (
            context.make_array(kind)(context, builder),
            cgutils.unpack_tuple(builder, arguments[1]),
        )
        itemsize = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        strides = [*itertools.accumulate(lengths[:0:-1], builder.mul, initial=itemsize)][::-1]
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.UniTuple(types.int64, len(shape)), dtype), build


@helper(inline=True)
def after(array: Any) -> int:
    """The address at which the next array may begin."""
    return np.int64(array.ctypes.data) + (array.nbytes + 7 & -8)
