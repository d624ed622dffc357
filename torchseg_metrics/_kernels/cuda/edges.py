"""Boundaries, surfaces and bands of all classes at once."""

from math import prod

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program
from torchseg_metrics._kernels.plain import edges as plain

BETWEEN_LABELS = tl.constexpr(plain.BETWEEN_LABELS)
AT_OUTSIDE = tl.constexpr(plain.AT_OUTSIDE)

_PIXELS = tl.constexpr(1024)
# Kernels that work along one axis take tiles of so many steps along so many lines.
_STEPS = tl.constexpr(32)
_LINES = tl.constexpr(32)


def volume_shape(labels: Tensor) -> tuple[int, int, int]:
    """An image's depth, height and width, with a depth of 1 in 2D."""
    depth, height, width = (1, *labels.shape[1:])[-3:]
    return depth, height, width


@triton.jit
def _flags_along(
    preds: Pointer,
    target: Pointer,
    void: tl.tensor,
    exists: tl.tensor,
    position: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    HAS_VOID: tl.constexpr,
) -> tl.tensor:
    """Both maps' flags, a byte each, from the two neighbours on one axis. A void neighbour gives none."""
    flags = tl.zeros(exists.shape, tl.int32)
    for step in tl.static_range(-1, 2, 2):
        inside = position > 0 if step < 0 else position < length - 1
        neighbour = tl.load(target + step * stride, exists & inside)
        found = tl.where(neighbour != tl.load(target, exists), BETWEEN_LABELS << 8, 0)
        found |= tl.where(tl.load(preds + step * stride, exists & inside) != tl.load(preds, exists), BETWEEN_LABELS, 0)
        if HAS_VOID:
            found = tl.where(neighbour == void, 0, found)
        flags |= tl.where(inside, found, AT_OUTSIDE << 8 | AT_OUTSIDE)
    return flags


