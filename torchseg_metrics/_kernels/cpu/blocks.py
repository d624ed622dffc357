"""Block errors from each block's short list of classes, so that the class count costs nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.block_rule import (
    BACKGROUND_FALSE_ALARM,
    BLOCKS,
    ERROR_SUM,
    ERROR_UNIT,
    MISS,
    WRONG_BLOCKS,
    BlockRule,
    block_rule,
    scaled,
    severity,
)
from torchseg_metrics._kernels.cpu.block_grid import FALSE_ALARMS, LABEL, MISSED, OBJECTS, POWER_BITS, Grid, counted
from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, signed

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_severity = inlined(severity)


@inlined
def _class_counts(grid: Grid, row: int, column: int, label: int) -> tuple[int, int, int]:
    block = np.uint64(row * grid.pixels.shape[1] + column)
    for entry in range(np.uint64(grid.starts[block]), np.uint64(grid.starts[block + np.uint64(1)])):
        if grid.entries[entry, LABEL] == label:
            counts = grid.entries[entry]
            return signed(counts[OBJECTS]), signed(counts[MISSED]), signed(counts[FALSE_ALARMS])
    return 0, 0, 0


@inlined
def _grade(part: int, pixels: int, counts: tuple[int, int, int], rule: BlockRule) -> tuple[float, int]:
    """A block's severity and size for one part. A tile with an object is no background block: size 0."""
    objects, missed, false_alarms = counts
    if part == BACKGROUND_FALSE_ALARM:
        wrong = 0 if objects else false_alarms
        total, size = pixels, wrong
    else:
        wrong = missed if part == MISS else false_alarms
        total = size = objects if part == MISS else pixels - objects
    if wrong * rule.bottom <= total * rule.top:
        return 0.0, size
    return _severity(wrong, total, size, rule.area, rule.top, rule.bottom), size


@inlined
def _enhanced(grade: float, rule: BlockRule, powers: np.ndarray) -> float:
    place = np.float64(grade).view(np.uint64) * _MULTIPLIER >> np.uint64(64 - POWER_BITS)
    if powers[place, 0] != grade:
        powers[place, 0], powers[place, 1] = grade, (grade * rule.scale) ** rule.exponent
    return powers[place, 1]


