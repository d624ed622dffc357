"""Lists each class's points, and measures between the two maps' lists."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import (
    in_parallel,
    inlined,
    kernel,
    rows_of,
    signed,
    thread_count,
    volume_shape,
)
from torchseg_metrics._kernels.cpu.nearest import nearest_squares, new_sweep
from torchseg_metrics._kernels.cpu.runs import LANES, nonzero, unequal
from torchseg_metrics._kernels.cpu.segments import segment_totals
from torchseg_metrics._kernels.cpu.vectors import lowest_bit
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS

Points = tuple[np.ndarray, np.ndarray]

_NO_POINTS = np.empty(0, np.int32)
_CACHE_LINE = 32  # elements, at least


@inlined
def _add_point(pixel: int, label: int, is_new: bool, first_class: int, cursors: np.ndarray, points: np.ndarray) -> None:
    """Count a point of a scored class and, once there is room for the points, store it.

    What is not wanted goes to a spare place at the last cursor, so that noise meets no branch.
    """
    classes = len(cursors) - 1
    wanted, own = is_new & (first_class <= label) & (label < classes), np.uint64(min(label, classes))
    if len(points):
        points[np.uint64(cursors[own] if wanted else cursors[np.uint64(classes)])] = pixel
    cursors[own] += wanted


@kernel
def _list_surfaces(
    labels: np.ndarray, flags: np.ndarray, by_class: bool, first_class: int, cursors: np.ndarray, points: np.ndarray
) -> None:
    for start in range(0, len(flags), LANES):
        flagged = nonzero(flags, start, len(flags))
        while flagged:
            pixel, flagged = start + lowest_bit(flagged), flagged & (flagged - 1)
            label = (
                signed(labels[np.uint64(pixel)]) if by_class else signed(not flags[np.uint64(pixel)] & BETWEEN_LABELS)
            )
            _add_point(pixel, label, True, first_class, cursors, points)


@kernel
def _list_davis_edges(
    labels: np.ndarray, columns: int, height: int, width: int, first_class: int, cursors: np.ndarray, points: np.ndarray
) -> None:
    for y in range(height):
        stop, south = y * columns + width, columns if y < height - 1 else 0
        for start in range(y * columns, stop, LANES):
            edges = unequal(labels, start, start + south, stop - start)
            for east in (start + 1, start + south + 1):
                edges |= unequal(labels, start, east, stop - start - 1)
            while edges:
                pixel, edges = start + lowest_bit(edges), edges & (edges - 1)
                east = min(pixel + 1, stop - 1)
                own, right = signed(labels[np.uint64(pixel)]), signed(labels[np.uint64(east)])
                down, corner = signed(labels[np.uint64(pixel + south)]), signed(labels[np.uint64(east + south)])
                # Where the four differ at all, the pixel is an edge of each class among them.
                _add_point(pixel, own, True, first_class, cursors, points)
                _add_point(pixel, right, right != own, first_class, cursors, points)
                _add_point(pixel, down, (down != own) & (down != right), first_class, cursors, points)
                _add_point(
                    pixel, corner, (corner != own) & (corner != right) & (corner != down), first_class, cursors, points
                )


@inlined
def _pattern(labels: np.ndarray, pixel: int, steps: tuple[int, ...], label: int) -> int:
    pattern = 0
    for corner in range(len(steps)):
        pattern |= (labels[np.uint64(pixel + steps[corner])] == label) << corner
    return pattern


@kernel
def _list_elements(
    labels: np.ndarray, steps: tuple[int, ...], first_class: int, cursors: np.ndarray, points: np.ndarray
) -> None:
    """``steps`` lead from a pixel to the corners of its cube. The rim keeps rows from meeting."""
    stop = len(labels) - steps[len(steps) - 1]
    for start in range(0, stop, LANES):
        mixed = 0
        for corner in range(1, len(steps)):
            mixed |= unequal(labels, start, start + steps[corner], stop - start)
        while mixed:
            pixel, mixed, left = start + lowest_bit(mixed), mixed & (mixed - 1), (1 << len(steps)) - 1
            while left:
                label = labels[np.uint64(pixel + steps[lowest_bit(left)])]
                _add_point(pixel, signed(label), True, first_class, cursors, points)
                left &= ~_pattern(labels, pixel, steps, label)


@kernel
def _weigh_elements(
    maps: tuple[np.ndarray, np.ndarray],
    steps: tuple[int, ...],
    points: np.ndarray,
    offsets: np.ndarray,
    areas: np.ndarray,
    weights: np.ndarray,
) -> None:
    for segment in range(len(offsets) - 1):
        labels = maps[segment & 1]
        for point in range(offsets[segment], offsets[segment + 1]):
            weights[point] = areas[_pattern(labels, signed(points[point]), steps, segment >> 1)]


def _listed(list_points: Callable[[int, np.ndarray, np.ndarray], None], classes: int, images: Tensor) -> Points:
    """One image's points in segments by class and then by map, and the segments' offsets."""
    # Each map has cache lines of its own to write to, and a thread of its own if the images leave one free.
    pixels = images.numel() if len(images) < thread_count(images.numel()) else 0
    cursors = np.zeros((2, classes + _CACHE_LINE), np.int64)[:, : classes + 1]
    in_parallel(lambda side: list_points(side, cursors[side], _NO_POINTS), (0, 1), pixels)
    offsets = np.zeros(2 * classes + 1, np.int64)
    cursors[:, :classes].T.cumsum(out=offsets[1:])
    cursors[:, :classes], cursors[:, classes] = (
        offsets[:-1].reshape(-1, 2).T,
        offsets[-1] + (_CACHE_LINE, 2 * _CACHE_LINE),
    )
    points = np.empty(offsets[-1] + 3 * _CACHE_LINE, np.int32)
    in_parallel(lambda side: list_points(side, cursors[side], points), (0, 1), pixels)
    return points[: offsets[-1]], offsets


def _measure(
    points: np.ndarray,
    offsets: np.ndarray,
    shape: tuple[int, int, int],
    steps: tuple[float, float, float],
    radius_squared: float,
    squares: np.ndarray,
    share: slice = slice(None),
) -> None:
    """Fill in the squared distances of a share of one image's segments."""
    lengths = offsets[1:] - offsets[:-1]
    segments = lengths.nonzero()[0][share].copy()
    sweep = new_sweep(*shape[1:], steps, lengths.max())
    nearest_squares(points, offsets, segments, shape[2], steps, radius_squared, sweep, squares)


