"""Integral images of boundary maps. They are int16 and wrap around, which is harmless: no box holds 2^15 pixels."""

import numpy as np

from torchseg_metrics._kernels.cpu.jit import inlined, kernel, signed
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS


@kernel
def _integrate(flags: np.ndarray, integral: np.ndarray) -> None:
    height, width = flags.shape
    for x in range(width + 1):
        integral[0, x] = 0
    for y in range(height):
        row, above, here = flags[y], integral[y, 1:], integral[y + 1, 1:]
        integral[y + 1, 0] = total = 0
        for x in range(width):
            total += row[x] & BETWEEN_LABELS
            here[x] = total
        for x in range(width):
            here[x] += above[x]


def integral_of(flags: np.ndarray) -> np.ndarray:
    """(H + 1, W + 1), with zeros in its first row and column."""
    integral = np.empty((flags.shape[0] + 1, flags.shape[1] + 1), np.int16)
    _integrate(flags, integral)
    return integral


@inlined
def clamp(index: int, length: int) -> np.uint64:
    """The nearest index that exists; the map is zero outside."""
    return np.uint64(min(max(index, 0), length - 1))


@inlined
def box(integral: np.ndarray, top: int, bottom: int, left: int, right: int) -> int:
    """The sum of rows ``top:bottom`` and columns ``left:right``."""
    y0, y1 = clamp(top, integral.shape[0]), clamp(bottom, integral.shape[0])
    x0, x1 = clamp(left, integral.shape[1]), clamp(right, integral.shape[1])
    return signed(np.int16(integral[y1, x1] - integral[y1, x0] - integral[y0, x1] + integral[y0, x0]))
