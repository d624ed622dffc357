"""A tree of bounding boxes over each list of points, and the exact search for the nearest point in it.

A leaf is ``LEAF`` consecutive points, and a node of a higher level is ``_FAN`` consecutive nodes of the level
below. A warp takes one leaf as its queries, a query a lane, and walks the other side's tree, nearest box
first, into only those boxes that could still improve a query. The points' order decides how tight the boxes
are, never the result.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch

_LEAF_BITS = tl.constexpr(5)
LEAF = tl.constexpr(32)
_FAN_BITS = tl.constexpr(3)
_FAN = tl.constexpr(8)
# A tree of n points has at most n // _POINTS_PER_NODE + _SPARE_NODES nodes, as it has at most nine levels.
_POINTS_PER_NODE = tl.constexpr(28)
_SPARE_NODES = tl.constexpr(10)
_LARGEST = tl.constexpr(2**31 - 1)
# Several times the warps that a card holds at once, so that slow leaves even out.
_PROGRAMS = 2**14


@triton.jit
def _first_slot(offsets: Pointer, segment: tl.tensor) -> tl.tensor:
    # Numbers every segment's leaves without another prefix sum, at the price of one unused slot at most.
    return (tl.load(offsets + segment) >> _LEAF_BITS) + segment


@triton.jit
def slot_count(offsets: Pointer, segments: tl.tensor) -> tl.tensor:
    """How many slots ``leaf_in_slot`` knows."""
    return _first_slot(offsets, segments)


@triton.jit
def leaf_in_slot(offsets: Pointer, segments: tl.tensor, slot: tl.tensor) -> tuple[tl.tensor, ...]:
    """A slot's segment, its leaf there, where that starts in the list, and how many points are left."""
    segment, beyond = segments * 0, segments
    while beyond - segment > 1:
        middle = (segment + beyond) >> 1
        reached = _first_slot(offsets, middle) <= slot
        segment, beyond = tl.where(reached, middle, segment), tl.where(reached, beyond, middle)
    leaf = slot - _first_slot(offsets, segment)
    first = tl.load(offsets + segment) + leaf * LEAF
    return segment, leaf.to(tl.int32), first, (tl.load(offsets + segment + 1) - first).to(tl.int32)


