"""Block errors from each block's short list of classes, so that the class count costs nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs, run_end
from torchseg_metrics._kernels.cpu.vectors import lowest_bit

_LABEL, _OBJECTS, _MISSED, _FALSE_ALARMS = range(4)
_POWER_BITS, _MULTIPLIER = 10, np.uint64(0x9E3779B97F4A7C15)
_severity = inlined(severity)


class _Grid(NamedTuple):
    """Block ``b``, counted row by row, has the entries ``starts[b]:starts[b + 1]``, one for each class."""

    pixels: np.ndarray
    starts: np.ndarray
    entries: np.ndarray
    powers: np.ndarray
    """Rows of a severity and its ER, by a hash of the former. Few severities occur, and a power is slow."""


@inlined
def _entry(code: np.uint64, first: int, used: int, entry_of: np.ndarray, entries: np.ndarray) -> tuple[np.uint64, int]:
    """A code's entry in the block that starts at ``first``, and how many are then used. Noise meets no branch."""
    spare, is_new = np.uint64(used), entry_of[code] < first
    entries[spare, _LABEL] = code
    entries[spare, _OBJECTS] = entries[spare, _MISSED] = entries[spare, _FALSE_ALARMS] = 0
    entry_of[code] = max(entry_of[code], used * is_new)
    return np.uint64(entry_of[code]), used + is_new


@kernel
def _count_blocks(
    preds: np.ndarray,
    target: np.ndarray,
    flat_preds: np.ndarray,
    flat_target: np.ndarray,
    no_class: int,
    height: int,
    width: int,
    agreed: np.ndarray,
    entry_of: np.ndarray,
    grid: _Grid,
) -> None:
    pixels, starts, entries, _ = grid
    void, columns, used = no_class + 1, target.shape[1], signed(0)
    for row in range(pixels.shape[0]):
        top, bottom = row * height, min((row + 1) * height, len(target))
        # The code that a whole column of the strip holds in both maps, or else "no class".
        for x in range(columns):
            agreed[x] = target[top, x]
        for y in range(top, bottom):
            predicted_row, actual_row = preds[y], target[y]
            for x in range(columns):
                code = agreed[x]
                agreed[x] = code if (predicted_row[x] == code) & (actual_row[x] == code) else no_class
        agreed_until = 0
        for column in range(pixels.shape[1]):
            left, right, first = column * width, min((column + 1) * width, columns), used
            starts[row * pixels.shape[1] + column] = first
            if left >= agreed_until:
                agreed_until = run_end(agreed, left, columns)
            valid = 0
            if right > agreed_until or agreed[left] == no_class:
                for y in range(top, bottom):
                    for start in range(y * columns + left, y * columns + right, LANES):
                        stop, done = min(start + LANES, y * columns + right), 0
                        ends = last_of_runs(flat_preds, start, stop) | last_of_runs(flat_target, start, stop)
                        while ends:
                            last = lowest_bit(ends)
                            ends, length, done = ends & (ends - 1), last + 1 - done, last + 1
                            predicted = np.uint64(flat_preds[np.uint64(start + last)])
                            actual = np.uint64(flat_target[np.uint64(start + last)])
                            if actual == np.uint64(void):
                                continue
                            theirs, used = _entry(actual, first, used, entry_of, entries)
                            ours, used = _entry(predicted, first, used, entry_of, entries)
                            valid += length
                            entries[theirs, _OBJECTS] += length
                            entries[theirs, _MISSED] += length * (predicted != actual)
                            entries[ours, _FALSE_ALARMS] += length * (predicted != actual)
            elif agreed[left] != void:
                valid = (bottom - top) * (right - left)
                entries[used, _LABEL], entries[used, _OBJECTS] = agreed[left], valid
                entries[used, _MISSED] = entries[used, _FALSE_ALARMS] = 0
                used += 1
            pixels[row, column] = valid
    starts[pixels.size] = used


@kernel
def _join_blocks(blocks: _Grid, split: tuple[int, int], entry_of: np.ndarray, tiles: _Grid) -> None:
    (rows, columns), used = blocks.pixels.shape, signed(0)
    for row in range(tiles.pixels.shape[0]):
        for column in range(tiles.pixels.shape[1]):
            left, right, first, valid = column * split[1], min((column + 1) * split[1], columns), used, 0
            for y in range(row * split[0], min((row + 1) * split[0], rows)):
                for x in range(left, right):
                    valid += blocks.pixels[np.uint64(y), np.uint64(x)]
                start, stop = (
                    blocks.starts[np.uint64(y * columns + left)],
                    blocks.starts[np.uint64(y * columns + right)],
                )
                for part in range(np.uint64(start), np.uint64(stop)):
                    whole, used = _entry(np.uint64(blocks.entries[part, _LABEL]), first, used, entry_of, tiles.entries)
                    for count in range(_OBJECTS, _FALSE_ALARMS + 1):
                        tiles.entries[whole, count] += blocks.entries[part, count]
            tiles.starts[row * tiles.pixels.shape[1] + column], tiles.pixels[row, column] = first, valid
    tiles.starts[tiles.pixels.size] = used


