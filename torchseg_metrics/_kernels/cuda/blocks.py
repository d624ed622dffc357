"""The block error, by one warp for each background tile.

A warp visits only the classes that its tile holds, and reads a block's neighbours only where ER exceeds T.
Counting those pixels again from the cache is what spares a table of (block, class) counts.

Tuples keep the signatures short: ``maps`` is one image's (preds, target, height, width, void), ``block`` and
``tile`` are (height, width), ``sums`` is (counters, columns), and ``rule`` holds a ``BlockRule`` in float64.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels import block_rule as layout
from torchseg_metrics._kernels.cuda.counts import counter_copies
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

_severity = device_function(layout.severity)

_MISS = tl.constexpr(layout.MISS)
_FOREGROUND = tl.constexpr(layout.FOREGROUND_FALSE_ALARM)
_BACKGROUND = tl.constexpr(layout.BACKGROUND_FALSE_ALARM)
_ERROR_SUM = tl.constexpr(layout.ERROR_SUM)
_BLOCKS = tl.constexpr(layout.BLOCKS)
_WRONG_BLOCKS = tl.constexpr(layout.WRONG_BLOCKS)
_UNITS = tl.constexpr(int(1 / layout.ERROR_UNIT))


@triton.jit
def _count(
    maps: tl.tensor,
    label: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    block: tl.tensor,
    lane: tl.tensor,
    COLUMNS: tl.constexpr,
    done: tl.tensor,
) -> tl.tensor:
    """(valid, object, missed, false alarm) pixels and the next label, of a block or a vector of blocks.

    The next label is the least that is above the first of ``done``, and is not the second.
    The first axis of ``lane`` numbers a patch, COLUMNS wide, that moves over the block.
    """
    preds, target, height, width, void = maps
    bottom, right = tl.minimum(top + block[0], height).to(tl.uint32), tl.minimum(left + block[1], width).to(tl.uint32)
    valid = (top + lane) * 0
    objects, missed, alarms, following = valid, valid, valid, valid + void
    for down in range(0, tl.minimum(block[0], height), lane.shape[0] // COLUMNS):
        y = top + down + lane // COLUMNS
        for across in range(0, tl.minimum(block[1], width), COLUMNS):
            x = left + across + lane % COLUMNS
            # Unsigned, what lies before the image is beyond it.
            offset, inside = y * width + x, (y.to(tl.uint32) < bottom) & (x.to(tl.uint32) < right)
            pred = tl.load(preds + offset, inside, other=void).to(tl.int32)
            true = tl.load(target + offset, inside, other=void).to(tl.int32)
            valid += (true != void).to(tl.int32)
            objects += (true == label).to(tl.int32)
            missed += ((true == label) & (pred != label)).to(tl.int32)
            alarms += ((true != label) & (pred == label)).to(tl.int32)
            following = tl.where((pred > done[0]) & (pred != done[1]), tl.minimum(following, pred), following)
            following = tl.where((true > done[0]) & (true != done[1]), tl.minimum(following, true), following)
    return (tl.sum(valid, 0), tl.sum(objects, 0), tl.sum(missed, 0), tl.sum(alarms, 0)), tl.min(following, 0)


@triton.jit
def _count_tile(
    maps: tl.tensor, label: tl.tensor, top: tl.tensor, left: tl.tensor, tile: tl.tensor, done: tl.tensor
) -> tl.tensor:
    return _count(maps, label, top, left, tile, tl.arange(0, 64), 16, done)


@triton.jit
def _around(top: tl.tensor, left: tl.tensor, block: tl.tensor) -> tl.tensor:
    """The corners of 3x3 blocks, as a vector of 16 whose spare entries lie outside the image."""
    place = tl.arange(0, 16)
    return tl.where(place < 9, top + (place // 3 - 1) * block[0], -block[0]), left + (place % 3 - 1) * block[1]


@triton.jit
def _in_foreground(
    maps: tl.tensor, label: tl.tensor, top: tl.tensor, left: tl.tensor, block: tl.tensor, tile: tl.tensor
) -> tl.tensor:
    """Which of the blocks ``_around`` one lie in a tile with an object pixel."""
    tops, lefts = _around(top, left, block)
    objects = tl.zeros_like(tops)
    for y in range(tl.maximum(top - block[0], 0) // tile[0] * tile[0], top + 2 * block[0], tile[0]):
        for x in range(tl.maximum(left - block[1], 0) // tile[1] * tile[1], left + 2 * block[1], tile[1]):
            counts, _next = _count_tile(maps, label, y, x, tile, (label, label))
            in_tile = (tops >= y) & (tops < y + tile[0]) & (lefts >= x) & (lefts < x + tile[1])
            objects = tl.where(in_tile, counts[1], objects)
    return objects > 0


@triton.jit
def _terms(counts: tl.tensor, PART: tl.constexpr) -> tl.tensor:
    """A part's wrong pixels, the pixels that they are a share of, and its size."""
    valid, objects, missed, alarms = counts
    if PART == _MISS:
        terms = missed, objects, objects
    elif PART == _FOREGROUND:
        terms = alarms, valid - objects, valid - objects
    else:
        alarms = tl.where(objects == 0, alarms, 0)
        terms = alarms, valid, alarms
    return terms


