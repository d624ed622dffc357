"""Skipping runs of one value, which is what masks mostly are.

``run_end`` jumps over one run. The others give a bit for each of 64 pixels, and a loop over the set bits costs little
even for noise.
"""

import numpy as np

from torchseg_metrics._kernels.cpu.jit import inlined
from torchseg_metrics._kernels.cpu.vectors import load_clipped, lowest_bit, to_bits

LANES = 64


@inlined
def first_bits(count: int) -> int:
    """The lowest ``count`` bits: none below 1, and all from 64 on."""
    return -1 if count >= LANES else ~(-1 << max(count, 0))


@inlined
def unequal(values: np.ndarray, start: int, other: int, count: int) -> int:
    """Bit k, below ``count`` and 64, says whether ``values[start + k]`` and ``values[other + k]`` differ."""
    return to_bits(load_clipped(values, start, LANES) != load_clipped(values, other, LANES)) & first_bits(count)


@inlined
def equal_to(values: np.ndarray, start: int, value: int) -> int:
    """Bit k says whether ``values[start + k]`` is ``value``. Values beyond the end count as 0."""
    return to_bits(load_clipped(values, start, LANES) == value)


@inlined
def nonzero(values: np.ndarray, start: int, stop: int) -> int:
    """Bit k, below ``stop - start`` and 64, says whether ``values[start + k]`` is not 0."""
    return ~equal_to(values, start, 0) & first_bits(stop - start)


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
    while True:
        same = lowest_bit(~equal_to(values, end, value))
        if same < LANES or end + LANES >= stop:
            return min(end + same, stop)
        end += LANES