@triton.jit
def load_leaf(
    points: Pointer, left: tl.tensor, height: tl.tensor, width: tl.tensor, VOLUME: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A leaf's z, y and x. A short leaf repeats its last point, which changes no box and no minimum."""
    pixel = tl.load(points + tl.minimum(tl.arange(0, LEAF), left - 1))
    row = pixel // width
    z = row // height if VOLUME else row * 0
    return z, row - z * height, pixel - row * width


@triton.jit
def _tree_of(boxes: Pointer, offsets: Pointer, segment: tl.tensor, VOLUME: tl.constexpr) -> tuple[tl.tensor, ...]:
    """A segment's boxes, leaves first, and the start and length of its list."""
    start = tl.load(offsets + segment)
    first_node = start // _POINTS_PER_NODE + segment.to(tl.int64) * _SPARE_NODES
    return _box(boxes, first_node, VOLUME), start, (tl.load(offsets + segment + 1) - start).to(tl.int32)


@triton.jit
def _box(tree: Pointer, node: tl.tensor, VOLUME: tl.constexpr) -> Pointer:
    return tree + node * (6 if VOLUME else 4)


@triton.jit
def _nodes(size: tl.tensor, level: tl.tensor) -> tl.tensor:
    return ((size - 1) >> _LEAF_BITS >> level * _FAN_BITS) + 1


@triton.jit
def _grow_range(bounds: Pointer, lowest: tl.tensor, highest: tl.tensor) -> None:
    # The lower bound is mirrored, so that zeros are an empty range.
    tl.atomic_max(bounds, lowest ^ _LARGEST, sem="relaxed")
    tl.atomic_max(bounds + 1, highest, sem="relaxed")


@triton.jit
def _gap_to_range(bounds: Pointer, query: tl.tensor) -> tl.tensor:
    lowest, highest = tl.load(bounds) ^ _LARGEST, tl.load(bounds + 1)
    return tl.maximum(tl.maximum(lowest[:, None] - query[None, :], query[None, :] - highest[:, None]), 0)


@kernel
def _grow_boxes(
    points: Pointer,
    offsets: Pointer,
    boxes: Pointer,
    segments: tl.int32,
    height: tl.int32,
    width: tl.int32,
    VOLUME: tl.constexpr,
) -> None:
    for slot in range(tl.program_id(0), slot_count(offsets, segments), tl.num_programs(0)):
        segment, node, first, left = leaf_in_slot(offsets, segments, slot)
        if left > 0:
            z, y, x = load_leaf(points + first, left, height, width, VOLUME)
            tree, _, size = _tree_of(boxes, offsets, segment, VOLUME)
            level, nodes = 0, _LARGEST
            while nodes > _FAN:
                box = _box(tree, node >> level * _FAN_BITS, VOLUME)
                _grow_range(box, tl.min(x), tl.max(x))
                _grow_range(box + 2, tl.min(y), tl.max(y))
                if VOLUME:
                    _grow_range(box + 4, tl.min(z), tl.max(z))
                nodes = _nodes(size, level)
                tree = _box(tree, nodes, VOLUME)
                level += 1


@triton.jit
def _squares(
    z: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    z_step: tl.tensor,
    y_step: tl.tensor,
    x_step: tl.tensor,
    VOLUME: tl.constexpr,
) -> tl.tensor:
    """Squared lengths. Each rounding is monotonic, so a box is never farther than a point in it."""
    y, x = y.to(y_step.dtype) * y_step, x.to(x_step.dtype) * x_step
    squares = y * y
    if VOLUME:
        z = z.to(z_step.dtype) * z_step
        squares = z * z + squares
    return squares + x * x


@triton.jit
def search(
    points: Pointer,
    offsets: Pointer,
    boxes: Pointer,
    segment: tl.tensor,
    z: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    z_step: tl.tensor,
    y_step: tl.tensor,
    x_step: tl.tensor,
    limit: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    VOLUME: tl.constexpr,
    ANY: tl.constexpr,
) -> tl.tensor:
    """Each query's squared distance to a segment's nearest point, or ``limit`` if none is nearer than that.

    With ``ANY``, the first point nearer than ``limit`` ends a query's search, and gives 0.
    """
    tree, start, size = _tree_of(boxes, offsets, segment, VOLUME)
    best = tl.zeros((LEAF,), limit.dtype) + limit
    top = 0
    while _nodes(size, top) > _FAN:
        tree = _box(tree, _nodes(size, top), VOLUME)
        top += 1

    # In place of a stack: the parent of the nodes in hand, and for each sibling a "visited" bit a level.
    level, parent = tl.where(size > 0, top, top + 1), size * 0
    sibling = tl.arange(0, _FAN)
    visited = tl.zeros((_FAN,), tl.int32)
    while level <= top:
        nodes = _nodes(size, level)
        node = parent * _FAN + sibling
        box = _box(tree, tl.minimum(node, nodes - 1), VOLUME)
        z_gap = _gap_to_range(box + 4, z) if VOLUME else z
        bound = _squares(z_gap, _gap_to_range(box + 2, y), _gap_to_range(box, x), z_step, y_step, x_step, VOLUME)
        wanted = ((node < nodes) & (((visited >> level) & 1) == 0))[:, None] & (bound < best[None, :])
        # A rough order will do, so one 32-bit minimum finds both the nearest box and which it is.
        key = (bound.to(tl.float32).to(tl.int32, bitcast=True) & -_FAN) | sibling[:, None]
        nearest = tl.min(tl.min(tl.where(wanted, key, _LARGEST), 0))
        if nearest == _LARGEST:
            visited &= ~(1 << level)
            tree = _box(tree, nodes, VOLUME)
            level, parent = level + 1, parent >> _FAN_BITS
        else:
            chosen = nearest & (_FAN - 1)
            visited |= (sibling == chosen).to(tl.int32) << level
            child = parent * _FAN + chosen
            if level > 0:
                level, parent = level - 1, child
                tree = _box(tree, -_nodes(size, level), VOLUME)
            else:
                first = child * LEAF
                at_z, at_y, at_x = load_leaf(points + start + first, size - first, height, width, VOLUME)
                squares = _squares(
                    at_z[:, None] - z[None, :],
                    at_y[:, None] - y[None, :],
                    at_x[:, None] - x[None, :],
                    z_step,
                    y_step,
                    x_step,
                    VOLUME,
                )
                best = tl.minimum(best, tl.min(squares, 0))
                if ANY:
                    best = tl.where(best < limit, 0, best)
    return best


def launch_search(entry: Any, labels: Tensor, points: Tensor, offsets: Tensor, *arguments: Any, **options: Any) -> None:
    """Build every segment's tree, then run a kernel that shares out the slots among its warps."""
    segments, dims = len(offsets) - 1, labels.ndim - 1
    nodes = len(points) // _POINTS_PER_NODE.value + segments * _SPARE_NODES.value
    boxes = points.new_zeros(nodes, dims, 2, dtype=torch.int32)
    grid = min(_PROGRAMS, ceil_div(len(points), LEAF.value) + segments)
    trees = offsets, boxes, segments, *labels.shape[-2:]
    launch(_grow_boxes, grid, points, *trees, VOLUME=dims == 3, num_warps=1)
    # A fused multiply-add would round otherwise than the other back ends.
    launch(entry, grid, points, *trees, *arguments, **options, num_warps=1, enable_fp_fusion=False)