def _between_lists(lists: list[Points], target: Tensor, spacing: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and offsets of all images."""
    images, shape, pixels = len(target), volume_shape(target.shape[1:]), 2 * target.numel()
    steps = [(row[0], row[1], row[-1]) for row in spacing.tolist()]
    starts = np.cumsum([0, *(len(points) for points, _ in lists)])
    # An odd number of shares, so that none gets only one direction, which can be much the harder one.
    distances, shares = np.empty(starts[-1]), 2 * -(-thread_count(pixels) // images) - 1

    def measure(index: int) -> None:
        image, share = divmod(index, shares)
        own = distances[starts[image] : starts[image + 1]]
        _measure(*lists[image], shape, steps[image], -1.0, own, slice(share, None, shares))

    in_parallel(measure, range(images * shares), pixels)
    offsets = np.concatenate([*(own[:-1] + start for (_, own), start in zip(lists, starts, strict=False)), starts[-1:]])
    return torch.from_numpy(np.sqrt(distances, out=distances)), torch.from_numpy(offsets)


def nearest_distances(
    preds: Tensor, target: Tensor, flags: Tensor, spacing: Tensor, classes: int | None, first_class: int
) -> tuple[Tensor, Tensor]:
    marks, by_class = flags.numpy().reshape(2, len(target), -1), classes is not None
    maps = (rows_of(preds), rows_of(target)) if by_class else marks

    def list_image(image: int) -> Points:
        def list_map(side: int, cursors: np.ndarray, points: np.ndarray) -> None:
            _list_surfaces(maps[side][image], marks[side, image], by_class, first_class * by_class, cursors, points)

        return _listed(list_map, classes or 1, target)

    return _between_lists(in_parallel(list_image, range(len(target)), target.numel()), target, spacing)


def element_distances(
    preds: Tensor, target: Tensor, areas: Tensor, spacing: Tensor, classes: int, first_class: int
) -> tuple[Tensor, Tensor, Tensor]:
    steps = tuple(np.ravel_multi_index(tuple(np.indices([2] * (target.ndim - 1))), target.shape[1:]).ravel().tolist())
    pairs = list(zip(rows_of(preds), rows_of(target), strict=True))

    def list_image(image: int) -> tuple[Points, np.ndarray]:
        maps = pairs[image]
        listed = _listed(lambda side, *room: _list_elements(maps[side], steps, first_class, *room), classes, target)
        weights = np.empty_like(listed[0])
        _weigh_elements(maps, steps, *listed, areas[image].contiguous().numpy(), weights)
        return listed, weights

    lists, weights = zip(*in_parallel(list_image, range(len(target)), target.numel()), strict=True)
    return *_between_lists(list(lists), target, spacing), torch.from_numpy(np.concatenate(weights))


def edge_matches(
    preds: Tensor, target: Tensor, extents: Tensor, radii: Tensor, classes: int, first_class: int
) -> Tensor:
    maps, sizes, limits = (rows_of(preds), rows_of(target)), extents.tolist(), (radii.numpy() ** 2).tolist()
    matches = np.empty((len(target), 2, 2 * classes), np.int64)

    def task(image: int) -> None:
        def list_map(side: int, cursors: np.ndarray, points: np.ndarray) -> None:
            _list_davis_edges(maps[side][image], target.shape[2], *sizes[image], first_class, cursors, points)

        points, offsets = _listed(list_map, classes, target)
        squares = np.empty(len(points))
        _measure(points, offsets, volume_shape(target.shape[1:]), (1.0, 1.0, 1.0), limits[image], squares)
        values, ends, most = map(torch.from_numpy, (squares, offsets, np.full(2 * classes, limits[image])))
        matches[image] = segment_totals(values, ends, most, None)[1].numpy(), offsets[1:] - offsets[:-1]

    in_parallel(task, range(len(target)), target.numel())
    return torch.from_numpy(matches.reshape(len(target), 2, classes, 2))
