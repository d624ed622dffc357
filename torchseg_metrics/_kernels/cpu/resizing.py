"""Labels from scores of another size, a coarse cell at a time.

Within a cell every score is a mix of its corners' with the same weights. So a class that wins at all corners wins
throughout, and one that another beats at all corners wins nowhere.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel
from torchseg_metrics._kernels.cpu.scores import argmax_labels
from torchseg_metrics._kernels.plain.resizing import MAX_SCORE, source_places

_PIXELS = 16  # of a cell, that are scored at once
_NAN = -1


class _Axis(NamedTuple):
    starts: np.ndarray
    """For each old pixel, the first new one that lies between it and the next."""
    shares: np.ndarray
    """For each new pixel, the weight of the later old one."""


class _Room(NamedTuple):
    corners: np.ndarray
    """(corners, C): one cell's scores."""
    leaders: np.ndarray
    rivals: np.ndarray
    is_beaten: np.ndarray
    weights: np.ndarray
    """(corners, _PIXELS)"""
    pixels: np.ndarray
    mixed: np.ndarray
    best: np.ndarray
    winners: np.ndarray


@lru_cache(maxsize=16)
def _axes(old: tuple[int, ...], new: tuple[int, ...], align_corners: bool) -> tuple[_Axis, ...]:
    places = (each.numpy() for each in source_places(old, new, align_corners, torch.device("cpu")))
    return tuple(
        _Axis(np.searchsorted(own, np.arange(length + 1)), own % 1) for own, length in zip(places, old, strict=True)
    )


@inlined
def _list_rivals(room: _Room, count: int) -> int:
    """The classes that no corner's winner beats at every corner."""
    corners, is_beaten = room.corners, room.is_beaten
    is_beaten[:] = 0
    for corner in range(count):
        leader, is_new = room.leaders[corner], True
        for earlier in range(corner):
            is_new &= room.leaders[earlier] != leader
        if not is_new:
            continue
        below = room.rivals
        below[:] = 1
        for other in range(count):
            scores = corners[other]
            bound = scores[leader]
            for channel in range(len(scores)):
                below[channel] &= scores[channel] < bound
        for channel in range(len(below)):
            is_beaten[channel] |= below[channel]
    rivals = 0
    for channel in range(len(is_beaten)):
        room.rivals[np.uint64(rivals)] = channel
        rivals += 1 - is_beaten[channel]
    return rivals


@partial(helper, fastmath={"contract"})
def _score_pixels(room: _Room, count: int, rivals: int, pixels: int, labels: np.ndarray) -> None:
    mixed, best, winners, weights = room.mixed, room.best, room.winners, room.weights
    best[:] = -np.inf
    for channel in room.rivals[:rivals]:
        mixed[:] = 0
        for corner in range(0, count, 4):
            a, b = room.corners[corner, channel], room.corners[corner + 1, channel]
            c, d = room.corners[corner + 2, channel], room.corners[corner + 3, channel]
            own = weights[corner * _PIXELS :]
            for i in range(len(mixed)):
                mixed[i] += own[i] * a + own[_PIXELS + i] * b + own[2 * _PIXELS + i] * c + own[3 * _PIXELS + i] * d
        for i in range(len(mixed)):
            score, held, winner = mixed[i], best[i], winners[i]
            winners[i], best[i] = (channel, score) if score > held else (winner, held)
    for i in range(pixels):
        labels[room.pixels[i]] = winners[i]


