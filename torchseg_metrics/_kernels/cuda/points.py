"""Lists the edge pixels of every image, class and side, so that neighbours in a list are close in space.

Segment ``2 * (image * classes + label) + side`` is ``points[offsets[s]:offsets[s + 1]]``, each point a
pixel's flat index in its image. A first pass counts a segment's points in each cell, which is one tile or a
few, and a second writes those of the cells that have any. Only one program touches a cell's counters, so the
order is always the same.
"""

from functools import lru_cache
from math import prod

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.edges import BETWEEN_LABELS, volume_shape
from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program

_TILE_BITS = 9
_TILE = tl.constexpr(2**_TILE_BITS)

# Which pixels are a class's points.
BOUNDARY = tl.constexpr(0)
SURFACE = tl.constexpr(1)
DAVIS_EDGE = tl.constexpr(2)


@triton.jit
def _place_on_curve(tile: tl.tensor, deep: tl.tensor, high: tl.tensor, wide: tl.tensor) -> tuple[tl.tensor, ...]:
    """Where a tile lies in a Z-order that fits any grid, because it always halves the longest side."""
    z, y, x = tile * 0, tile * 0, tile * 0
    while deep * high * wide > 1:
        if deep >= tl.maximum(high, wide):
            tile, z, deep = _halve(tile, z, deep, high * wide)
        elif high >= wide:
            tile, y, high = _halve(tile, y, high, deep * wide)
        else:
            tile, x, wide = _halve(tile, x, wide, deep * high)
    return z, y, x


@triton.jit
def _halve(tile: tl.tensor, start: tl.tensor, length: tl.tensor, section: tl.tensor) -> tuple[tl.tensor, ...]:
    half = length >> 1
    skipped = tl.where(tile >= half * section, half, 0)
    return tile - skipped * section, start + skipped, tl.where(skipped > 0, length - half, half)


