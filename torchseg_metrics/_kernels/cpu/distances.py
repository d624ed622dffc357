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
from torchseg_metrics._kernels.cpu.runs import LANES, lowest_bit, nonzero, unequal
from torchseg_metrics._kernels.cpu.segments import segment_totals
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS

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


def _listed(
    list_points: Callable[[int, np.ndarray, np.ndarray], None], classes: int, images: Tensor
) -> tuple[np.ndarray, np.ndarray]:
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


def nearest_distances(
    preds: Tensor, target: Tensor, flags: Tensor, spacing: Tensor, classes: int | None, first_class: int
) -> tuple[Tensor, Tensor]:
    images, shape, by_class = len(target), volume_shape(target.shape[1:]), classes is not None
    marks = flags.numpy().reshape(2, images, -1)
    maps = (rows_of(preds), rows_of(target)) if by_class else marks
    steps = [(row[0], row[1], row[-1]) for row in spacing.tolist()]

    def list_image(image: int) -> tuple[np.ndarray, np.ndarray]:
        def list_map(side: int, cursors: np.ndarray, points: np.ndarray) -> None:
            _list_surfaces(maps[side][image], marks[side, image], by_class, first_class * by_class, cursors, points)

        return _listed(list_map, classes or 1, target)

    lists = in_parallel(list_image, range(images), marks.size // 2)
    starts = np.cumsum([0, *(len(points) for points, _ in lists)])
    # An odd number of shares, so that none gets only one direction, which can be much the harder one.
    distances, shares = np.empty(starts[-1]), 2 * -(-thread_count(marks.size) // images) - 1

    def measure(index: int) -> None:
        image, share = divmod(index, shares)
        own = distances[starts[image] : starts[image + 1]]
        _measure(*lists[image], shape, steps[image], -1.0, own, slice(share, None, shares))

    in_parallel(measure, range(images * shares), marks.size)
    offsets = np.concatenate([*(own[:-1] + start for (_, own), start in zip(lists, starts, strict=False)), starts[-1:]])
    return torch.from_numpy(np.sqrt(distances, out=distances)), torch.from_numpy(offsets)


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
        segments = map(torch.from_numpy, (squares, offsets, np.full(2 * classes, limits[image])))
        matches[image] = segment_totals(*segments)[1].numpy(), offsets[1:] - offsets[:-1]

    in_parallel(task, range(len(target)), target.numel())
    return torch.from_numpy(matches.reshape(len(target), 2, classes, 2))
