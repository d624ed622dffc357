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
from torchseg_metrics._kernels.paths import is_capturing

_TILE_BITS = 9
_TILE = tl.constexpr(2**_TILE_BITS)
_MAX_UNCOUNTED_ELEMENTS = 2**24

# Which pixels are a class's points.
BOUNDARY = tl.constexpr(0)
SURFACE = tl.constexpr(1)
DAVIS_EDGE = tl.constexpr(2)
SQUARE, CUBE = tl.constexpr(3), tl.constexpr(4)  # Surface elements, in maps with a rim.


@triton.jit
def _place_on_curve(
    tile: tl.tensor, deep: tl.tensor, high: tl.tensor, wide: tl.tensor, VOLUME: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Where a tile lies in a Z-order that fits any grid, because it always halves the longest side."""
    z, y, x = tile * 0, tile * 0, tile * 0
    while deep * high * wide > 1:
        if (deep >= tl.maximum(high, wide)) & VOLUME:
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
def _corner_labels(
    labels: Pointer, inside: tl.tensor, height: tl.tensor, width: tl.tensor, nothing: tl.tensor, COUNT: tl.constexpr
) -> tl.tensor:
    """The labels of the square or cube that starts at each pixel, unless all are the same."""
    corners, is_mixed = (tl.load(labels, inside).to(tl.int32),), inside & False
    for corner in tl.static_range(1, COUNT):
        label = tl.load(labels + ((corner // 4 * height + corner // 2 % 2) * width + corner % 2), inside).to(tl.int32)
        corners, is_mixed = corners + (label,), is_mixed | (inside & (label != corners[0]))  # type: ignore[assignment]  # noqa: RUF005
    return [tl.where(is_mixed, each, nothing) for each in corners]


@triton.jit
def _next_label(own: tl.tensor, lowest: tl.tensor) -> tl.tensor:
    """The smallest label from ``lowest`` on. As unsigned differences, smaller labels are huge."""
    least = (own[0] - lowest).to(tl.uint32)
    for place in tl.static_range(1, len(own)):
        least = tl.minimum(least, (own[place] - lowest).to(tl.uint32))
    return tl.min(least).to(tl.int64) + lowest


@triton.jit
def _places(member: tl.tensor) -> tl.tensor:
    """Number a tile's members thread by thread, which takes one scan across the warp."""
    own = tl.reshape(member.to(tl.int32), (_TILE // 32, 32))
    counts = tl.sum(own, 0)
    return tl.reshape(tl.cumsum(own, 0) + (tl.cumsum(counts, 0) - counts - 1)[None, :], (_TILE,))


@kernel
def _visit_cell(
    cursors: Pointer,
    occupied: Pointer,
    points: Pointer,
    weights: Pointer,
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
    VOLUME: tl.constexpr,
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
    lane, deep = tl.arange(0, _TILE), deep if VOLUME else tl.full((), 1, tl.int32)

    for tile in range(cell * cell_tiles, tl.minimum((cell + 1) * cell_tiles, deep * high * wide)):
        tile_z, tile_y, tile_x = _place_on_curve(tl.cast(tile, tl.int32), deep, high, wide, VOLUME)
        z = (tile_z << z_bits) + (lane >> (y_bits + x_bits)) if VOLUME else lane * 0
        y = (tile_y << y_bits) + ((lane >> x_bits) & ((1 << y_bits) - 1) if VOLUME else lane >> x_bits)
        x = (tile_x << x_bits) + (lane & ((1 << x_bits) - 1))
        pixel = (z * height + y) * width + x
        inside = (z < depth) & (y < height) & (x < width)
        # A pixel is a point of up to eight classes.
        if KIND == DAVIS_EDGE:
            own = _davis_labels(labels + pixel, marks + 2 * image, inside, y, x, width, classes)
        elif KIND >= SQUARE:
            inside = (z < depth - (KIND == CUBE)) & (y < height - 1) & (x < width - 1)
            own = _corner_labels(labels + pixel, inside, height, width, classes, 8 if KIND == CUBE else 4)
        else:
            flags = tl.load(marks + (side * side_size + image_start) + pixel, inside, other=0)
            if KIND == BOUNDARY:
                own = (tl.where((flags & BETWEEN_LABELS) != 0, 0, classes),)
            else:
                own = (tl.where(flags != 0, tl.load(labels + pixel, flags != 0).to(tl.int32), classes),)

        label = _next_label(own, first_class)
        while label < classes:
            code = label.to(tl.int32)
            pattern = (own[0] == code).to(tl.int32)
            for corner in tl.static_range(1, len(own)):
                pattern |= (own[corner] == code).to(tl.int32) << corner
            member = pattern != 0
            cursor = cursors + (2 * (image * classes + label) + side) * cells + cell
            start = tl.atomic_add(cursor, tl.sum(member.to(tl.int32)).to(tl.int64), sem="relaxed")
            if WRITE:
                places = start + _places(member)
                tl.store(points + places, pixel, member)
                if KIND >= SQUARE:
                    tl.store(weights + places, tl.load(marks + (image << len(own)) + pattern, member), member)
            else:
                tl.store(occupied, 1)
            label = _next_label(own, code + 1)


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
) -> tuple[Tensor, Tensor, Tensor]:
    """int32 points, int64 offsets and, for elements, int32 weights.

    ``marks`` are the flags; for ``DAVIS_EDGE`` the extents; and for elements the patterns' areas.
    """
    shape = volume_shape(target)
    bits = _tile_bits(shape)
    tiles = prod(ceil_div(length, 2**side_bits) for length, side_bits in zip(shape, bits, strict=True))
    # With many classes a cell takes several tiles, so that the counters stay within 8 bytes a pixel.
    cell_tiles = min(tiles, ceil_div(2 * classes * tiles, prod(shape)))
    cells = ceil_div(tiles, cell_tiles)
    counters = 2 * len(target) * classes * cells + 1
    cursors, occupied = target.new_zeros(counters + 2 * len(target) * cells, dtype=torch.int64).tensor_split([counters])

    grid = len(target) * cells, 2
    inputs = preds, target, marks, classes, first_class, target.numel(), *shape, *bits, cells, cell_tiles
    options = {"KIND": kind.value, "VOLUME": target.ndim == 4, "num_warps": 1}
    launch(_visit_cell, grid, cursors[1:], occupied, occupied, occupied, *inputs, WRITE=False, **options)
    offsets = cursors.cumsum_(0)[::cells].clone()

    are_elements = kind.value >= SQUARE.value
    per_pixel = max(1, min(classes - first_class, 8 if kind == CUBE else 4 if kind.value >= DAVIS_EDGE.value else 1))
    room = 2 * target.numel() * per_pixel
    may_wait = not (target.is_meta or is_capturing(target.device))
    if are_elements and per_pixel > 1 and room > _MAX_UNCOUNTED_ELEMENTS and may_wait:
        room = max(1, int(offsets[-1]))  # Room for the worst case would take gigabytes.
    points = target.new_empty(room, dtype=torch.int32)
    weights = torch.empty_like(points) if are_elements else points
    launch(_visit_cell, grid, cursors, occupied, points, weights, *inputs, WRITE=True, **options)
    return points, offsets, weights
