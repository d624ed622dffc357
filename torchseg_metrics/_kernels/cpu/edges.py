"""Boundaries and surfaces, from bitmaps of where the label changes along each axis."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.bands import band_labels
from torchseg_metrics._kernels.cpu.bitmaps import axes_of, mark_changes, new_bitmaps, shift
from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, rows_of, signed
from torchseg_metrics._kernels.cpu.runs import LANES, equal_to
from torchseg_metrics._kernels.cpu.vectors import filled, from_bits, lowest_bit, store, where
from torchseg_metrics._kernels.plain.edges import AT_OUTSIDE, BETWEEN_LABELS

__all__ = ["band_labels", "edge_flags"]

_NONE = -1


@inlined
def _mark(bitmap: np.ndarray, pixel: int, is_set: bool) -> None:
    bitmap[np.uint64((pixel >> 6) + 1)] |= signed(is_set) << (pixel & 63)


@helper
def _see_through(
    maps: tuple[np.ndarray, np.ndarray],
    void: np.ndarray,
    next_void: np.ndarray,
    stride: int,
    length: int,
    followed: np.ndarray,
    entries: np.ndarray,
    marks: np.ndarray,
) -> None:
    """Along one axis, pair the pixels on both sides of each stretch of void. One with no partner is at the outside.

    ``entries`` has for each line the pixel at which it last went into void, until that finds its partner.
    """
    entries[:stride] = _NONE
    for word in range(1, len(void) - 1):
        start, own = (word - 1) * LANES, void[np.uint64(word)]
        crossings = (own ^ next_void[np.uint64(word)]) & followed[np.uint64(word)]
        while crossings:
            bit, crossings = lowest_bit(crossings), crossings & (crossings - 1)
            pixel, enters = start + bit, not own >> bit & 1
            line = np.uint64(pixel) % np.uint64(stride)
            entry, entries[line] = signed(entries[line]), pixel if enters else _NONE
            if not enters and entry >= pixel - pixel % (stride * length):
                for side in range(2):
                    differs = maps[side][np.uint64(entry)] != maps[side][np.uint64(pixel + stride)]
                    _mark(marks[side], entry, differs)
                    _mark(marks[side], pixel + stride, differs)
            else:
                _mark(marks[2], entry, entry != _NONE)
                _mark(marks[2], pixel + stride, not enters)
    for place in range(stride):
        _mark(marks[2], signed(entries[place]), entries[place] != _NONE)


@kernel
def _flag_edges(
    maps: tuple[np.ndarray, np.ndarray],
    void_label: int,
    strides: np.ndarray,
    followed: np.ndarray,
    entries: np.ndarray,
    marks: np.ndarray,
    flags: tuple[np.ndarray, np.ndarray],
) -> None:
    """``marks`` are bitmaps: each map's boundary, the outside's neighbours, and four more to work in."""
    outside, void, next_void, changes, earlier = marks[2], marks[3], marks[4], marks[5], marks[6]
    any_void, span = 0, len(maps[1])
    for word in range(1, len(void) - 1 if len(entries) else 0):
        void[word] = equal_to(maps[1], (word - 1) * LANES, void_label)
        any_void |= void[word]
    for axis in range(len(strides)):
        stride, has_next = strides[axis], followed[axis]
        shift(has_next, -stride, earlier)
        for word in range(len(void)):
            outside[word] |= ~(has_next[word] & earlier[word])
        if any_void:
            shift(void, stride, next_void)
            _see_through(maps, void, next_void, stride, span // stride, has_next, entries, marks)
        for side in range(2):
            boundary = marks[side]
            mark_changes(maps[side], stride, has_next, changes)
            for word in range(len(void) if any_void else 0):
                changes[word] &= ~(void[word] | next_void[word])
            shift(changes, -stride, earlier)
            for word in range(len(void)):
                boundary[word] |= changes[word] | earlier[word]
        span = stride
    nothing = filled(0, flags[0], LANES)
    for word in range(1, len(void) - 1):
        at_outside = where(from_bits(outside[word] & ~void[word], LANES), AT_OUTSIDE, nothing)
        for side in range(2):
            between = where(from_bits(marks[side, word], LANES), BETWEEN_LABELS, nothing)
            store(flags[side], (word - 1) * LANES, between | at_outside)


def edge_flags(preds: Tensor, target: Tensor, void: int | None) -> Tensor:
    predicted, actual, (strides, followed) = rows_of(preds), rows_of(target), axes_of(target.shape[1:])
    flags = np.empty((2, *actual.shape), np.uint8)

    def task(image: int) -> None:
        room = np.empty(0 if void is None else strides[0], np.int32), new_bitmaps(7, actual.shape[1])
        maps, own = (predicted[image], actual[image]), (flags[0, image], flags[1, image])
        _flag_edges(maps, void or 0, strides, followed, *room, own)

    in_parallel(task, range(len(actual)), flags.size // 4)
    return torch.from_numpy(flags.reshape(2, *target.shape))
