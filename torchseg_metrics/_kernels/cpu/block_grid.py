"""For each block and tile of an image, a short list of its classes with their pixel counts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchseg_metrics._kernels.cpu.jit import inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs, run_end
from torchseg_metrics._kernels.cpu.vectors import lowest_bit

LABEL, OBJECTS, MISSED, FALSE_ALARMS = range(4)
POWER_BITS = 10


class Grid(NamedTuple):
    """Block ``b``, counted row by row, has the entries ``starts[b]:starts[b + 1]``, one for each class."""

    pixels: np.ndarray
    starts: np.ndarray
    entries: np.ndarray
    powers: np.ndarray
    """Rows of a severity and its ER, by a hash of the former. Few severities occur, and a power is slow."""


@inlined
def _set_entry(entries: np.ndarray, place: int, code: Any, objects: int, missed: int, false_alarms: int) -> None:
    entry = entries[np.uint64(place)]
    entry[LABEL], entry[OBJECTS], entry[MISSED], entry[FALSE_ALARMS] = code, objects, missed, false_alarms


@inlined
def _entry(code: np.uint64, first: int, used: int, entry_of: np.ndarray, entries: np.ndarray) -> tuple[np.uint64, int]:
    """A code's entry in the block that starts at ``first``, and how many are then used. Noise meets no branch."""
    is_new = entry_of[code] < first
    _set_entry(entries, used, code, 0, 0, 0)
    entry_of[code] = max(entry_of[code], used * is_new)
    return np.uint64(entry_of[code]), used + is_new


@inlined
def _add_pixels(
    predicted: int, actual: int, count: int, first: int, used: int, entry_of: np.ndarray, entries: np.ndarray
) -> int:
    theirs, used = _entry(np.uint64(actual), first, used, entry_of, entries)
    ours, used = _entry(np.uint64(predicted), first, used, entry_of, entries)
    entries[theirs, OBJECTS] += count
    entries[theirs, MISSED] += count * (predicted != actual)
    entries[ours, FALSE_ALARMS] += count * (predicted != actual)
    return used


@kernel
def _count_blocks(
    preds: np.ndarray,
    target: np.ndarray,
    flat_preds: np.ndarray,
    flat_target: np.ndarray,
    no_class: int,
    height: int,
    width: int,
    constant: np.ndarray,
    entry_of: np.ndarray,
    grid: Grid,
) -> None:
    pixels, starts, entries, _ = grid
    void, columns, used = signed(no_class) + 1, target.shape[1], signed(0)
    for row in range(pixels.shape[0]):
        top, bottom = row * height, min((row + 1) * height, len(target))
        # The target's code where a whole column of the strip is constant in both maps, or else "no class".
        first_predicted, first_actual = preds[top], target[top]
        for x in range(columns):
            constant[x] = first_actual[x]
        for y in range(top + 1, bottom):
            predicted_row, actual_row = preds[y], target[y]
            for x in range(columns):
                code = constant[x]
                constant[x] = code if (predicted_row[x] == first_predicted[x]) & (actual_row[x] == code) else no_class
        constant_until = 0
        for column in range(pixels.shape[1]):
            left, right, first = column * width, min((column + 1) * width, columns), used
            starts[np.uint64(row * pixels.shape[1] + column)] = first
            if left >= constant_until:
                constant_until = run_end(first_predicted, left, run_end(constant, left, columns))
            valid = 0
            if right > constant_until or constant[np.uint64(left)] == no_class:
                for y in range(top, bottom):
                    for start in range(y * columns + left, y * columns + right, LANES):
                        stop, done = min(start + LANES, y * columns + right), 0
                        ends = last_of_runs(flat_preds, start, stop) | last_of_runs(flat_target, start, stop)
                        while ends:
                            last = lowest_bit(ends)
                            ends, length, done = ends & (ends - 1), last + 1 - done, last + 1
                            predicted, actual = (
                                flat_preds[np.uint64(start + last)],
                                flat_target[np.uint64(start + last)],
                            )
                            if actual != void:
                                used = _add_pixels(predicted, actual, length, first, used, entry_of, entries)
                                valid += length
            elif constant[np.uint64(left)] != void:
                predicted, actual = first_predicted[np.uint64(left)], first_actual[np.uint64(left)]
                valid, is_wrong = (bottom - top) * (right - left), predicted != actual
                _set_entry(entries, used, actual, valid, valid * is_wrong, 0)
                _set_entry(entries, used + 1, predicted, 0, 0, valid)
                used += 1 + is_wrong
            pixels[np.uint64(row), np.uint64(column)] = valid
    starts[pixels.size] = used


@kernel
def _join_blocks(blocks: Grid, split: tuple[int, int], entry_of: np.ndarray, tiles: Grid) -> None:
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
                    whole, used = _entry(np.uint64(blocks.entries[part, LABEL]), first, used, entry_of, tiles.entries)
                    for count in range(OBJECTS, FALSE_ALARMS + 1):
                        tiles.entries[whole, count] += blocks.entries[part, count]
            tiles.starts[row * tiles.pixels.shape[1] + column], tiles.pixels[row, column] = first, valid
    tiles.starts[tiles.pixels.size] = used


def _new_grid(size: Sequence[int], classes: int, block: Sequence[int]) -> Grid:
    rows, columns = -(-size[0] // block[0]), -(-size[1] // block[1])
    most_entries = min(rows * columns * (classes + 1), 2 * size[0] * size[1]) + 2
    pixels, starts = np.empty((rows, columns), np.int32), np.empty(rows * columns + 1, np.int64)
    return Grid(pixels, starts, np.empty((most_entries, 4), np.int32), np.zeros((2**POWER_BITS, 2)))


def counted(
    preds: np.ndarray, target: np.ndarray, classes: int, sizes: Sequence[Sequence[int]], split: tuple[int, int]
) -> tuple[Grid, Grid]:
    """The blocks and the tiles."""
    blocks, tiles = (_new_grid(target.shape, classes, block) for block in sizes)
    maps, entry_of = (preds, target, preds.ravel(), target.ravel()), np.full((2, classes + 1), -1, np.int64)
    _count_blocks(*maps, target.dtype.type(classes), *sizes[0], np.empty_like(target[0]), entry_of[0], blocks)
    _join_blocks(blocks, split, entry_of[1], tiles)
    return blocks, tiles
