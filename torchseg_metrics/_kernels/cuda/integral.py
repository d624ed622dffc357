"""The integral image of a boundary map, and sums over boxes of it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.hog import boundary_at
from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program

_ROW_PART = tl.constexpr(512)
_STRIP_ROWS, _STRIP_COLUMNS = tl.constexpr(64), tl.constexpr(32)


@kernel
def _sum_rows(flags: Pointer, integral: Pointer, height: tl.int32, width: tl.int32) -> None:
    image, y = split_program(height + 1)
    flags += (image * height + y - 1) * width - 1
    integral += (image * (height + 1) + y) * (width + 1)
    carried = 0
    for first in range(0, width + 1, _ROW_PART):
        x = first + tl.arange(0, _ROW_PART)
        values = boundary_at(flags + x, (y > 0) & (x > 0) & (x <= width))
        tl.store(integral + x, carried + tl.cumsum(values, 0), x <= width)
        carried += tl.sum(values)


@kernel
def _sum_columns(rows: Pointer, integral: Pointer, height: tl.int32, width: tl.int32, strips: tl.int32) -> None:
    image, strip = split_program(strips)
    x = strip * _STRIP_COLUMNS + tl.arange(0, _STRIP_COLUMNS)[None, :]
    carried = tl.zeros([1, _STRIP_COLUMNS], tl.int32)
    for first in range(0, height + 1, _STRIP_ROWS):
        y = first + tl.arange(0, _STRIP_ROWS)[:, None]
        offset, inside = (image * (height + 1) + y) * (width + 1) + x, (y <= height) & (x <= width)
        values = tl.load(rows + offset, inside, other=0)
        tl.store(integral + offset, carried + tl.cumsum(values, 0), inside)
        carried += tl.sum(values, 0)[None, :]


def boundary_integral(flags: Tensor) -> Tensor:
    """int32 (N, H + 1, W + 1). An entry may wrap around; the sum over a small box is still exact."""
    images, height, width = flags.shape
    rows, integral = (flags.new_empty(images, height + 1, width + 1, dtype=torch.int32) for _ in range(2))
    strips = ceil_div(width + 1, _STRIP_COLUMNS.value)
    launch(_sum_rows, images * (height + 1), flags.contiguous(), rows, height, width)
    launch(_sum_columns, images * strips, rows, integral, height, width, strips)
    return integral


@triton.jit
def box_sum(boxes: tl.tensor, top: tl.tensor, bottom: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Rows ``top:bottom`` and columns ``left:right``, for ``boxes`` = (one integral image, H, W)."""
    integral, height, width = boxes
    above = integral + tl.minimum(tl.maximum(top, 0), height).to(tl.int64) * (width + 1)
    below = integral + tl.minimum(tl.maximum(bottom, 0), height).to(tl.int64) * (width + 1)
    left, right = tl.minimum(tl.maximum(left, 0), width), tl.minimum(tl.maximum(right, 0), width)
    return tl.load(below + right) - tl.load(below + left) - tl.load(above + right) + tl.load(above + left)
