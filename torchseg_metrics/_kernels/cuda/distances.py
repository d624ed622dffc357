"""Exact distances from each point of one set to the nearest of another."""

import torch
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.box_tree import (
    LEAF,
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
    classes: tl.int32,
    spacing: Pointer,
    distances: Pointer,
    VOLUME: tl.constexpr,
) -> None:
    for slot in range(tl.program_id(0), slot_count(offsets, segments), tl.num_programs(0)):
        segment, _, first, left = leaf_in_slot(offsets, segments, slot)
        if left > 0:
            z, y, x = load_leaf(points + first, left, height, width, VOLUME)
            steps = spacing + segment // (2 * classes) * (2 + VOLUME)
            z_step, y_step, x_step = tl.load(steps), tl.load(steps + VOLUME), tl.load(steps + VOLUME + 1)
            limit = tl.full((), float("inf"), tl.float64)
            squares = search(
                points,
                offsets,
                boxes,
                segment ^ 1,
                z,
                y,
                x,
                z_step,
                y_step,
                x_step,
                limit,
                height,
                width,
                VOLUME,
                False,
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


@kernel
def _match(
    points: Pointer,
    offsets: Pointer,
    boxes: Pointer,
    segments: tl.int32,
    height: tl.int32,
    width: tl.int32,
    classes: tl.int32,
    radii: Pointer,
    matches: Pointer,
) -> None:
    for slot in range(tl.program_id(0), slot_count(offsets, segments), tl.num_programs(0)):
        segment, _, first, left = leaf_in_slot(offsets, segments, slot)
        if left > 0:
            z, y, x = load_leaf(points + first, left, height, width, False)
            image = segment // (2 * classes)
            radius = tl.load(radii + image)
            # Squared distances in pixels are whole, so the search can stay in integers.
            limit = tl.minimum(radius * radius, 2.0**62).to(tl.int64) + 1
            step = tl.full((), 1, tl.int64)
            squares = search(
                points,
                offsets,
                boxes,
                segment ^ 1,
                z,
                y,
                x,
                step,
                step,
                step,
                limit,
                height,
                width,
                False,
                True,
            )
            matched = tl.sum(((squares < limit) & (tl.arange(0, LEAF) < left)).to(tl.int32))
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
