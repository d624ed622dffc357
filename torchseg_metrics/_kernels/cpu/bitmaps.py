"""Flat maps with a bit for each pixel, in which a neighbour along any axis is a fixed number of bits away."""

import math
from functools import lru_cache

import numpy as np

from torchseg_metrics._kernels.cpu.jit import helper, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, first_bits, unequal
from torchseg_metrics._kernels.cpu.vectors import prefetch


def new_bitmaps(count: int, pixels: int) -> np.ndarray:
    """(count, words) zeros. A spare word at each end lets ``shift`` read beyond the map without a branch."""
    return np.zeros((count, -(-pixels // LANES) + 2), np.int64)


@helper
def shift(bitmap: np.ndarray, pixels: int, moved: np.ndarray) -> None:
    """Give each pixel of ``moved`` the bit of the one so many pixels later, or 0 if that is outside the map."""
    words, bits = pixels >> 6, pixels & 63
    first, stop = min(max(1, -words), len(moved)), max(min(len(moved) - 1, len(moved) - 1 - words), 0)
    moved[:first] = moved[stop:] = 0
    own, later = moved[first:stop], bitmap[first + words :]
    for word in range(len(own)):
        own[word] = signed(np.uint64(later[word]) >> np.uint64(bits)) | later[word + 1] << 1 << (63 - bits)


@kernel
def _mark_followed(pixels: int, stride: int, length: int, bitmap: np.ndarray) -> None:
    for first in range(0, pixels, stride * length):
        stop = first + stride * (length - 1)
        for start in range(first & -LANES, stop, LANES):
            bitmap[np.uint64(start // LANES + 1)] |= first_bits(stop - start) & ~first_bits(first - start)


@lru_cache(maxsize=2)
def axes_of(size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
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
        prefetch(labels, start + stride)
        changes[np.uint64(word)] = unequal(labels, start, start + stride, LANES) & followed[np.uint64(word)]
