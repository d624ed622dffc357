"""Pixel counts from the places where a label changes.

A run from position a up to b has b - a pixels, so a change at p adds p to the run that it ends and -p to the
one that it starts. Atomics follow the number of runs, and a tile inside a run adds nothing at all.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program
from torchseg_metrics._kernels.numbers import constant

_THREADS, _TILE = tl.constexpr(32), tl.constexpr(512)
_MAX_COPIES = 32
_PIXELS_PER_COUNTER = 16


def counter_copies(labels: Tensor, *shape: int) -> Tensor:
    """int64 zeros, (N, copies, *shape). Atomics on one address queue up, so programs spread over copies."""
    copies = labels.shape[1:].numel() // (_PIXELS_PER_COUNTER * torch.Size(shape).numel())
    return labels.new_zeros(len(labels), min(max(copies, 1), _MAX_COPIES), *shape, dtype=torch.int64)


@triton.jit
def _either_side(labels: Pointer, index: tl.tensor, first: tl.tensor, end: tl.tensor, void: tl.tensor) -> tl.tensor:
    """The codes just before and at an index. Outside ``first:end`` is void, which ends the last run."""
    before = tl.load(labels + index - 1, (index > first) & (index <= end), other=void)
    return before.to(tl.int32), tl.load(labels + index, index < end, other=void).to(tl.int32)


@triton.jit
def _changes(labels: Pointer, index: tl.tensor, first: tl.tensor, end: tl.tensor, void: tl.tensor) -> tl.tensor:
    before, here = _either_side(labels, index, first, end, void)
    return before != here


@triton.jit
def _switch(counters: Pointer, old: tl.tensor, new: tl.tensor, position: tl.tensor) -> None:
    """End a run of counter ``old`` and start one of ``new``; -1 is no counter."""
    tl.atomic_add(counters + old, position, (old != new) & (old >= 0), sem="relaxed")
    tl.atomic_add(counters + new, -position, (old != new) & (new >= 0), sem="relaxed")


@triton.jit
def _class_counters(pred: tl.tensor, true: tl.tensor, codes: tl.tensor) -> tl.tensor:
    return (
        tl.where((pred == true) & (true < codes), true, -1),
        tl.where(pred < codes, codes + pred, -1),
        tl.where(true < codes, 2 * codes + true, -1),
    )


@triton.jit
def _joint_counter(pred: tl.tensor, true: tl.tensor, codes: tl.tensor, kinds: Pointer, count: tl.tensor) -> tl.tensor:
    valid = true < codes
    return tl.where(valid, tl.load(kinds + true, valid) * count + tl.load(kinds + pred, valid), -1)


@kernel
def _count_runs(
    preds: Pointer,
    target: Pointer,
    counts: Pointer,
    pixels: tl.int64,
    tiles: tl.int32,
    copies: tl.int32,
    codes: tl.int32,
    kinds: Pointer,
    rows: tl.int32,
    columns: tl.int32,
    JOINT: tl.constexpr,
) -> None:
    image, tile = split_program(tiles)
    start = tile.to(tl.int64) * _TILE
    preds, target = preds + image * pixels + start, target + image * pixels + start
    counts += (image * copies + tile % copies) * rows * columns
    first, end = tl.where(tile > 0, -1, 0), tl.minimum(pixels - start, _TILE).to(tl.int32)

    # Finding changes is cheap and recording them is not, so each thread first notes its own as bits.
    thread, turn = tl.arange(0, _THREADS), tl.arange(0, _TILE // _THREADS)[:, None]
    pred_changes = _changes(preds, turn * _THREADS + thread, first, end, codes)
    true_changes = _changes(target, turn * _THREADS + thread, first, end, codes)
    bits = tl.sum((pred_changes | true_changes).to(tl.int32) << turn, 0)
    while tl.max(bits) > 0:
        # The highest bit is the exponent of a float. Threads with none left look outside, at void.
        highest = (bits.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
        index = tl.where(bits > 0, highest * _THREADS + thread, end + 1)
        bits &= (1 << tl.maximum(highest, 0)) - 1
        old_pred, pred = _either_side(preds, index, first, end, codes)
        old_true, true = _either_side(target, index, first, end, codes)
        if JOINT:
            ended = _joint_counter(old_pred, old_true, codes, kinds, columns)
            _switch(counts, ended, _joint_counter(pred, true, codes, kinds, columns), start + index)
        else:
            old, new = _class_counters(old_pred, old_true, codes), _class_counters(pred, true, codes)
            for row in tl.static_range(3):
                _switch(counts, old[row], new[row], start + index)


def _counted(preds: Tensor, target: Tensor, codes: int, shape: tuple[int, int], kinds: Tensor | None) -> Tensor:
    counts = counter_copies(target, *shape)
    (images, copies), pixels = counts.shape[:2], target.shape[1:].numel()
    tiles = ceil_div(pixels + 1, _TILE.value)  # the last change lies just past the last pixel
    maps = preds.contiguous(), target.contiguous()
    layout = pixels, tiles, copies, codes, counts if kinds is None else kinds, *shape
    launch(_count_runs, images * tiles, *maps, counts, *layout, JOINT=kinds is not None, num_warps=1)
    return counts.sum(dim=1)


def class_counts(preds: Tensor, target: Tensor, classes: int) -> Tensor:
    return _counted(preds, target, classes + 1, (3, classes + 1), None)


def joint_counts(preds: Tensor, target: Tensor, kinds: Sequence[int]) -> Tensor:
    count = max(kinds) + 1
    return _counted(preds, target, len(kinds), (count, count), constant(kinds, torch.int32, target.device))