@helper
def _block_error(
    part: int,
    label: int,
    row: int,
    column: int,
    own: float,
    grid: Grid,
    tiles: Grid,
    split: tuple[int, int],
    rule: BlockRule,
) -> float:
    """ME of a block whose severity ``own`` is above 0."""
    enhanced = _enhanced(own, rule, grid.powers)
    if own <= rule.cutoff:
        return enhanced
    joined, sizes = 0.0, 0
    for y in range(max(0, row - 1), min(row + 2, grid.pixels.shape[0])):
        for x in range(max(0, column - 1), min(column + 2, grid.pixels.shape[1])):
            counts = _class_counts(grid, y, x, label)
            lacks_objects = part != BACKGROUND_FALSE_ALARM and part != MISS and not counts[0]
            if lacks_objects and not _class_counts(tiles, y // split[0], x // split[1], label)[0]:
                continue
            grade, size = _grade(part, signed(grid.pixels[y, x]), counts, rule)
            sizes += size
            if grade == own:
                joined += enhanced * size
            elif rule.cutoff < grade < own:
                joined += _enhanced(grade, rule, grid.powers) * size
    return joined / sizes


@kernel
def _sum_errors(
    blocks: Grid, tiles: Grid, split: tuple[int, int], small: BlockRule, big: BlockRule, sums: np.ndarray
) -> int:
    """Add up every class's errors, and its foreground blocks. Returns how many tiles exist."""
    tile_count = 0
    for row in range(tiles.pixels.shape[0]):
        for column in range(tiles.pixels.shape[1]):
            tile, tile_pixels = row * tiles.pixels.shape[1] + column, signed(tiles.pixels[row, column])
            tile_count += signed(tile_pixels > 0)
            for entry in range(tiles.starts[tile], tiles.starts[tile + 1]):
                label, counts = signed(tiles.entries[entry, LABEL]), tiles.entries[entry]
                if not counts[OBJECTS]:
                    part = signed(BACKGROUND_FALSE_ALARM)
                    sums[WRONG_BLOCKS, part, label] += 1
                    grade, _ = _grade(part, tile_pixels, (signed(0), signed(0), signed(counts[FALSE_ALARMS])), big)
                    if grade:
                        error = _block_error(part, label, row, column, grade, tiles, tiles, split, big)
                        sums[ERROR_SUM, part, label] += int(error / ERROR_UNIT + 0.5)
                    continue
                sums[BLOCKS, BACKGROUND_FALSE_ALARM, label] -= 1
                if tile_pixels == big.area and not counts[MISSED] | counts[FALSE_ALARMS]:
                    sums[BLOCKS, MISS, label] += split[0] * split[1]
                    continue
                for y in range(row * split[0], min((row + 1) * split[0], blocks.pixels.shape[0])):
                    for x in range(column * split[1], min((column + 1) * split[1], blocks.pixels.shape[1])):
                        pixels = signed(blocks.pixels[y, x])
                        sums[BLOCKS, MISS, label] += pixels > 0
                        own_counts = _class_counts(blocks, y, x, label)
                        for part in range(BACKGROUND_FALSE_ALARM):
                            sums[WRONG_BLOCKS, part, label] += own_counts[1 if part == MISS else 2] > 0
                            grade, _ = _grade(part, pixels, own_counts, small)
                            if grade:
                                error = _block_error(part, label, y, x, grade, blocks, tiles, split, small)
                                sums[ERROR_SUM, part, label] += int(error / ERROR_UNIT + 0.5)
    return tile_count


@kernel
def _paint_errors(
    preds: np.ndarray,
    target: np.ndarray,
    labels: tuple[int, int],
    block: tuple[int, int],
    blocks: Grid,
    tiles: Grid,
    split: tuple[int, int],
    small: BlockRule,
    big: BlockRule,
    errors: np.ndarray,
    shades: np.ndarray,
) -> None:
    """``errors`` has room for each code's miss and false alarm in one block. ``labels`` is a range of classes."""
    for row in range(blocks.pixels.shape[0]):
        for column in range(blocks.pixels.shape[1]):
            place, any_error = row * blocks.pixels.shape[1] + column, False
            for entry in range(blocks.starts[place], blocks.starts[place + 1]):
                label = signed(blocks.entries[entry, LABEL])
                for side in range(2):
                    errors[label, side] = 0
                    if not (labels[0] <= label < labels[1] and blocks.entries[entry, MISSED + side]):
                        continue
                    part, y, x, grid, rule = side, row, column, blocks, small
                    if not _class_counts(tiles, row // split[0], column // split[1], label)[0]:
                        part, y, x, grid, rule = BACKGROUND_FALSE_ALARM, row // split[0], column // split[1], tiles, big
                    grade, _ = _grade(part, signed(grid.pixels[y, x]), _class_counts(grid, y, x, label), rule)
                    if grade:
                        errors[label, side] = _block_error(part, label, y, x, grade, grid, tiles, split, rule)
                        any_error = True
            if not any_error:
                continue
            for y in range(row * block[0], min((row + 1) * block[0], target.shape[0])):
                for x in range(column * block[1], min((column + 1) * block[1], target.shape[1])):
                    if preds[y, x] != target[y, x]:
                        shades[y, x] = max(errors[target[y, x], 0], errors[preds[y, x], 1])


def _each_image(
    work: Callable[..., None],
    preds: Tensor,
    target: Tensor,
    classes: int,
    foreground_block: Sequence[int],
    background_block: Sequence[int],
    noise_ratio: float,
    exponent: float,
    scales: Tensor | None,
    max_scale: int,
) -> None:
    """Call ``work`` with each image's number and foreground block, its two grids, their ratio and their rules."""
    predicted, actual = preds.numpy(), target.numpy()
    steps = [max_scale] * len(actual) if scales is None else scales.tolist()
    split = background_block[0] // foreground_block[0], background_block[1] // foreground_block[1]

    def task(image: int) -> None:
        sizes = scaled(foreground_block, steps[image]), scaled(background_block, steps[image])
        grids = counted(predicted[image], actual[image], classes, sizes, split)
        work(image, sizes[0], *grids, split, *(block_rule(h * w, noise_ratio, exponent) for h, w in sizes))

    in_parallel(task, range(len(actual)), actual.size)


def block_sums(preds: Tensor, target: Tensor, classes: int, first_class: int, *options: Any) -> Tensor:
    sums = np.zeros((len(target), 3, 3, classes + 1), np.int64)

    def add(image: int, _: tuple[int, int], *grids: Any) -> None:
        tile_count = _sum_errors(*grids, sums[image])
        sums[image, BLOCKS, BACKGROUND_FALSE_ALARM] += tile_count

    _each_image(add, preds, target, classes, *options)
    sums[:, BLOCKS, :BACKGROUND_FALSE_ALARM] = sums[:, BLOCKS, MISS, None]
    sums[..., :first_class] = 0
    return torch.from_numpy(sums[..., :classes].copy())


def block_shades(preds: Tensor, target: Tensor, classes: int, first_class: int, *options: Any) -> Tensor:
    # NumPy's zeros take memory only where they are written to.
    predicted, actual, shades = preds.numpy(), target.numpy(), np.zeros(target.shape, np.float32)

    def paint(image: int, *grids: Any) -> None:
        errors = np.zeros((classes + 1, 2), np.float32)
        _paint_errors(predicted[image], actual[image], (first_class, classes), *grids, errors, shades[image])

    _each_image(paint, preds, target, classes, *options)
    return torch.from_numpy(shades)
