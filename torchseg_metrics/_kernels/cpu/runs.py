"""Skipping runs of one value, which is what masks mostly are."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchseg_metrics._kernels.cpu.jit import inlined

_LANES = 32


@intrinsic
def _leading_equal(typing_context: Any, values: Any, start: Any, value: Any) -> Any:
    """How many of the 32 values from ``start`` on equal ``value`` before one does not: one vector compare."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        vector, mask = ir.VectorType(args[2].type, _LANES), ir.IntType(_LANES)
        address = builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())
        first = builder.insert_element(vector(ir.Undefined), args[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))
        differs = builder.icmp_unsigned("!=", builder.load(address, align=1), wanted)
        return builder.zext(builder.cttz(builder.bitcast(differs, mask), ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(values, types.int64, values.dtype), build


@inlined
def run_end(values: np.ndarray, start: int, stop: int) -> int:
    """Where the run at ``start`` of a contiguous integer vector ends; ``stop`` at most."""
    value = values[np.uint64(start)]
    end = start + 1
    # Noise has no runs, and this branch predicts well there.
    if end == stop or values[np.uint64(end)] != value:
        return end
    while end + _LANES <= len(values):
        same: int = _leading_equal(values, end, value)  # type: ignore[call-arg]
        if same < _LANES or end + _LANES >= stop:
            return min(end + same, stop)
        end += _LANES
    while end < stop and values[np.uint64(end)] == value:
        end += 1
    return end