@triton.jit
def _grade(wrong: tl.tensor, total: tl.tensor, size: tl.tensor, rule: tl.tensor) -> tl.tensor:
    area, top, bottom, _scale, _exponent, _cutoff = rule
    total = tl.maximum(total, 1)
    return _severity(wrong.to(tl.float64), total.to(tl.float64), size.to(tl.float64), area, top, bottom)


@triton.jit
def _enhanced(grade: tl.tensor, rule: tl.tensor) -> tl.tensor:
    """ER, for a positive grade."""
    _area, _top, _bottom, scale, exponent, _cutoff = rule
    return tl.exp(exponent * tl.log(grade * scale))


@triton.jit
def _above_noise(grade: tl.tensor, rule: tl.tensor) -> tl.tensor:
    """Whether ER exceeds T."""
    _area, _top, _bottom, _scale, _exponent, cutoff = rule
    return grade > cutoff


@triton.jit
def _correlated(
    maps: tl.tensor,
    label: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    block: tl.tensor,
    tile: tl.tensor,
    grade: tl.tensor,
    rule: tl.tensor,
    PART: tl.constexpr,
) -> tl.tensor:
    """ME, for a block whose ER exceeds T."""
    tops, lefts = _around(top, left, block)
    counts, _next = _count(maps, label, tops, lefts, block, tl.arange(0, 2)[:, None], 2, (label, label))
    wrong, total, size = _terms(counts, PART)
    if PART == _FOREGROUND:
        size = tl.where(_in_foreground(maps, label, top, left, block, tile), size, 0)
    grades = _grade(wrong, total, size, rule)
    joins = _above_noise(grades, rule) & (grades <= grade)
    weighted = _enhanced(tl.where(joins, grades, grade), rule) * tl.where(joins, size, 0).to(tl.float64)
    return tl.sum(weighted) / tl.sum(size).to(tl.float64)


@triton.jit
def _add(sums: tl.tensor, label: tl.tensor, ROW: tl.constexpr, PART: tl.constexpr, amount: tl.tensor) -> None:
    table, columns = sums
    tl.atomic_add(table + (3 * ROW + PART) * columns + label, amount, sem="relaxed")


@triton.jit
def _add_error(
    sums: tl.tensor,
    maps: tl.tensor,
    label: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    block: tl.tensor,
    tile: tl.tensor,
    counts: tl.tensor,
    rule: tl.tensor,
    PART: tl.constexpr,
) -> None:
    """Add one part of one block, whose own ``counts`` are known."""
    wrong, total, size = _terms(counts, PART)
    if wrong > 0:
        _add(sums, label, _WRONG_BLOCKS, PART, 1)
        grade = _grade(wrong, total, size, rule)
        if grade > 0:
            if _above_noise(grade, rule):
                error = _correlated(maps, label, top, left, block, tile, grade, rule, PART)
            else:
                error = _enhanced(grade, rule)
            _add(sums, label, _ERROR_SUM, PART, (error * _UNITS + 0.5).to(tl.int64))


@triton.jit
def _rule(block: tl.tensor, shared: tl.tensor, scale: tl.tensor, cutoff: tl.tensor) -> tl.tensor:
    top, bottom, exponent = shared
    return (
        block[0].to(tl.float64) * block[1].to(tl.float64),
        top,
        bottom,
        as_float64(scale),
        exponent,
        as_float64(cutoff),
    )


