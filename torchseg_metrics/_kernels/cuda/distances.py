"""Exact distances from each point of one set to the nearest of another."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.box_tree import (
    LEAF,
    SMALL_SQUARES,
    launch_search,
    leaf_in_slot,
    load_leaf,
    search,
    slot_count,
)
from torchseg_metrics._kernels.cuda.launch import Pointer, kernel
from torchseg_metrics._kernels.cuda.points import BOUNDARY, CUBE, DAVIS_EDGE, SQUARE, SURFACE, list_points


@kernel
def _measure(
    points: Pointer,
    offsets: Pointer,
    boxes: Pointer,
    segments: tl.int32,
    height: tl.int32,
    width: tl.int32,
    is_small: tl.int32,
    classes: tl.int32,
    spacing: Pointer,
    distances: Pointer,
    VOLUME: tl.constexpr,
) -> None:
    for slot in range(tl.program_id(0), slot_count(offsets, segments), tl.num_programs(0)):
        segment, _, first, left = leaf_in_slot(offsets, segments, slot)
        if left > 0:
            queries = load_leaf(points + first, left, height, width, VOLUME)
            lists, own = (points, offsets, boxes, height, width), spacing + segment // (2 * classes) * (2 + VOLUME)
            steps = tl.load(own), tl.load(own + VOLUME), tl.load(own + VOLUME + 1)
            # Most cards are many times slower in float64, and distances in pixels need none.
            if (is_small != 0) & (steps[0] == 1) & (steps[1] == 1) & (steps[2] == 1):
                one, most = tl.full((), 1, tl.int32), tl.full((), SMALL_SQUARES, tl.int32)
                whole = search(lists, segment ^ 1, queries, (one, one, one), most, VOLUME, False)
                squares = tl.where(whole < most, whole.to(tl.float64), float("inf"))
            else:
                squares = search(
                    lists, segment ^ 1, queries, steps, tl.full((), float("inf"), tl.float64), VOLUME, False
                )
            lane = tl.arange(0, LEAF)
            tl.store(distances + first + lane, tl.sqrt(squares), lane < left)


def _distances(target: Tensor, points: Tensor, offsets: Tensor, classes: int, spacing: Tensor) -> Tensor:
    distances, steps = spacing.new_empty(len(points)), spacing.contiguous()
    launch_search(_measure, target, points, offsets, classes, steps, distances, VOLUME=int(target.ndim == 4))
    return distances


def nearest_distances(
    preds: Tensor, target: Tensor, flags: Tensor, spacing: Tensor, classes: int | None, first_class: int
) -> tuple[Tensor, Tensor]:
    """Room for every pixel of both maps, of which only the surfaces' part is touched."""
    kind = (BOUNDARY, 1, 0) if classes is None else (SURFACE, classes, first_class)
    points, offsets, _ = list_points(preds, target, flags, *kind)
    return _distances(target, points, offsets, classes or 1, spacing), offsets


def element_distances(
    preds: Tensor, target: Tensor, areas: Tensor, spacing: Tensor, classes: int, first_class: int
) -> tuple[Tensor, Tensor, Tensor]:
    kind = CUBE if target.ndim == 4 else SQUARE
    points, offsets, weights = list_points(preds, target, areas.contiguous(), kind, classes, first_class)
    return _distances(target, points, offsets, classes, spacing), offsets, weights


@triton.jit
def _is_near(lists: tl.tensor, segment: tl.tensor, queries: tl.tensor, most: tl.tensor) -> tl.tensor:
    one = tl.full((), 1, most.dtype)
    return search(lists, segment, queries, (one, one, one), most + 1, False, True) <= most


@kernel
def _match(
    points: Pointer,
    offsets: Pointer,
    boxes: Pointer,
    segments: tl.int32,
    height: tl.int32,
    width: tl.int32,
    is_small: tl.int32,
    classes: tl.int32,
    radii: Pointer,
    matches: Pointer,
) -> None:
    for slot in range(tl.program_id(0), slot_count(offsets, segments), tl.num_programs(0)):
        segment, _, first, left = leaf_in_slot(offsets, segments, slot)
        if left > 0:
            queries, image = load_leaf(points + first, left, height, width, False), segment // (2 * classes)
            lists, radius = (points, offsets, boxes, height, width), tl.load(radii + image)
            # Squared distances in pixels are whole, so the search can stay in integers.
            if is_small != 0:
                is_near = _is_near(lists, segment ^ 1, queries, tl.minimum(radius * radius, SMALL_SQUARES).to(tl.int32))
            else:
                is_near = _is_near(lists, segment ^ 1, queries, tl.minimum(radius * radius, 2.0**62).to(tl.int64))
            matched = tl.sum((is_near & (tl.arange(0, LEAF) < left)).to(tl.int32))
            counts = matches + image * (2 * classes) + segment
            tl.atomic_add(counts, matched.to(tl.int64), sem="relaxed")
            tl.atomic_add(counts + 2 * classes, tl.minimum(left, LEAF).to(tl.int64), sem="relaxed")


def edge_matches(
    preds: Tensor, target: Tensor, extents: Tensor, radii: Tensor, classes: int, first_class: int
) -> Tensor:
    """The search of ``nearest_distances``, cut short at the (finite) radius and at the first match."""
    points, offsets, _ = list_points(preds, target, extents.contiguous(), DAVIS_EDGE, classes, first_class)
    matches = offsets.new_zeros(len(target), 2, classes, 2, dtype=torch.int64)
    launch_search(_match, target, points, offsets, classes, radii.contiguous(), matches)
    return matches