@triton.jit
def _davis_labels(
    labels: Pointer,
    extent: Pointer,
    inside: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    width: tl.tensor,
    nothing: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """A pixel's label and its east, south and south-east neighbours', unless all four are the same."""
    last_y, last_x = tl.load(extent).to(tl.int32) - 1, tl.load(extent + 1).to(tl.int32) - 1
    inside &= (y <= last_y) & (x <= last_x)
    east, south = tl.where(x < last_x, 1, 0), tl.where(y < last_y, width, 0)
    a = tl.load(labels, inside).to(tl.int32)
    b = tl.load(labels + east, inside).to(tl.int32)
    c = tl.load(labels + south, inside).to(tl.int32)
    d = tl.load(labels + (south + east), inside).to(tl.int32)
    edge = inside & ((a != b) | (a != c) | (a != d))
    return (
        tl.where(edge, a, nothing),
        tl.where(edge, b, nothing),
        tl.where(edge, c, nothing),
        tl.where(edge, d, nothing),
    )


@triton.jit
def _next_label(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, lowest: tl.tensor) -> tl.tensor:
    """The smallest label from ``lowest`` on. As unsigned differences, smaller labels are huge."""
    left = tl.minimum((a - lowest).to(tl.uint32), (b - lowest).to(tl.uint32))
    right = tl.minimum((c - lowest).to(tl.uint32), (d - lowest).to(tl.uint32))
    return tl.min(tl.minimum(left, right)).to(tl.int64) + lowest


@kernel
def _visit_cell(
    cursors: Pointer,
    occupied: Pointer,
    points: Pointer,
    preds: Pointer,
    target: Pointer,
    marks: Pointer,
    classes: tl.int32,
    first_class: tl.int32,
    side_size: tl.int64,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    z_bits: tl.int32,
    y_bits: tl.int32,
    x_bits: tl.int32,
    cells: tl.int32,
    cell_tiles: tl.int32,
    KIND: tl.constexpr,
    WRITE: tl.constexpr,
) -> None:
    """Advance each class's cursor by its points in one cell, and with ``WRITE`` store them there."""
    side = tl.program_id(1)
    occupied += 2 * tl.program_id(0).to(tl.int64) + side
    if WRITE and tl.load(occupied) == 0:
        return
    image, cell = split_program(cells)
    image_start = image * (depth * height * width)
    labels = (preds if side == 0 else target) + image_start
    deep, high, wide = ((depth - 1) >> z_bits) + 1, ((height - 1) >> y_bits) + 1, ((width - 1) >> x_bits) + 1
    lane = tl.arange(0, _TILE)

    for tile in range(cell * cell_tiles, tl.minimum((cell + 1) * cell_tiles, deep * high * wide)):
        tile_z, tile_y, tile_x = _place_on_curve(tl.cast(tile, tl.int32), deep, high, wide)
        z = (tile_z << z_bits) + (lane >> (y_bits + x_bits))
        y = (tile_y << y_bits) + ((lane >> x_bits) & ((1 << y_bits) - 1))
        x = (tile_x << x_bits) + (lane & ((1 << x_bits) - 1))
        pixel = (z * height + y) * width + x
        inside = (z < depth) & (y < height) & (x < width)
        # A pixel is a point of up to four classes.
        if KIND == DAVIS_EDGE:
            a, b, c, d = _davis_labels(labels + pixel, marks + 2 * image, inside, y, x, width, classes)
        else:
            flags = tl.load(marks + (side * side_size + image_start) + pixel, inside, other=0)
            if KIND == BOUNDARY:
                a = tl.where((flags & BETWEEN_LABELS) != 0, 0, classes)
            else:
                a = tl.where(flags != 0, tl.load(labels + pixel, flags != 0).to(tl.int32), classes)
            b, c, d = a, a, a

        label = _next_label(a, b, c, d, first_class)
        while label < classes:
            code = label.to(tl.int32)
            member = (a == code) | (b == code) | (c == code) | (d == code)
            cursor = cursors + (2 * (image * classes + label) + side) * cells + cell
            start = tl.atomic_add(cursor, tl.sum(member.to(tl.int32)).to(tl.int64), sem="relaxed")
            if WRITE:
                tl.store(points + start + (tl.cumsum(member.to(tl.int32), 0) - 1), pixel, member)
            else:
                tl.store(occupied, 1)
            label = _next_label(a, b, c, d, code + 1)


@lru_cache
def _tile_bits(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The log2 of a tile's sides: as equal as may be, and none longer than the image needs."""
    bits = [0] * len(shape)
    for _ in range(_TILE_BITS):
        axis = min(reversed(range(len(shape))), key=lambda axis: (shape[axis] <= 2 ** bits[axis], bits[axis]))
        bits[axis] += 1
    return tuple(bits)


def list_points(
    preds: Tensor, target: Tensor, marks: Tensor, kind: tl.constexpr, classes: int, first_class: int
) -> tuple[Tensor, Tensor]:
    """int32 points and int64 offsets. ``marks`` are the extents for ``DAVIS_EDGE``, otherwise the flags."""
    shape = volume_shape(target)
    bits = _tile_bits(shape)
    tiles = prod(ceil_div(length, 2**side_bits) for length, side_bits in zip(shape, bits, strict=True))
    # With many classes a cell takes several tiles, so that the counters stay within 8 bytes a pixel.
    cell_tiles = min(tiles, ceil_div(2 * classes * tiles, prod(shape)))
    cells = ceil_div(tiles, cell_tiles)
    per_pixel = min(4, classes) if kind == DAVIS_EDGE else 1
    points = target.new_empty(2 * target.numel() * per_pixel, dtype=torch.int32)
    counters = 2 * len(target) * classes * cells + 1
    cursors, occupied = target.new_zeros(counters + 2 * len(target) * cells, dtype=torch.int64).tensor_split([counters])

    grid = len(target) * cells, 2
    layout = target.numel(), *shape, *bits, cells, cell_tiles
    arguments = occupied, points, preds, target, marks, classes, first_class, *layout
    launch(_visit_cell, grid, cursors[1:], *arguments, KIND=kind.value, WRITE=False, num_warps=1)
    offsets = cursors.cumsum_(0)[::cells].clone()
    launch(_visit_cell, grid, cursors, *arguments, KIND=kind.value, WRITE=True, num_warps=1)
    return points, offsets