@kernel
def _sum_blocks(
    preds: Pointer,
    target: Pointer,
    table: Pointer,
    scales: Pointer,
    scale: tl.int32,
    copies: tl.int32,
    classes: tl.int32,
    first_class: tl.int32,
    height: tl.int32,
    width: tl.int32,
    tiles_down: tl.int32,
    tiles_across: tl.int32,
    block_height: tl.int32,
    block_width: tl.int32,
    tile_height: tl.int32,
    tile_width: tl.int32,
    noise_top: Float64Bits,
    noise_bottom: Float64Bits,
    exponent: Float64Bits,
    block_scale: Float64Bits,
    block_cutoff: Float64Bits,
    tile_scale: Float64Bits,
    tile_cutoff: Float64Bits,
) -> None:
    image, index = split_program(tiles_down * tiles_across)
    top, left = index // tiles_across * tile_height, index % tiles_across * tile_width
    maps = (preds + image * height * width, target + image * height * width, height, width, classes + 1)
    sums = (table + (image * copies + index % copies) * 9 * (classes + 1), classes + 1)
    block, tile = (block_height, block_width), (tile_height, tile_width)
    shared = (as_float64(noise_top), as_float64(noise_bottom), as_float64(exponent))
    block_rule, tile_rule = (
        _rule(block, shared, block_scale, block_cutoff),
        _rule(tile, shared, tile_scale, tile_cutoff),
    )

    # A launch serves the images of one scale, or with a scale of 0 all of them.
    is_served = tl.load(scales + image, scale > 0, other=0) == scale
    # Most tiles hold one class, so the corner's comes first. Then the others come in their order.
    corner = tl.load(maps[1] + (top * width + left)).to(tl.int32)
    corner = tl.where(corner < classes, tl.maximum(corner, first_class), first_class)
    label = tl.where(is_served, corner, classes)
    while label < classes:
        done = tl.where(label == corner, first_class - 1, label), corner
        in_tile, following = _count_tile(maps, label, top, left, tile, done)
        valid, objects, missed, alarms = in_tile
        if (label == corner) & (valid > 0):
            _add(sums, classes, _BLOCKS, _BACKGROUND, 1)
        if objects == 0:
            _add_error(sums, maps, label, top, left, tile, tile, in_tile, tile_rule, _BACKGROUND)
        else:
            if (missed + alarms == 0) & (valid == tile_height.to(tl.int64) * tile_width):
                blocks = tile_height // block_height * (tile_width // block_width)
            else:
                blocks = 0
                for y in range(top, tl.minimum(top + tile_height, height), block_height):
                    for x in range(left, tl.minimum(left + tile_width, width), block_width):
                        counts, _next = _count(maps, label, y, x, block, tl.arange(0, 64), 8, (label, label))
                        blocks += (counts[0] > 0).to(tl.int32)
                        _add_error(sums, maps, label, y, x, block, tile, counts, block_rule, _MISS)
                        _add_error(sums, maps, label, y, x, block, tile, counts, block_rule, _FOREGROUND)
            _add(sums, label, _BLOCKS, _MISS, blocks.to(tl.int64))
            _add(sums, label, _BLOCKS, _FOREGROUND, blocks.to(tl.int64))
            _add(sums, label, _BLOCKS, _BACKGROUND, -1)
        label = following


def block_sums(
    preds: Tensor,
    target: Tensor,
    classes: int,
    first_class: int,
    foreground_block: Sequence[int],
    background_block: Sequence[int],
    noise_ratio: float,
    exponent: float,
    scales: Tensor | None,
    max_scale: int,
) -> Tensor:
    images, height, width = target.shape
    table = counter_copies(target, 3, 3, classes + 1)
    # The host cannot know which scales occur, so each gets a launch.
    for scale in range(max_scale if scales is None else 1, max_scale + 1):
        block, tile = layout.scaled(foreground_block, scale), layout.scaled(background_block, scale)
        small, big = (layout.block_rule(h * w, noise_ratio, exponent) for h, w in (block, tile))
        down, across = ceil_div(height, tile[0]), ceil_div(width, tile[1])
        launch(
            _sum_blocks,
            images * down * across,
            preds,
            target,
            table,
            *((table, 0) if scales is None else (scales, scale)),
            table.shape[1],
            classes,
            first_class,
            height,
            width,
            down,
            across,
            *block,
            *tile,
            small.top,
            small.bottom,
            float(exponent),
            small.scale,
            small.cutoff,
            big.scale,
            big.cutoff,
            num_warps=1,
            enable_fp_fusion=False,
        )
    # A tile counts as background for every class in the last column, and its own classes take that back.
    own, common = table.sum(dim=1).split(classes, dim=-1)
    sums = own + common
    if first_class:
        sums[..., :first_class].zero_()
    return sums