@kernel
def _label_row(
    lines: np.ndarray,
    leaders: np.ndarray,
    z: int,
    y: int,
    axes: tuple[_Axis, _Axis, _Axis],
    unreadable: int,
    room: _Room,
    labels: np.ndarray,
) -> None:
    """One row of cells, from the (lines, C, W) scores and (lines, W) winners of its two or four edges."""
    deep, down, across = axes
    count, height, width, last = 2 * len(lines), len(down.shares), len(across.shares), leaders.shape[1] - 1
    for x in range(last + 1):
        left, right = across.starts[x], across.starts[x + 1]
        least, most = leaders[0, x], leaders[0, x]
        for corner in range(count):
            leader = leaders[corner >> 1, min(x + (corner & 1), last)]
            room.leaders[corner], least, most = leader, min(least, leader), max(most, leader)
        is_settled, rivals, pixels = (least == most) | (least == _NAN), 0, 0
        if not is_settled and left < right:
            for corner in range(count):
                line, column, scores = lines[corner >> 1], min(x + (corner & 1), last), room.corners[corner]
                for channel in range(len(scores)):
                    scores[channel] = min(max(line[channel, column], -MAX_SCORE), MAX_SCORE)
            rivals = _list_rivals(room, count)
        for plane in range(deep.starts[z], deep.starts[z + 1]):
            for row in range(down.starts[y], down.starts[y + 1]):
                start = (plane * height + row) * width
                if is_settled:
                    for pixel in range(start + left, start + right):
                        labels[np.uint64(pixel)] = unreadable if least == _NAN else least
                    continue
                for column in range(left, right):
                    a, b, c = across.shares[column], down.shares[row], deep.shares[plane]
                    for corner in range(count):
                        weight = (a if corner & 1 else 1 - a) * (b if corner & 2 else 1 - b)
                        room.weights[corner * _PIXELS + pixels] = weight * (c if corner & 4 else 1 - c)
                    room.pixels[pixels] = start + column
                    pixels += 1
                    if pixels == _PIXELS:
                        _score_pixels(room, count, rivals, pixels, labels)
                        pixels = 0
        if pixels:
            _score_pixels(room, count, rivals, pixels, labels)


def _new_room(count: int, channels: int, dtype: np.dtype) -> _Room:
    ints = (np.zeros(length, np.int32) for length in (count, channels, channels))
    weights, pixels = np.zeros(count * _PIXELS, dtype), np.zeros(_PIXELS, np.int64)
    mixed, best = np.zeros((2, _PIXELS), dtype)
    return _Room(np.zeros((count, channels), dtype), *ints, weights, pixels, mixed, best, np.zeros(_PIXELS, np.int32))  # type: ignore[call-arg]


def resized_argmax(scores: Tensor, size: Sequence[int], align_corners: bool, unreadable: int) -> Tensor:
    images, channels, dims, flat = *scores.shape[:2], len(size), (1,) * (3 - len(size))
    old, new = (*flat, *scores.shape[2:]), (*flat, *size)
    axes, coarse = _axes(old, new, align_corners), argmax_labels(scores, _NAN).numpy().reshape(images, *old)
    labels = np.empty((images, np.prod(size)), coarse.dtype)
    rows = scores.reshape(images, channels, *old)
    dtype = torch.float64 if scores.dtype == torch.float64 else torch.float32

    def task(place: tuple[int, int]) -> None:
        image, z = place
        planes = [z, min(z + 1, old[0] - 1)][: dims - 1]
        own = rows[image, :, z : z + dims - 1].to(dtype).numpy()
        lines, leaders = np.empty((len(planes), 2, channels, old[2]), own.dtype), coarse[image, planes]
        room = _new_room(4 * len(planes), channels, own.dtype)
        for y in range(old[1]):
            pair = [y, min(y + 1, old[1] - 1)]
            # A copy, as planes of the usual sizes lie so far apart that they would evict each other from the cache.
            lines[:, 0] = lines[:, 1] if y else own[:, :, 0].swapaxes(0, 1)
            lines[:, 1] = own[:, :, pair[1]].swapaxes(0, 1)
            edges = lines.reshape(-1, channels, old[2]), np.ascontiguousarray(leaders[:, pair]).reshape(-1, old[2])
            _label_row(*edges, z, y, axes, unreadable, room, labels[image])

    in_parallel(task, list(np.ndindex(images, old[0])), scores.numel() + labels.size)
    return torch.from_numpy(labels.reshape(images, *size))
