"""Integral images of boundary maps. They are int16 and wrap around, which is harmless: no box holds 2^15 pixels."""

import numpy as np

from torchseg_metrics._kernels.cpu.jit import inlined, kernel, signed
from torchseg_metrics._kernels.cpu.vectors import cast, filled, last, load_clipped, running_sums, store
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS

_LANES = 16


@kernel
def _integrate(pixels: np.ndarray, height: int, width: int, sums: np.ndarray) -> None:
    for x in range(width + 1):
        sums[x] = 0
    for y in range(height):
        # A row's last vector spills into the next row, which is written later.
        above, total = y * (width + 1) + 1, filled(0, sums, _LANES)
        sums[np.uint64(above + width)] = 0
        for x in range(0, width, _LANES):
            total = running_sums(cast(load_clipped(pixels, y * width + x, _LANES) & BETWEEN_LABELS, sums)) + last(total)
            store(sums, above + width + 1 + x, total + load_clipped(sums, above + x, _LANES))


def integral_of(flags: np.ndarray) -> np.ndarray:
    """(H + 1, W + 1), with zeros in its first row and column."""
    integral = np.empty((flags.shape[0] + 1, flags.shape[1] + 1), np.int16)
    _integrate(flags.ravel(), *flags.shape, integral.ravel())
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