@inlined
def _class_counts(grid: _Grid, row: int, column: int, label: int) -> tuple[int, int, int]:
    block = np.uint64(row * grid.pixels.shape[1] + column)
    for entry in range(np.uint64(grid.starts[block]), np.uint64(grid.starts[block + np.uint64(1)])):
        if grid.entries[entry, _LABEL] == label:
            counts = grid.entries[entry]
            return signed(counts[_OBJECTS]), signed(counts[_MISSED]), signed(counts[_FALSE_ALARMS])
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
    place = np.float64(grade).view(np.uint64) * _MULTIPLIER >> np.uint64(64 - _POWER_BITS)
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
    grid: _Grid,
    tiles: _Grid,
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
    blocks: _Grid, tiles: _Grid, split: tuple[int, int], small: BlockRule, big: BlockRule, sums: np.ndarray
) -> int:
    """Add up every class's errors, and its foreground blocks. Returns how many tiles exist."""
    tile_count = 0
    for row in range(tiles.pixels.shape[0]):
        for column in range(tiles.pixels.shape[1]):
            tile, tile_pixels = row * tiles.pixels.shape[1] + column, signed(tiles.pixels[row, column])
            tile_count += signed(tile_pixels > 0)
            for entry in range(tiles.starts[tile], tiles.starts[tile + 1]):
                label, counts = signed(tiles.entries[entry, _LABEL]), tiles.entries[entry]
                if not counts[_OBJECTS]:
                    part = signed(BACKGROUND_FALSE_ALARM)
                    sums[WRONG_BLOCKS, part, label] += 1
                    grade, _ = _grade(part, tile_pixels, (signed(0), signed(0), signed(counts[_FALSE_ALARMS])), big)
                    if grade:
                        error = _block_error(part, label, row, column, grade, tiles, tiles, split, big)
                        sums[ERROR_SUM, part, label] += int(error / ERROR_UNIT + 0.5)
                    continue
                sums[BLOCKS, BACKGROUND_FALSE_ALARM, label] -= 1
                if tile_pixels == big.area and not counts[_MISSED] | counts[_FALSE_ALARMS]:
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
    blocks: _Grid,
    tiles: _Grid,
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
                label = signed(blocks.entries[entry, _LABEL])
                for side in range(2):
                    errors[label, side] = 0
                    if not (labels[0] <= label < labels[1] and blocks.entries[entry, _MISSED + side]):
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


def _new_grid(size: Sequence[int], classes: int, block: Sequence[int]) -> _Grid:
    rows, columns = -(-size[0] // block[0]), -(-size[1] // block[1])
    most_entries = min(rows * columns * (classes + 1), 2 * size[0] * size[1]) + 1
    pixels, starts = np.empty((rows, columns), np.int32), np.empty(rows * columns + 1, np.int64)
    return _Grid(pixels, starts, np.empty((most_entries, 4), np.int32), np.zeros((2**_POWER_BITS, 2)))


def _counted(
    preds: np.ndarray, target: np.ndarray, classes: int, sizes: Sequence[Sequence[int]], split: tuple[int, int]
) -> tuple[_Grid, _Grid]:
    """The blocks and the tiles."""
    blocks, tiles = (_new_grid(target.shape, classes, block) for block in sizes)
    maps, entry_of = (preds, target, preds.ravel(), target.ravel()), np.full((2, classes + 1), -1, np.int64)
    _count_blocks(*maps, target.dtype.type(classes), *sizes[0], np.empty_like(target[0]), entry_of[0], blocks)
    _join_blocks(blocks, split, entry_of[1], tiles)
    return blocks, tiles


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
        grids = _counted(predicted[image], actual[image], classes, sizes, split)
        work(image, sizes[0], *grids, split, *(block_rule(h * w, noise_ratio, exponent) for h, w in sizes))

    in_parallel(task, range(len(actual)), actual.size)


def block_sums(preds: Tensor, target: Tensor, classes: int, first_class: int, *options: Any) -> Tensor:
    sums = np.zeros((len(target), 3, 3, classes + 1), np.int64)

    def add(image: int, _: tuple[int, int], *counted: Any) -> None:
        tile_count = _sum_errors(*counted, sums[image])
        sums[image, BLOCKS, BACKGROUND_FALSE_ALARM] += tile_count

    _each_image(add, preds, target, classes, *options)
    sums[:, BLOCKS, :BACKGROUND_FALSE_ALARM] = sums[:, BLOCKS, MISS, None]
    sums[..., :first_class] = 0
    return torch.from_numpy(sums[..., :classes].copy())


def block_shades(preds: Tensor, target: Tensor, classes: int, first_class: int, *options: Any) -> Tensor:
    # NumPy's zeros take memory only where they are written to.
    predicted, actual, shades = preds.numpy(), target.numpy(), np.zeros(target.shape, np.float32)

    def paint(image: int, *counted: Any) -> None:
        errors = np.zeros((classes + 1, 2), np.float32)
        _paint_errors(predicted[image], actual[image], (first_class, classes), *counted, errors, shades[image])

    _each_image(paint, preds, target, classes, *options)
    return torch.from_numpy(shades)
