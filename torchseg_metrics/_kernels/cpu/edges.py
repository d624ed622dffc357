"""Boundaries and surfaces, a slab of planes at a time."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.bands import band_labels
from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, rows_of, volume_shape
from torchseg_metrics._kernels.cpu.runs import run_end
from torchseg_metrics._kernels.plain.edges import AT_OUTSIDE, BETWEEN_LABELS

__all__ = ["band_labels", "edge_flags"]

# Directions are 2 * axis, and 1 more for forwards. Each has a bit above the two flags.
_FIRST_DIRECTION_BIT, _ALL_DIRECTIONS = 4, 0xFC
_SLAB_PIXELS = 2**13


@lru_cache(maxsize=8)
def _open_sides(rows: int, columns: int, dims: int) -> np.ndarray:
    """For each pixel of a slab of planes, the bits of the directions in which the plane does not end."""
    sides = np.full((max(1, _SLAB_PIXELS // (rows * columns)), rows, columns), _ALL_DIRECTIONS, np.uint8)
    rims = (sides[:, 0], sides[:, -1], sides[..., 0], sides[..., -1])
    for direction in range(2 if dims == 3 else 4, 6):
        rim = rims[direction - 2]
        rim ^= _FIRST_DIRECTION_BIT << direction
    return sides.ravel()


@inlined
def _step(direction: int, rows: int, columns: int) -> int:
    stride = rows * columns if direction < 2 else columns if direction < 4 else 1
    return stride if direction & 1 else -stride


@helper
def _see_through(
    labels: np.ndarray, target: np.ndarray, void: int, shape: tuple[int, int, int], pixel: int, marks: int
) -> int:
    """A pixel's flags, given marks that also hold the directions in which its neighbour is void."""
    planes, rows, columns = shape
    flags = marks & (_FIRST_DIRECTION_BIT - 1)
    for direction in range(6):
        if marks & (_FIRST_DIRECTION_BIT << direction):
            step = _step(direction, rows, columns)
            length = planes if direction < 2 else rows if direction < 4 else columns
            position = pixel // abs(step) % length
            left, other = (length - 1 - position if step > 0 else position), pixel + step
            while left and target[np.uint64(other)] == void:
                jump = run_end(target, other, other + left) - other if step == 1 else 1
                left, other = left - jump, other + jump * step
            if not left:
                flags |= AT_OUTSIDE
            elif labels[other] != labels[pixel]:
                flags |= BETWEEN_LABELS
    return flags


@kernel
def _flag_edges(
    labels: np.ndarray,
    target: np.ndarray,
    has_void: bool,
    void: int,
    shape: tuple[int, int, int],
    sides: np.ndarray,
    flags: np.ndarray,
) -> None:
    _, rows, columns = shape
    area = rows * columns
    for start in range(0, len(labels), len(sides)):
        size, marks, own_target = min(len(sides), len(labels) - start), flags[start:], target[start:]
        for i in range(size):
            marks[i] = AT_OUTSIDE if sides[i] != _ALL_DIRECTIONS else 0
        for rim in (0, len(labels) - area):
            if start <= rim < start + size:
                flags[rim : rim + area] = AT_OUTSIDE
        for direction in range(6):
            step, bit = _step(direction, rows, columns), np.uint8(_FIRST_DIRECTION_BIT << direction)
            first, stop = max(0, -start - step), min(size, len(labels) - start - step)
            if first >= stop or (rows == 1 and 2 <= direction < 4):
                continue
            here, there = labels[start + first :], labels[start + first + step :]
            their_target, open_sides, out = target[start + first + step :], sides[first:], marks[first:]
            for i in range(stop - first):
                differs = np.uint8(here[i] != there[i])
                seen = bit if has_void & (their_target[i] == void) else differs
                out[i] |= seen if np.uint8(open_sides[i] & bit) else np.uint8(0)
        if not has_void:
            continue
        all_marks = np.uint8(0)
        for i in range(size):
            mark = np.uint8(0) if own_target[i] == void else marks[i]
            marks[i] = mark
            all_marks = np.uint8(all_marks | mark)
        i = 0 if all_marks >= _FIRST_DIRECTION_BIT else size
        while i < size:
            if marks[i] < _FIRST_DIRECTION_BIT:
                i = run_end(marks, i, size)
            else:
                marks[i] = _see_through(labels, target, void, shape, start + i, marks[i])
                i += 1


def edge_flags(preds: Tensor, target: Tensor, void: int | None) -> Tensor:
    maps, shape = (rows_of(preds), rows_of(target)), volume_shape(target.shape[1:])
    sides, flags = _open_sides(*shape[1:], target.ndim - 1), np.empty((2, *maps[1].shape), np.uint8)
    voiding = void is not None, maps[1].dtype.type(void or 0)

    def task(index: int) -> None:
        image, side = divmod(index, 2)
        _flag_edges(maps[side][image], maps[1][image], *voiding, shape, sides, flags[side, image])

    in_parallel(task, range(2 * len(target)), flags.size // 2)
    return torch.from_numpy(flags.reshape(2, *target.shape))
