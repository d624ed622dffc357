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
SMALL_SQUARES = tl.constexpr(2**30)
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
    return tl.minimum(tl.maximum(query[None, :], lowest[:, None]), highest[:, None]) - query[None, :]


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
            left_most, right_most, top, bottom, front, back = (
                tl.min(x),
                tl.max(x),
                tl.min(y),
                tl.max(y),
                tl.min(z),
                tl.max(z),
            )
            while nodes > _FAN:
                box = _box(tree, node >> level * _FAN_BITS, VOLUME)
                _grow_range(box, left_most, right_most)
                _grow_range(box + 2, top, bottom)
                if VOLUME:
                    _grow_range(box + 4, front, back)
                nodes = _nodes(size, level)
                tree = _box(tree, nodes, VOLUME)
                level += 1


@triton.jit
def _squares(gaps: tl.tensor, steps: tl.tensor, VOLUME: tl.constexpr) -> tl.tensor:
    """In the steps' dtype. Each rounding is monotonic, so a box is never farther than a point in it."""
    y, x = gaps[1].to(steps[1].dtype) * steps[1], gaps[2].to(steps[2].dtype) * steps[2]
    squares = y * y
    if VOLUME:
        z = gaps[0].to(steps[0].dtype) * steps[0]
        squares = z * z + squares
    return squares + x * x


@triton.jit
def _nearest_in_leaf(leaf: tl.tensor, queries: tl.tensor, steps: tl.tensor, VOLUME: tl.constexpr) -> tl.tensor:
    at_z, at_y, at_x = leaf
    z, y, x = queries
    if steps[0].dtype == tl.int32:
        # Whole numbers can be multiplied out, which leaves one instruction an axis for each pair.
        partly = at_y[:, None] * (-2 * y)[None, :] + _squares(leaf, steps, VOLUME)[:, None]
        partly = at_x[:, None] * (-2 * x)[None, :] + partly
        if VOLUME:
            partly = at_z[:, None] * (-2 * z)[None, :] + partly
        least = tl.min(partly, 0) + _squares(queries, steps, VOLUME)
    else:
        gaps = at_z[:, None] - z[None, :], at_y[:, None] - y[None, :], at_x[:, None] - x[None, :]
        least = tl.min(_squares(gaps, steps, VOLUME), 0)
    return least


@triton.jit
def _nearest_wanted(bound: tl.tensor, key: tl.tensor, best: tl.tensor) -> tl.tensor:
    return tl.min(tl.min(tl.where(bound < best[None, :], key, _LARGEST), 0))


@triton.jit
def search(
    lists: tl.tensor,
    segment: tl.tensor,
    queries: tl.tensor,
    steps: tl.tensor,
    limit: tl.tensor,
    VOLUME: tl.constexpr,
    ANY: tl.constexpr,
) -> tl.tensor:
    """Each query's squared distance to a segment's nearest point, or ``limit`` if none is nearer than that.

    ``lists`` are the points, offsets, boxes, height and width. ``queries`` and ``steps`` are z, y and x; whole steps
    are 1. With ``ANY``, the first point nearer than ``limit`` ends a query's search, and gives 0.
    """
    points, offsets, boxes, height, width = lists
    z, y, x = queries
    tree, start, size = _tree_of(boxes, offsets, segment, VOLUME)
    best = tl.zeros((LEAF,), limit.dtype) + limit
    top = 0
    while _nodes(size, top) > _FAN:
        tree = _box(tree, _nodes(size, top), VOLUME)
        top += 1

    # In place of a stack: the parent of the nodes in hand, and for each sibling a "visited" bit a level.
    level, parent = tl.where(size > 0, top, top + 1), size * 0
    sibling = tl.arange(0, _FAN)
    visited, finished = tl.zeros((_FAN,), tl.int32), size * 0  # A finished level has no sibling to come back for.
    while level <= top:
        nodes = _nodes(size, level)
        node = parent * _FAN + sibling
        box = _box(tree, tl.minimum(node, nodes - 1), VOLUME)
        z_gap = _gap_to_range(box + 4, z) if VOLUME else z
        bound = _squares((z_gap, _gap_to_range(box + 2, y), _gap_to_range(box, x)), steps, VOLUME)
        # A rough order will do, so one 32-bit minimum finds both the nearest box and which it is.
        key = bound if bound.dtype == tl.int32 else bound.to(tl.float32).to(tl.int32, bitcast=True)
        tags = tl.where((node < nodes) & (((visited >> level) & 1) == 0), sibling, _LARGEST)
        key = (key & -_FAN) | tags[:, None]
        nearest = _nearest_wanted(bound, key, best)
        while (level == 0) & (nearest != _LARGEST):
            first = (parent * _FAN + (nearest & (_FAN - 1))) * LEAF
            leaf = load_leaf(points + start + first, size - first, height, width, VOLUME)
            best = tl.minimum(best, _nearest_in_leaf(leaf, queries, steps, VOLUME))
            if ANY:
                best = tl.where(best < limit, 0, best)
            key = tl.where((sibling == (nearest & (_FAN - 1)))[:, None], _LARGEST, key)
            nearest = _nearest_wanted(bound, key, best)
        if nearest == _LARGEST:
            finished |= 1 << level
            while (finished >> level) & 1 != 0:
                visited, finished = visited & ~(1 << level), finished ^ (1 << level)
                tree = _box(tree, _nodes(size, level), VOLUME)
                level, parent = level + 1, parent >> _FAN_BITS
        else:
            chosen = nearest & (_FAN - 1)
            visited |= (sibling == chosen).to(tl.int32) << level
            following = _nearest_wanted(bound, tl.where((sibling == chosen)[:, None], _LARGEST, key), best)
            finished |= (following == _LARGEST).to(tl.int32) << level
            level, parent = level - 1, parent * _FAN + chosen
            tree = _box(tree, -_nodes(size, level), VOLUME)
    return best


def launch_search(entry: Any, labels: Tensor, points: Tensor, offsets: Tensor, *arguments: Any, **options: Any) -> None:
    """Build every segment's tree, then run a kernel that shares out the slots among its warps.

    The kernel is told whether all squared distances in pixels are below ``SMALL_SQUARES``, and so fit an int32 search.
    """
    segments, dims = len(offsets) - 1, labels.ndim - 1
    nodes = len(points) // _POINTS_PER_NODE.value + segments * _SPARE_NODES.value
    is_small = sum(side * side for side in labels.shape[1:]) < SMALL_SQUARES.value
    boxes = points.new_zeros(nodes, dims, 2, dtype=torch.int32)
    grid = min(_PROGRAMS, ceil_div(len(points), LEAF.value) + segments)
    trees = offsets, boxes, segments, *labels.shape[-2:]
    launch(_grow_boxes, grid, points, *trees, VOLUME=dims == 3, num_warps=1)
    # A fused multiply-add would round otherwise than the other back ends.
    launch(entry, grid, points, *trees, int(is_small), *arguments, **options, num_warps=1, enable_fp_fusion=False)
