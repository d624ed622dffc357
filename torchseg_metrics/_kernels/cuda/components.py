"""Connected components, by a union-find in which each pixel holds 1 more than its parent's index."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.edges import volume_shape
from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program

_PIXELS = tl.constexpr(256)


@triton.jit
def _tile(pixels: tl.tensor) -> tuple[tl.tensor, ...]:
    """Where this program's image starts, its pixels, and which of them exist."""
    image, tile = split_program(tl.cdiv(pixels, _PIXELS))
    pixel = tile * _PIXELS + tl.arange(0, _PIXELS)
    return image * pixels, pixel, pixel < pixels


@triton.jit
def _has(labels: Pointer, label: tl.tensor, exists: tl.tensor) -> tl.tensor:
    return exists & (tl.load(labels, exists) == label)


@triton.jit
def _later(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@kernel
def _start_runs(
    labels: Pointer,
    parents: Pointer,
    pixels: tl.int32,
    width: tl.int32,
    has_background: tl.int32,
    background: tl.int64,
    highest: tl.int64,
) -> None:
    """Point each pixel at the start of its run within the tile."""
    start, pixel, inside = _tile(pixels)
    label = tl.load(labels + start + pixel, inside)
    goes_on = _has(labels + start + pixel - 1, label, inside & (pixel % width > 0) & (pixel % _PIXELS > 0))
    first = tl.associative_scan(tl.where(goes_on, 0, pixel), 0, _later)
    is_object = (label.to(tl.int64) <= highest) & ((label.to(tl.int64) != background) | (has_background == 0))
    tl.store(parents + start + pixel, tl.where(is_object, first + 1, 0), inside)


@triton.jit
def _unite(parents: Pointer, a: tl.tensor, b: tl.tensor, pending: tl.tensor) -> None:
    while tl.max(pending.to(tl.int32)) > 0:
        above_a, above_b = tl.load(parents + a, pending, other=1) - 1, tl.load(parents + b, pending, other=1) - 1
        high, low = tl.maximum(above_a, above_b), tl.minimum(above_a, above_b)
        pending &= high != low
        at_roots = pending & (above_a == a) & (above_b == b)
        held = tl.atomic_min(parents + high, low + 1, at_roots, sem="relaxed") - 1
        pending &= ~at_roots | (held != high)
        a, b = tl.where(at_roots, held, high), low


@kernel
def _join(
    labels: Pointer,
    parents: Pointer,
    pixels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    lines: tl.int32,
    connectivity: tl.int32,
) -> None:
    """Unite each run with those that it touches in earlier lines.

    This is right however blocks interleave, and none waits for another:

    1. An entry only ever falls, by an atomic minimum, to a pixel of the same component. So there is no cycle, no two
       components meet, and a stale load still gives a pixel that is, or is owed to be, in the same tree.
    2. A lane stops only when its two pixels lead to the same one, or when its own minimum found a root, which it has
       then hung below the other.
    3. If the minimum found no root, it may have cut the link from ``high`` to ``held``, or have changed nothing.
       Either way ``high`` hangs below ``held`` or ``low``, and the lane goes on to unite these two. Trees and pending
       pairs together therefore never connect less than before.
    4. Each turn lowers the greater or the lesser of a lane's pixels, so it ends.

    After the launch no pair is pending, so each component is one tree, whose root is its least pixel.
    """
    start, pixel, inside = _tile(pixels)
    labels, parents = labels + start + pixel, parents + start
    is_object = tl.load(parents + pixel, inside, other=0) > 0
    if tl.max(is_object.to(tl.int32)) > 0:
        label, x, y, z = tl.load(labels, inside), pixel % width, pixel // width % height, pixel // (width * height)
        left, right = _has(labels - 1, label, is_object & (x > 0)), _has(labels + 1, label, is_object & (x < width - 1))
        _unite(parents, pixel, pixel - 1, left & (pixel % _PIXELS == 0))
        # The line above, and the three nearest ones of the plane before.
        for line in range(lines):
            back = tl.where(line > 0, 1, 0)
            down = tl.where(line > 0, line - 2, -1)
            axes, step = back + tl.abs(down), (down - back * height) * width
            exists = is_object & (z >= back) & (y + down >= 0) & (y + down < height) & (axes <= connectivity)
            straight = _has(labels + step, label, exists)
            before = _has(labels + step - 1, label, exists & (x > 0))
            after = _has(labels + step + 1, label, exists & (x < width - 1))
            # What a neighbour in the run unites needs no second union.
            slanted = ~straight & (axes < connectivity)
            wanted = (straight & ~(left & before)) | (slanted & before & ~left)
            _unite(parents, pixel, pixel + step - slanted.to(tl.int32), wanted)
            _unite(parents, pixel, pixel + step + 1, slanted & after & ~right)


@kernel
def _flatten(parents: Pointer, pixels: tl.int32) -> None:
    """Each pixel writes only its own entry, and always an ancestor, which shortens the others' paths."""
    start, pixel, inside = _tile(pixels)
    parents += start
    own = tl.load(parents + pixel, inside, other=0)
    climbing = own > 0
    while tl.max(climbing.to(tl.int32)) > 0:
        above = tl.load(parents + own - 1, climbing)
        climbing &= above != own
        own = tl.where(climbing, above, own)
        tl.store(parents + pixel, own, climbing)


def connected_components(labels: Tensor, connectivity: int, background: int | None, classes: int | None) -> Tensor:
    labels, (_, height, width), pixels = labels.contiguous(), volume_shape(labels), labels.shape[1:].numel()
    parents, grid = labels.new_empty(labels.shape, dtype=torch.int32), len(labels) * ceil_div(pixels, _PIXELS.value)
    skipped = int(background is not None), background or 0, 2**63 - 1 if classes is None else classes - 1
    launch(_start_runs, grid, labels, parents, pixels, width, *skipped)
    launch(_join, grid, labels, parents, pixels, height, width, 4 if labels.ndim == 4 else 1, connectivity)
    launch(_flatten, grid, parents, pixels)
    return parents
