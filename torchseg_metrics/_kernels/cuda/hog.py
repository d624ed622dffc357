"""HOG's cells for a boundary map, whose gradients have only four directions."""

import math

import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import (
    Float64Bits,
    Pointer,
    as_float64,
    ceil_div,
    device_function,
    kernel,
    launch,
    split_program,
)
from torchseg_metrics._kernels.hog_rule import EPSILON, block_difference
from torchseg_metrics._kernels.numbers import wide_float
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.hog import CELL, cell_grid

_BETWEEN_LABELS = tl.constexpr(BETWEEN_LABELS)
_CELL = tl.constexpr(CELL)
_CELLS = tl.constexpr(16)
_BLOCKS = tl.constexpr(128)
_block_difference = device_function(block_difference)


@triton.jit
def boundary_at(flags: Pointer, inside: tl.tensor) -> tl.tensor:
    """The boundary map as int32, and 0 where not ``inside``."""
    return tl.load(flags, inside, other=0).to(tl.int32) & _BETWEEN_LABELS


@kernel
def _count_gradients(
    flags: Pointer,
    extents: Pointer,
    counts: Pointer,
    height: tl.int32,
    width: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    parts: tl.int32,
) -> None:
    image, strip = split_program(rows * parts)
    row, first_column = strip // parts, strip % parts * _CELLS
    y = row * _CELL + tl.arange(0, _CELL)[:, None]
    x = first_column * _CELL + tl.arange(0, _CELLS * _CELL)[None, :]
    last_y, last_x = (
        tl.load(extents + 2 * image).to(tl.int32) - 1,
        tl.load(extents + 2 * image + 1).to(tl.int32) - 1,
    )
    inside = (y <= last_y) & (x <= last_x)
    here = flags + (image * height + y) * width + x
    dx = boundary_at(here + tl.where(x < last_x, 1, 0), inside) - boundary_at(here + tl.where(x > 0, -1, 0), inside)
    dy = boundary_at(here + tl.where(y < last_y, width, 0), inside) - boundary_at(
        here + tl.where(y > 0, -width, 0), inside
    )
    direction = tl.where(dx == 0, 0, tl.where(dy == 0, 1, tl.where(dx != dy, 2, 3)))
    # A byte for each direction, so that one sum counts all four.
    votes = ((dx != 0) | (dy != 0)).to(tl.int32) << 8 * direction
    packed = tl.sum(tl.reshape(tl.sum(votes, 0), [_CELLS, _CELL]), 1)[None, :]
    plane, column = tl.arange(0, 4)[:, None], first_column + tl.arange(0, _CELLS)[None, :]
    tl.store(
        counts + ((4 * image + plane) * rows + row) * columns + column,
        packed >> 8 * plane & 0xFF,
        column < columns,
    )


def gradient_counts(flags: Tensor, extents: Tensor) -> Tensor:
    images, height, width = flags.shape
    rows, columns = cell_grid(height, width)
    counts, parts = flags.new_empty(images, 4, rows, columns), ceil_div(columns, _CELLS.value)
    launch(
        _count_gradients,
        images * rows * parts,
        flags.contiguous(),
        extents.contiguous(),
        counts,
        height,
        width,
        rows,
        columns,
        parts,
    )
    return counts


@kernel
def _sum_differences(
    ours: Pointer,
    theirs: Pointer,
    blocks: Pointer,
    sums: Pointer,
    cells: tl.int64,
    columns: tl.int32,
    parts: tl.int32,
    root_two: Float64Bits,
    epsilon: Float64Bits,
) -> None:
    image, part = split_program(parts)
    first_cell = part * _BLOCKS + tl.arange(0, _BLOCKS)
    inside = (first_cell // columns < tl.load(blocks + 2 * image)) & (
        first_cell % columns < tl.load(blocks + 2 * image + 1)
    )
    aa = tl.zeros([_BLOCKS], tl.int32)
    bb, ab, lengths_a, lengths_b = aa, aa, aa, aa
    for direction in tl.static_range(4):
        for cell in tl.static_range(4):
            at = (4 * image + direction) * cells + first_cell + cell // 2 * columns + cell % 2
            u, v = tl.load(ours + at, inside, other=0).to(tl.int32), tl.load(theirs + at, inside, other=0).to(tl.int32)
            square = 1 + direction // 2
            aa, bb, ab = aa + square * u * u, bb + square * v * v, ab + square * u * v
            # Diagonal gradients are counted in the upper half.
            lengths_a, lengths_b = lengths_a + (u << direction // 2 * 16), lengths_b + (v << direction // 2 * 16)
    squares = _block_difference(
        (lengths_a & 0xFFFF).to(tl.float64) + as_float64(root_two) * (lengths_a >> 16).to(tl.float64),
        (lengths_b & 0xFFFF).to(tl.float64) + as_float64(root_two) * (lengths_b >> 16).to(tl.float64),
        aa.to(tl.float64),
        bb.to(tl.float64),
        ab.to(tl.float64),
        as_float64(epsilon),
    )
    tl.store(sums + image * parts + part, tl.sum(tl.maximum(squares, 0)))


def hog_difference(counts: Tensor, blocks: Tensor) -> Tensor:
    _, images, _, rows, columns = counts.shape
    parts = ceil_div(rows * columns, _BLOCKS.value)
    sums = counts.new_empty(images, parts, dtype=wide_float(counts.device))
    ours, theirs = counts.contiguous()
    arguments = blocks.contiguous(), sums, rows * columns, columns, parts, math.sqrt(2), EPSILON
    # Fused multiply-adds would keep equal blocks from giving exactly 0.
    launch(_sum_differences, images * parts, ours, theirs, *arguments, enable_fp_fusion=False)
    return sums.sum(dim=1)
