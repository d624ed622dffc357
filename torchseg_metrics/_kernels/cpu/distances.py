"""Measures between the two maps' lists of points."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, rows_of, signed, thread_count, volume_shape
from torchseg_metrics._kernels.cpu.nearest import Steps, nearest_squares, new_sweep
from torchseg_metrics._kernels.cpu.points import (
    Points,
    count_points,
    find_boundary,
    find_davis_edges,
    find_elements,
    find_surfaces,
    points_of,
    words_of,
)
from torchseg_metrics._kernels.cpu.segments import totals_of

_PIXEL = 1.0, 1.0, 1.0
_WHOLE_IN_FLOAT32 = 2**24
_LEAST_TILE_BITS = 3, 6  # A word lies within one tile.


def _measure(
    points: Points,
    size: Sequence[int],
    steps: Steps,
    radius_squared: float,
    share: tuple[int, int],
    squares: np.ndarray,
) -> None:
    """Fill in the squared distances of a share of one image's segments."""
    planes, rows, columns = volume_shape(size)
    is_exact = steps == _PIXEL and planes**2 + rows**2 + columns**2 < _WHOLE_IN_FLOAT32
    sweep = new_sweep(rows, columns, len(points.pixels), np.float32 if is_exact else np.float64)
    nearest_squares(*points, share, steps, radius_squared, sweep, squares)


def _between_lists(lists: Sequence[Points], target: Tensor, spacing: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and offsets of all images."""
    (images, *size), pixels = target.shape, 2 * target.numel()
    steps = [(row[0], row[1], row[-1]) for row in spacing.tolist()]
    starts = [0, *accumulate(len(points.pixels) for points in lists)]
    # An odd number of shares, so that none gets only one direction, which can be much the harder one.
    distances, shares = np.empty(starts[-1]), 2 * -(-thread_count(pixels) // images) - 1

    def measure(index: int) -> None:
        image, share = divmod(index, shares)
        _measure(lists[image], size, steps[image], -1.0, (share, shares), distances[starts[image] : starts[image + 1]])

    in_parallel(measure, range(images * shares), pixels)
    offsets = np.concatenate(
        [*(own.offsets[:-1] + start for own, start in zip(lists, starts, strict=False)), starts[-1:]]
    )
    return torch.from_numpy(np.sqrt(distances, out=distances)), torch.from_numpy(offsets)


def nearest_distances(
    preds: Tensor, target: Tensor, flags: Tensor, spacing: Tensor, classes: int | None, first_class: int
) -> tuple[Tensor, Tensor]:
    maps = rows_of(preds), rows_of(target)
    marks = flags.numpy().reshape(2, *maps[1].shape)

    def find(image: int, side: int, room: np.ndarray) -> int:
        if classes is None:
            return find_boundary(marks[side, image], room)
        return find_surfaces(maps[side][image], marks[side, image], (first_class, classes), room)

    def list_image(image: int) -> Points:
        return points_of(words_of(partial(find, image), target), classes or 1)

    return _between_lists(in_parallel(list_image, range(len(maps[1])), maps[1].size), target, spacing)


@kernel
def _weigh_elements(
    maps: tuple[np.ndarray, np.ndarray], steps: tuple[int, ...], points: Points, areas: np.ndarray, weights: np.ndarray
) -> None:
    for segment in range(len(points.offsets) - 1):
        labels = maps[segment & 1]
        for point in range(points.offsets[segment], points.offsets[segment + 1]):
            pixel, pattern = signed(points.pixels[point]), 0
            for corner in range(len(steps)):
                pattern |= (labels[np.uint64(pixel + steps[corner])] == segment >> 1) << corner
            weights[point] = areas[pattern]


def element_distances(
    preds: Tensor, target: Tensor, areas: Tensor, spacing: Tensor, classes: int, first_class: int
) -> tuple[Tensor, Tensor, Tensor]:
    steps = tuple(np.ravel_multi_index(tuple(np.indices([2] * (target.ndim - 1))), target.shape[1:]).ravel().tolist())
    pairs, scored = list(zip(rows_of(preds), rows_of(target), strict=True)), (first_class, classes)

    def list_image(image: int) -> tuple[Points, np.ndarray]:
        maps = pairs[image]
        words = words_of(
            lambda side, room: find_elements(maps[side], steps, scored, np.empty(8, np.int64), room), target
        )
        points = points_of(words, classes)
        weights = np.empty_like(points.pixels)
        _weigh_elements(maps, steps, points, areas[image].contiguous().numpy(), weights)
        return points, weights

    lists, weights = zip(*in_parallel(list_image, range(len(target)), target.numel()), strict=True)
    return *_between_lists(lists, target, spacing), torch.from_numpy(np.concatenate(weights))


@kernel
def _keep_near(
    words: np.ndarray, others: np.ndarray, columns: int, tile_bits: tuple[int, int], tiles: np.ndarray
) -> int:
    """Move up the words whose class the other map has in the same tile or the eight around it. Says how many.

    ``tiles`` are zeros with a rim, for sets of classes as bits modulo 64.
    """
    for index in range(len(others)):
        y, x = divmod(np.uint32(others[index]["start"]), np.uint32(columns))
        for neighbour in range(9):
            row, column = (y >> tile_bits[0]) + neighbour // 3, (x >> tile_bits[1]) + neighbour % 3
            tiles[np.uint64(row), np.uint64(column)] |= 1 << (others[index]["label"] & 63)
    count = 0
    for index in range(len(words)):
        y, x = divmod(np.uint32(words[index]["start"]), np.uint32(columns))
        classes = tiles[np.uint64((y >> tile_bits[0]) + 1), np.uint64((x >> tile_bits[1]) + 1)]
        words[np.uint64(count)] = words[index]
        count += classes >> (words[index]["label"] & 63) & 1
    return count


def _within_reach(words: Sequence[np.ndarray], size: Sequence[int], radius: float) -> list[np.ndarray]:
    """Both maps' words, without most that can have no match, if one map has many more than the other."""
    fewer, more = sorted(words, key=len)
    if len(more) <= 2 * len(fewer):
        return list(words)
    bits = tuple(max(least, int(min(radius, 2**31)).bit_length()) for least in _LEAST_TILE_BITS)
    tiles = np.zeros([(length >> side) + 3 for length, side in zip(size, bits, strict=True)], np.int64)
    return [own[: _keep_near(own, fewer, size[1], bits, tiles)] if own is more else own for own in words]


def edge_matches(
    preds: Tensor, target: Tensor, extents: Tensor, radii: Tensor, classes: int, first_class: int
) -> Tensor:
    maps, sizes, reaches = (rows_of(preds), rows_of(target)), extents.tolist(), radii.tolist()
    images, *canvas = target.shape
    matches = np.zeros((images, 2, 2 * classes), np.int64)

    def task(image: int) -> None:
        layout, radius = (canvas[1], tuple(sizes[image]), (first_class, classes)), reaches[image]
        words = words_of(
            lambda side, room: find_davis_edges(maps[side][image], *layout, np.empty(4, np.int64), room), target
        )
        count_points(*words, matches[image, 1])
        points = points_of(_within_reach(words, canvas, radius), classes)
        squares = np.empty(len(points.pixels))
        _measure(points, canvas, _PIXEL, radius * radius, (0, 1), squares)
        matches[image, 0] = totals_of(squares, points.offsets, np.full(2 * classes, radius * radius), None)[1]

    in_parallel(task, range(images), maps[1].size)
    return torch.from_numpy(matches.reshape(images, 2, classes, 2))
