"""Scores to labels. Floats are compared by their bits, so one kernel serves every width."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, pieces
from torchseg_metrics._kernels.cpu.runs import LANES, equal_to, first_bits
from torchseg_metrics._kernels.cpu.vectors import from_bits, greatest, load, lowest_bit, where
from torchseg_metrics._kernels.plain.labels import argmax_dtype

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_TILE, _VECTOR = 4096, 32


@inlined
def _ordered(bits: int, magnitude_mask: int, infinity: int) -> int:
    """An integer that orders as the float does. Both zeros give 0, and NaN the most: the mask itself."""
    same_width = type(bits)
    magnitude = same_width(bits & magnitude_mask)
    signed = same_width(-magnitude) if bits < 0 else magnitude
    return magnitude_mask if magnitude > infinity else signed


@kernel
def _argmax_of_planes(
    scores: np.ndarray, start: int, limits: np.ndarray, unreadable: int, best: np.ndarray, labels: np.ndarray
) -> None:
    mask, infinity = limits[0], limits[1]
    for left in range(0, len(labels), _TILE):
        tile = labels[left : left + _TILE]
        for i in range(len(tile)):
            best[i] = ~mask
        for channel in range(len(scores)):
            plane = scores[channel, start + left :]
            for i in range(len(tile)):
                key, held, label = _ordered(plane[i], mask, infinity), best[i], tile[i]
                tile[i] = channel if key > held else label
                best[i] = max(key, held)
        for i in range(len(tile)):
            tile[i] = unreadable if best[i] == mask else tile[i]


@kernel
def _argmax_of_pixels(
    scores: np.ndarray, limits: np.ndarray, unreadable: int, keys: np.ndarray, labels: np.ndarray
) -> None:
    mask, infinity, channels = limits[0], limits[1], len(scores) // len(labels)
    pixels = max(1, _TILE // channels)
    for first in range(0, len(labels), pixels):
        tile, bits = labels[first : first + pixels], scores[first * channels :]
        for i in range(len(tile) * channels):
            keys[i] = _ordered(bits[i], mask, infinity)
        for pixel in range(len(tile)):
            start, label = pixel * channels, 0
            best = keys[start]
            for chunk in range(0, channels, _VECTOR):
                is_own = from_bits(first_bits(channels - chunk), _VECTOR)
                best = max(best, greatest(where(is_own, load(keys, start + chunk, _VECTOR), best)))
            found = equal_to(keys, start, best)
            while not found:
                label += LANES
                found = equal_to(keys, start + label, best)
            tile[pixel] = unreadable if best == mask else label + lowest_bit(found)


@kernel
def _threshold(scores: np.ndarray, limits: np.ndarray, unreadable: int, labels: np.ndarray) -> None:
    mask, infinity, lowest, highest, cut = limits[0], limits[1], limits[2], limits[3], limits[4]
    for i in range(len(labels)):
        key = _ordered(scores[i], mask, infinity)
        labels[i] = np.int16(key > cut) if (key >= lowest) & (key <= highest) else unreadable


@lru_cache(maxsize=64)
def _limits(dtype: torch.dtype, cut: float = 0.0, probabilities: bool = False) -> np.ndarray:
    """The magnitude mask, then the ordered integers of infinity, the readable range and the cut."""
    readable = (0.0, 1.0) if probabilities else (-torch.inf, torch.inf)
    compared_as = torch.promote_types(dtype, torch.float32)
    wanted = torch.tensor([torch.inf, *readable, cut], dtype=compared_as, device="cpu")
    rounded = wanted.to(dtype)
    bits = rounded.abs().view(_BITS[dtype.itemsize])
    # A cut that rounded up steps down again: no score lies between it and the true cut.
    keys = (bits.where(rounded >= 0, -bits) - (rounded > wanted).to(bits.dtype)).numpy()
    return np.insert(keys, 0, np.iinfo(keys.dtype).max)


def argmax_labels(scores: Tensor, unreadable: int) -> Tensor:
    images, channels = scores.shape[:2]
    limits, bits = _limits(scores.dtype), scores.view(_BITS[scores.itemsize])
    result = torch.empty(images, *scores.shape[2:], dtype=argmax_dtype(channels), device="cpu")
    labels = result.numpy().reshape(images, -1)
    if bits.movedim(1, -1).is_contiguous():
        pixels = bits.movedim(1, -1).numpy().reshape(images, -1, channels)

        def task(piece: tuple[int, slice]) -> None:
            keys = np.zeros(max(_TILE, channels) + LANES, limits.dtype)
            _argmax_of_pixels(pixels[piece].ravel(), limits, unreadable, keys, labels[piece])
    else:
        planes = bits.contiguous().numpy().reshape(images, channels, -1)

        def task(piece: tuple[int, slice]) -> None:
            best = np.empty(_TILE, limits.dtype)
            _argmax_of_planes(planes[piece[0]], piece[1].start, limits, unreadable, best, labels[piece])

    in_parallel(task, pieces(*labels.shape), scores.numel())
    return result


def threshold_labels(scores: Tensor, cut: float, probabilities: bool, unreadable: int) -> Tensor:
    limits = _limits(scores.dtype, cut, probabilities)
    bits = scores.contiguous().view(_BITS[scores.itemsize]).numpy().reshape(1, -1)
    labels = np.empty(bits.shape, np.int16)
    in_parallel(
        lambda piece: _threshold(bits[piece], limits, unreadable, labels[piece]),
        pieces(*bits.shape),
        bits.size,
    )
    return torch.from_numpy(labels.reshape(scores.shape))
