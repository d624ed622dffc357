"""Flat maps with a bit for each pixel, in which a neighbour along any axis is a fixed number of bits away."""

import math
from collections.abc import Sequence

import numpy as np

from torchseg_metrics._kernels.cpu.jit import helper, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, first_bits, unequal


def new_bitmaps(count: int, pixels: int) -> np.ndarray:
    """(count, words) zeros. A spare word at each end lets ``word_at`` read beyond the map without a branch."""
    return np.zeros((count, -(-pixels // LANES) + 2), np.int64)


@inlined
def word_at(bitmap: np.ndarray, pixel: int) -> int:
    """The bits of 64 pixels, from any place on. Those outside the map are 0."""
    index, shift, last = (pixel >> 6) + 1, np.uint64(pixel & 63), len(bitmap) - 1
    low, high = bitmap[np.uint64(min(max(index, 0), last))], bitmap[np.uint64(min(max(index + 1, 0), last))]
    return signed(np.uint64(low) >> shift) | high << 1 << (63 - signed(shift))


@kernel
def _mark_followed(pixels: int, stride: int, length: int, bitmap: np.ndarray) -> None:
    for first in range(0, pixels, stride * length):
        stop = first + stride * (length - 1)
        for start in range(first & -LANES, stop, LANES):
            bitmap[np.uint64(start // LANES + 1)] |= first_bits(stop - start) & ~first_bits(first - start)


def axes_of(size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """For each axis of a map, its stride, and a bitmap of the pixels that have a next one along it."""
    strides = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
    followed = new_bitmaps(len(size), math.prod(size))
    for stride, length, bitmap in zip(strides, size, followed, strict=True):
        _mark_followed(math.prod(size), stride, length, bitmap)
    return np.array(strides), followed


@helper
def mark_changes(labels: np.ndarray, stride: int, followed: np.ndarray, changes: np.ndarray) -> None:
    """Mark the pixels whose next one along an axis has another label."""
    for word in range(1, len(changes) - 1):
        start = (word - 1) * LANES
        changes[np.uint64(word)] = unequal(labels, start, start + stride, LANES) & followed[np.uint64(word)]


@helper
def and_shifted(bitmap: np.ndarray, shift: int) -> None:
    """Keep each bit only if the one ``shift`` pixels later is set too."""
    own, later, bits = bitmap[1:], bitmap[1 + (shift >> 6) :], np.uint64(shift & 63)
    for word in range(len(later) - 1):
        own[word] &= signed(np.uint64(later[word]) >> bits) | later[word + 1] << 1 << (63 - signed(bits))
    for word in range(max(len(later) - 1, 0), len(own)):
        own[np.uint64(word)] = 0