@kernel
def _flag_neighbours(
    preds: Pointer,
    target: Pointer,
    flags: Pointer,
    void: tl.int64,
    side_size: tl.int64,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    VOLUME: tl.constexpr,
    HAS_VOID: tl.constexpr,
) -> None:
    pixels = depth * height * width
    image, block = split_program((pixels - 1) // _PIXELS + 1)
    pixel = block * _PIXELS + tl.arange(0, _PIXELS)
    offset = image * pixels + pixel
    row = pixel // width
    x, y, z = pixel - row * width, row % height if VOLUME else row, row // height
    preds, target, void = preds + offset, target + offset, void.to(target.dtype.element_ty)
    inside = pixel < pixels
    found = _flags_along(preds, target, void, inside, x, width, 1, HAS_VOID)
    found |= _flags_along(preds, target, void, inside, y, height, width, HAS_VOID)
    if VOLUME:
        found |= _flags_along(preds, target, void, inside, z, depth, height * width, HAS_VOID)
    if HAS_VOID:
        found = tl.where(tl.load(target, inside) == void, 0, found)
    tl.store(flags + offset, found.to(tl.uint8), inside)
    tl.store(flags + side_size + offset, (found >> 8).to(tl.uint8), inside)


@triton.jit
def _own_lines(lines: tl.tensor, length: tl.tensor, parts: tl.tensor, LAST: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's sheet, where its lines start, whether they exist, and which of their parts it has.

    A sheet is a contiguous (lines, length) block for the last axis, and (length, lines) for another. One
    side of a tile is then known to be contiguous, and the compiler lays a warp along that side.
    """
    sheet, piece = split_program(((lines - 1) // _LINES + 1) * parts)
    line = piece // parts * _LINES + tl.arange(0, _LINES)
    return sheet, sheet * lines * length + (line * length if LAST else line), line < lines, piece % parts


@triton.jit
def _at(line_starts: Pointer, position: tl.tensor, lines: tl.tensor, LAST: tl.constexpr) -> Pointer:
    return line_starts + (position if LAST else position * lines)


def _launch_along(axis: int, entry: object, parts: int, labels: Tensor, *arguments: object) -> None:
    last, length = axis == labels.ndim - 1, labels.shape[axis]
    before, after = prod(labels.shape[1:axis]), prod(labels.shape[axis + 1 :])
    sheets, lines = (1, before) if last else (before, after)
    grid = len(labels) * sheets * ceil_div(lines, _LINES.value) * parts
    launch(entry, grid, labels, *arguments, sheets, lines, length, parts, LAST=last)


@triton.jit
def _raise_flag(flag_words: Pointer, offset: tl.tensor, flag: tl.tensor, mask: tl.tensor) -> None:
    # There are no atomics on bytes.
    tl.atomic_or(flag_words + (offset >> 2), flag << (8 * (offset & 3)).to(tl.int32), mask, sem="relaxed")


@kernel
def _flag_across_void(
    target: Pointer,
    preds: Pointer,
    flag_words: Pointer,
    void: tl.int64,
    side_size: tl.int64,
    sheets: tl.int32,
    lines: tl.int32,
    length: tl.int32,
    parts: tl.int32,
    LAST: tl.constexpr,
) -> None:
    """Flag the pixels at both ends of each run of void whose last pixel is in this tile."""
    _, line_start, exists, part = _own_lines(lines, length, parts, LAST)
    line_targets, void = (target + line_start)[None, :], void.to(target.dtype.element_ty)
    steps = tl.arange(0, _STEPS)[:, None]
    position = part * _STEPS + steps
    inside = exists[None, :] & (position < length)
    ends_run = inside & (tl.load(_at(line_targets, position, lines, LAST), inside) == void)
    followed = ends_run & (position + 1 < length)
    ends_run &= ~followed | (tl.load(_at(line_targets, position + 1, lines, LAST), followed) != void)

    last_void = tl.max(tl.where(ends_run, position, -1), 0)
    while tl.max(last_void) >= 0:
        has_run = last_void >= 0
        before = tl.full((_LINES,), -1, tl.int32)
        unread = last_void
        while tl.max(unread) > 0:
            probe = (unread - _STEPS)[None, :] + steps
            valid = (probe >= 0) & (tl.load(_at(line_targets, probe, lines, LAST), probe >= 0) != void)
            before = tl.maximum(before, tl.max(tl.where(valid, probe, -1), 0))
            unread = tl.where(before >= 0, 0, tl.maximum(unread - _STEPS, 0))

        has_before, has_after = before >= 0, has_run & (last_void + 1 < length)
        bridged = has_before & has_after
        at_before, at_after = (
            _at(line_start, before, lines, LAST),
            _at(line_start, last_void + 1, lines, LAST),
        )
        flag = tl.where(bridged, BETWEEN_LABELS, AT_OUTSIDE)
        for side in tl.static_range(2):
            labels = target if side else preds
            flagged = ~bridged | (tl.load(labels + at_before, bridged) != tl.load(labels + at_after, bridged))
            _raise_flag(flag_words, side * side_size + at_before, flag, flagged & has_before)
            _raise_flag(flag_words, side * side_size + at_after, flag, flagged & has_after)
        last_void = tl.max(tl.where(ends_run & (position < last_void[None, :]), position, -1), 0)


def edge_flags(preds: Tensor, target: Tensor, void: int | None) -> Tensor:
    """One pass compares adjacent pixels; then, if there is void, one pass an axis looks across it."""
    size = target.numel()
    flag_words = target.new_empty(ceil_div(2 * size, 4), dtype=torch.int32)
    flags = flag_words.view(torch.uint8)[: 2 * size].view(2, *target.shape)
    shape = volume_shape(target)
    grid = len(target) * ceil_div(prod(shape), _PIXELS.value)
    options = {"VOLUME": target.ndim == 4, "HAS_VOID": void is not None, "num_warps": 8}
    launch(_flag_neighbours, grid, preds, target, flags, void or 0, size, *shape, **options)
    if void is not None:
        for axis in range(1, target.ndim):
            parts = ceil_div(target.shape[axis], _STEPS.value)
            _launch_along(axis, _flag_across_void, parts, target, preds, flag_words, void, size)
    return flags


@triton.jit
def _changes(
    line_codes: Pointer,
    position: tl.tensor,
    wanted: tl.tensor,
    length: tl.tensor,
    lines: tl.tensor,
    LAST: tl.constexpr,
) -> tl.tensor:
    """1 where a pixel differs from the one before it, or either is outside."""
    inside = wanted & (position > 0) & (position < length)
    codes = _at(line_codes, position, lines, LAST)
    same = inside & (tl.load(codes, inside) == tl.load(_at(codes, -1, lines, LAST), inside))
    return (wanted & ~same).to(tl.int32)


@kernel
def _erode_along(
    core: Pointer,
    eroded: Pointer,
    labels: Pointer,
    widths: Pointer,
    classes: tl.int32,
    sheets: tl.int32,
    lines: tl.int32,
    length: tl.int32,
    parts: tl.int32,
    LAST: tl.constexpr,
) -> None:
    """Keep the codes with no change within reach on this axis. The last axis writes what is not kept."""
    sheet, line_start, exists, part = _own_lines(lines, length, parts, LAST)
    reach = tl.minimum(tl.load(widths + sheet // sheets), length // 2 + 1).to(tl.int32)
    line_start, exists = line_start[None, :], exists[None, :]
    steps = tl.arange(0, _STEPS)[:, None]
    stretch = tl.cdiv(length, parts * _STEPS) * _STEPS
    start = part * stretch

    # The changes in a sliding window are a running sum of those that enter it less those that leave.
    window = tl.zeros((_STEPS, _LINES), tl.int32)
    for first in range(start - reach, start + reach, _STEPS):
        position = first + steps
        window += _changes(core + line_start, position, exists & (position < start + reach), length, lines, LAST)
    carried = tl.sum(window, 0)
    for first in range(start, tl.minimum(start + stretch, length), _STEPS):
        position = first + steps
        inside = exists & (position < length)
        gained = _changes(core + line_start, position + reach, inside, length, lines, LAST)
        gained -= _changes(core + line_start, position - reach, inside, length, lines, LAST)
        uniform = carried[None, :] + tl.cumsum(gained, 0) == 0
        carried += tl.sum(gained, 0)
        offset = _at(line_start, position, lines, LAST)
        code = tl.where(uniform, tl.load(core + offset, inside), classes)
        if LAST:
            code = tl.where(code == classes, tl.load(labels + offset, inside), classes)
        tl.store(eroded + offset, code, inside)


def band_labels(labels: Tensor, widths: Tensor, classes: int) -> Tensor:
    """One erosion an axis, whose cost hardly depends on the width."""
    core, widths = labels, widths.contiguous()
    for axis in range(1, labels.ndim):
        # Each part first reads a whole window, so a line has only a few.
        parts = min(8, ceil_div(labels.shape[axis], 256))
        eroded = torch.empty_like(labels)
        _launch_along(axis, _erode_along, parts, core, eroded, labels, widths, classes)
        core = eroded
    return core
