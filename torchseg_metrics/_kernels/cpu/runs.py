"""Skipping runs of one value, which is what masks mostly are.

Both tools compare a whole vector at once. ``run_end`` jumps over one run; ``unequal`` gives a bit for each of
64 pixels, and a loop over the set bits costs little even for noise.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchseg_metrics._kernels.cpu.jit import inlined

LANES = 64
_AHEAD = 4096  # bytes
_BITS = ir.IntType(LANES)


@intrinsic
def _compare(typing_context: Any, values: Any, start: Any, other: Any) -> Any:
    """A bit for each of 64 values that differs from ``other``: one value, or an (array, start) with 64 more."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(values.dtype), LANES)

        def load(array: Any, index: Any) -> Any:
            data = context.make_array(values)(context, builder, array).data
            return builder.load(builder.bitcast(builder.gep(data, [index]), vector.as_pointer()), align=1)

        if isinstance(other, types.BaseTuple):
            theirs = load(builder.extract_value(args[2], 0), builder.extract_value(args[2], 1))
        else:
            first = builder.insert_element(vector(ir.Undefined), args[2], ir.IntType(32)(0))
            theirs = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.bitcast(builder.icmp_unsigned("!=", load(args[0], args[1]), theirs), _BITS)

    second = types.Tuple([values, types.int64]) if isinstance(other, types.BaseTuple) else values.dtype
    return types.int64(values, types.int64, second), build


@intrinsic
def _trailing_zeros(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def _maximum(typing_context: Any, values: Any, start: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane, data = context.get_data_type(values.dtype), context.make_array(values)(context, builder, args[0]).data
        vector = ir.VectorType(lane, LANES // 2)
        loaded = builder.load(builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=1)
        bits = builder.trunc(builder.sub(builder.shl(_BITS(1), args[2]), _BITS(1)), ir.IntType(vector.count))
        wanted = builder.bitcast(bits, ir.VectorType(ir.IntType(1), vector.count))
        name = f"llvm.vector.reduce.smax.v{vector.count}i{lane.width}"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(lane, [vector]), name)
        return builder.call(reduce, [builder.select(wanted, loaded, vector([values.dtype.minval] * vector.count))])

    return values.dtype(values, types.int64, types.int64), build


@intrinsic
def _prefetch(typing_context: Any, values: Any, start: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, number = context.make_array(values)(context, builder, args[0]).data, ir.IntType(32)
        first = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(context.get_abi_sizeof(context.get_data_type(values.dtype))):
            builder.call(fetch, [builder.gep(first, [number(_AHEAD + 64 * line)]), number(0), number(3), number(1)])

    return types.none(values, types.int64), build


prefetch: Any = _prefetch
"""Ask for the 64 values that lie some way past ``start``, which need not exist. Branches would stall the stream."""
_vector_compare: Any = _compare
vector_maximum: Any = _maximum
"""The greatest of ``count`` signed values from ``start`` on, 32 at most. All 32 must exist."""
lowest_bit: Any = _trailing_zeros
"""The place of the lowest set bit; 64 if there is none. ``bits &= bits - 1`` clears it."""


@inlined
def unequal(values: np.ndarray, start: int, other: int, count: int) -> int:
    """Bit k, below ``count`` and 64, says whether ``values[start + k]`` and ``values[other + k]`` differ."""
    if max(start, other) + LANES <= len(values):
        bits = _vector_compare(values, start, (values, other))
        return bits if count >= LANES else bits & ~(-1 << count)
    bits = 0
    for k in range(min(count, LANES)):
        bits |= (values[np.uint64(start + k)] != values[np.uint64(other + k)]) << k
    return bits


@inlined
def equal_to(values: np.ndarray, start: int, value: int) -> int:
    """Bit k says whether ``values[start + k]`` is ``value``. All 64 must exist."""
    return ~_vector_compare(values, start, value)


@inlined
def nonzero(values: np.ndarray, start: int, stop: int) -> int:
    """Bit k, below ``stop - start`` and 64, says whether ``values[start + k]`` is not 0."""
    if start + LANES <= len(values):
        bits = _vector_compare(values, start, 0)
        return bits if stop - start >= LANES else bits & ~(-1 << (stop - start))
    bits = 0
    for k in range(stop - start):
        bits |= (values[np.uint64(start + k)] != 0) << k
    return bits


@inlined
def last_of_runs(values: np.ndarray, start: int, stop: int) -> int:
    """Bit k says whether ``values[start + k]`` is the last of a run; ``stop`` ends one too."""
    followed = stop - 1 - start
    bits = unequal(values, start, start + 1, followed)
    return bits | 1 << followed if followed < LANES else bits


@inlined
def run_end(values: np.ndarray, start: int, stop: int) -> int:
    """Where the run at ``start`` of a contiguous integer vector ends; ``stop`` at most."""
    value, end = values[np.uint64(start)], start + 1
    while end + LANES <= len(values):
        same = lowest_bit(_vector_compare(values, end, value))
        if same < LANES or end + LANES >= stop:
            return min(end + same, stop)
        end += LANES
    while end < stop and values[np.uint64(end)] == value:
        end += 1
    return end
