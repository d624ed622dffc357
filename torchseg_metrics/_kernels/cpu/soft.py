"""Passes over soft maps, a row at a time."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs
from torchseg_metrics._kernels.cpu.vectors import lowest_bit
from torchseg_metrics._kernels.plain.soft import FAR, LEVELS

_BITS = {4: np.int32, 8: np.int64}


def _bits(scores: Tensor) -> np.ndarray:
    """Scores that are not negative order as their bits do, and LLVM vectorises only an extreme of integers."""
    return scores.numpy().view(_BITS[scores.itemsize])


@inlined
def _extremes(bits: np.ndarray, target: np.ndarray, least: int, most: int, magnitude: int) -> tuple[int, int]:
    same_width = type(magnitude)
    for x in range(len(bits)):
        own = same_width(bits[x] & magnitude)
        least, most = (
            min(least, own if target[x] < 2 else magnitude),
            max(most, own if target[x] < 2 else same_width(0)),
        )
    return least, most


@kernel
def _ranges(bits: np.ndarray, target: np.ndarray, magnitude: int, ends: np.ndarray, sums: np.ndarray) -> None:
    least, most = magnitude, type(magnitude)(0)
    for y in range(len(bits)):
        least, most = _extremes(bits[y], target[y], least, most, magnitude)
        row, count, columns = target[y], 0, 0
        for x in range(len(row)):
            count, columns = count + (row[x] == 1), columns + (x if row[x] == 1 else 0)
        sums[0], sums[1], sums[2] = sums[0] + count, sums[1] + count * y, sums[2] + columns
    ends[0], ends[1] = least, most


def score_ranges(scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    bits, codes = _bits(scores), target.numpy()
    ends, sums, magnitude = (
        np.empty((len(bits), 2), bits.dtype),
        np.zeros((len(bits), 3), np.int64),
        bits.dtype.type(np.iinfo(bits.dtype).max),
    )
    in_parallel(lambda n: _ranges(bits[n], codes[n], magnitude, ends[n], sums[n]), range(len(bits)), bits.size)
    ranges = ends.view(scores.numpy().dtype)
    ranges[ends[:, 0] > ends[:, 1]] = np.inf, -np.inf
    return torch.from_numpy(ranges), torch.from_numpy(sums)


@kernel
def _histogram(scores: np.ndarray, target: np.ndarray, bins: np.ndarray, counts: np.ndarray) -> None:
    highest = scores.dtype.type(LEVELS - 1)
    for top in range(0, len(scores), len(bins)):
        size, own, codes, previous = min(len(bins), len(scores) - top), scores[top:], target[top:], -1
        for i in range(size):
            level = own[i] * highest
            bins[i] = np.int32(min(level, highest) if level > 0 else scores.dtype.type(0)) + np.int32(codes[i]) * LEVELS
        for start in range(0, size, LANES):
            ends = last_of_runs(bins, start, size)
            while ends:
                last, ends = start + lowest_bit(ends), ends & (ends - 1)
                counts[bins[np.uint64(last)]] += last - previous
                previous = last


def score_histograms(scores: Tensor, target: Tensor) -> Tensor:
    maps, counts = [each.flatten(1).numpy() for each in (scores, target)], np.zeros((len(scores), 4 * LEVELS), np.int64)
    in_parallel(
        lambda n: _histogram(maps[0][n], maps[1][n], np.zeros(4096, np.uint16), counts[n]),
        range(len(counts)),
        scores.numel(),
    )
    return torch.from_numpy(counts.reshape(-1, 4, LEVELS)[:, :2].copy())


@partial(kernel, fastmath={"reassoc"})
def _moments(
    scores: np.ndarray, bits: np.ndarray, target: np.ndarray, corner: np.ndarray, moments: np.ndarray, ends: np.ndarray
) -> None:
    magnitude = ends[0, 0, 0]
    for y in range(len(scores)):
        down = signed(y >= corner[0])
        for across in range(2):
            start, stop = (corner[1], scores.shape[1]) if across else (0, corner[1])
            own, codes, known, sums = (
                scores[y][start:stop],
                target[y][start:stop],
                ends[down, across],
                moments[down, across],
            )
            known[0], known[1] = _extremes(bits[y][start:stop], codes, known[0], known[1], magnitude)
            for side in range(2):
                count, total, squares = 0.0, 0.0, 0.0
                for x in range(len(own)):
                    score = np.float64(own[x])
                    score = score if codes[x] == side else np.float64(0)
                    count, total, squares = (
                        count + (1.0 if codes[x] == side else 0.0),
                        total + score,
                        squares + score * score,
                    )
                sums[side, 0], sums[side, 1], sums[side, 2] = (
                    sums[side, 0] + count,
                    sums[side, 1] + total,
                    sums[side, 2] + squares,
                )


def quadrant_moments(scores: Tensor, target: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    maps, moments = (
        (scores.numpy(), _bits(scores), target.numpy(), corners.contiguous().numpy()),
        np.zeros((len(scores), 2, 2, 2, 3)),
    )
    ends = np.zeros((len(scores), 2, 2, 2), maps[1].dtype)
    ends[..., 0] = np.iinfo(ends.dtype).max
    in_parallel(lambda n: _moments(*(each[n] for each in (*maps, moments, ends))), range(len(ends)), scores.numel())
    return torch.from_numpy(moments), torch.from_numpy(ends[..., 1] > ends[..., 0])


@kernel
def _nearest(
    target: np.ndarray, origin: int, rows: np.ndarray, envelope: np.ndarray, squares: np.ndarray, places: np.ndarray
) -> None:
    """Down the columns, and then along each row by the lower envelope of Meijster et al., in whole numbers."""
    height, width = target.shape
    for y in range(height):
        own, above, codes = rows[y], rows[max(y - 1, 0)], target[y]
        for x in range(width):
            own[x] = y if codes[x] == 1 else above[x] if y else -FAR
    for y in range(height - 2, -1, -1):
        own, below = rows[y], rows[y + 1]
        for x in range(width):
            own[x] = below[x] if abs(below[x] - y) < y - own[x] else own[x]
    sites, starts, levels = envelope[0], envelope[1], envelope[2]
    for y in range(height):
        own, count = rows[y], signed(0)
        for x in range(width):
            if own[x] < 0:
                continue
            level, start = (own[x] - y) ** 2 + x * x, signed(0)
            while count:
                # From here on, this site is strictly nearer than the last one.
                rise, run = level - levels[np.uint64(count - 1)], 2 * (x - sites[np.uint64(count - 1)])
                if rise >= run * starts[np.uint64(count - 1)]:
                    start = signed(rise / run) + 1
                    break
                count -= 1
            sites[np.uint64(count)], starts[np.uint64(count)], levels[np.uint64(count)] = x, start, level
            count += start < width
        found, named, stop = squares[y], places[y], signed(width)
        for x in range(0 if count else width):
            found[x], named[x] = 0, origin + y * width + x
        for place in range(count - 1, -1, -1):
            site = sites[np.uint64(place)]
            row, start = own[np.uint64(site)], starts[np.uint64(place)]
            for x in range(start, stop):
                found[np.uint64(x)], named[np.uint64(x)] = (row - y) ** 2 + (x - site) ** 2, origin + row * width + site
            stop = start


def nearest_objects(target: Tensor) -> tuple[Tensor, Tensor]:
    codes = target.numpy()
    squares, places = np.empty(codes.shape, np.int32), np.empty(codes.shape, np.int32)

    def task(image: int) -> None:
        room = np.empty(codes.shape[1:], np.int32), np.empty((3, codes.shape[2]), np.int64)
        _nearest(codes[image], image * codes[0].size, *room, squares[image], places[image])

    in_parallel(task, range(len(codes)), 4 * codes.size)
    return torch.from_numpy(squares), torch.from_numpy(places)
