"""From what users pass to compact label maps. These kernels read the widest data, so memory bounds them."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import (
    Float64Bits,
    Pointer,
    aligned,
    as_float64,
    ceil_div,
    is_aligned,
    kernel,
    launch,
    split_program,
)
from torchseg_metrics._kernels.numbers import constant
from torchseg_metrics._kernels.plain.labels import ANY_POSITIVE, argmax_dtype, code_dtype, table_parts

_RUN, _ANY_POSITIVE = tl.constexpr(1024), tl.constexpr(ANY_POSITIVE)
_EXTENT_ROWS, _EXTENT_COLUMNS = tl.constexpr(32), tl.constexpr(128)


@triton.jit
def _load_run(pointer: Pointer, length: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    """Up to _RUN elements, then zeros. With WIDE, the run is whole and aligned."""
    index = tl.arange(0, _RUN)
    return tl.load(aligned(pointer) + index) if WIDE else tl.load(pointer + index, index < length, other=0)


@triton.jit
def _store_run(pointer: Pointer, values: tl.tensor, length: tl.tensor, WIDE: tl.constexpr) -> None:
    index = tl.arange(0, _RUN)
    if WIDE:
        tl.store(aligned(pointer) + index, values)
    else:
        tl.store(pointer + index, values, index < length)


@triton.jit
def at_least_float32(scores: tl.tensor) -> tl.tensor:
    return scores if scores.dtype == tl.float64 else scores.to(tl.float32)


@triton.jit
def keep_best(best: tl.tensor, label: tl.tensor, score: tl.tensor, channel: tl.tensor) -> tl.tensor:
    """One step of a running argmax. A NaN stays in ``best`` for good."""
    score = at_least_float32(score)
    return tl.maximum(best, score, propagate_nan=tl.PropagateNan.ALL), tl.where(score > best, channel, label)


@triton.jit
def _argmax_of_planes(
    scores: Pointer, channels: tl.tensor, channel_stride: tl.tensor, unreadable: tl.tensor
) -> tl.tensor:
    """For a whole run whose pixels are adjacent and aligned in every channel."""
    best = at_least_float32(_load_run(scores, _RUN, True))
    label = tl.zeros([_RUN], tl.int32)
    for channel in range(1, channels):
        scores += channel_stride
        best, label = keep_best(best, label, _load_run(scores, _RUN, True), channel)
    return tl.where(best == best, label, unreadable)


@triton.jit
def _argmax_of_pixels(
    pixels: Pointer,
    inside: tl.tensor,
    channels: tl.tensor,
    channel_stride: tl.tensor,
    unreadable: tl.tensor,
    LANES: tl.constexpr,
) -> tl.tensor:
    """For pixels anywhere. LANES threads share a pixel, and take its channels in turns."""
    lane = tl.arange(0, LANES)[None, :]
    scores = pixels[:, None] + (lane if LANES > 1 else 0)
    label = tl.broadcast_to(lane, scores.shape)
    best = at_least_float32(tl.load(scores, inside[:, None] & (lane < channels), other=float("-inf")))
    for first in range(LANES, channels, LANES):
        scores += LANES if LANES > 1 else channel_stride
        score = tl.load(scores, inside[:, None] & (first + lane < channels), other=float("-inf"))
        best, label = keep_best(best, label, score, first + lane)
    leads = best == tl.max(best, axis=1)[:, None]
    label = tl.min(tl.where(best == best, tl.where(leads, label, channels), -1), axis=1)
    return tl.where(label < 0, unreadable, label)


@kernel
def _argmax(
    scores: Pointer,
    labels: Pointer,
    channels: tl.int32,
    unreadable: tl.int32,
    runs: tl.int32,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int64,
    image_stride: tl.int64,
    channel_stride: tl.int64,
    z_stride: tl.int64,
    y_stride: tl.int64,
    x_stride: tl.int64,
    LANES: tl.constexpr,
) -> None:
    PIXELS: tl.constexpr = _RUN // LANES
    line, run = split_program(runs)
    plane, y = line.to(tl.int32) // height, line.to(tl.int32) % height
    start = run.to(tl.int64) * PIXELS
    scores += (plane // depth).to(tl.int64) * image_stride + (plane % depth).to(tl.int64) * z_stride
    scores += y.to(tl.int64) * y_stride + start * x_stride
    labels += line * width + start
    length = tl.minimum(width - start, PIXELS).to(tl.int32)
    every_channel_aligned = is_aligned(scores) & is_aligned(scores + channel_stride)
    if LANES == 1 and (length == _RUN) & (x_stride == 1) & every_channel_aligned & is_aligned(labels):
        _store_run(labels, _argmax_of_planes(scores, channels, channel_stride, unreadable), length, True)
    else:
        x = tl.arange(0, PIXELS)
        pixels = scores + x.to(tl.int64) * x_stride
        tl.store(
            labels + x,
            _argmax_of_pixels(pixels, x < length, channels, channel_stride, unreadable, LANES),
            x < length,
        )


def _longest_lines(scores: Tensor) -> Tensor:
    """(N, C, ...) viewed as (N, C, depth, height, width), with as many axes as can be joined in the last."""
    while scores.ndim > 3 and scores.stride(-2) == scores.stride(-1) * scores.shape[-1]:
        scores = scores.flatten(-2)
    while scores.ndim < 5:
        scores = scores.unsqueeze(2)
    return scores.flatten(2, -3)


def argmax_labels(scores: Tensor, unreadable: int) -> Tensor:
    images, channels, *size = scores.shape
    labels = scores.new_empty(images, *size, dtype=argmax_dtype(channels))
    # Channels last: a warp reads whole sectors only if neighbouring threads take neighbouring channels.
    lanes = 1 if scores.stride(1) != 1 else 4 if channels <= 32 else 16
    scores = _longest_lines(scores)
    depth, height, width = scores.shape[2:]
    runs = ceil_div(width, _RUN.value // lanes)
    launch(
        _argmax,
        images * depth * height * runs,
        scores,
        labels,
        channels,
        unreadable,
        runs,
        depth,
        height,
        width,
        *scores.stride(),
        LANES=lanes,
    )
    return labels


@triton.jit
def _threshold_run(
    scores: Pointer,
    labels: Pointer,
    length: tl.tensor,
    cut: tl.tensor,
    probabilities: tl.tensor,
    unreadable: tl.tensor,
    WIDE: tl.constexpr,
) -> None:
    score = at_least_float32(_load_run(scores, length, WIDE))
    readable = tl.where(probabilities != 0, (score >= 0) & (score <= 1), score == score)
    _store_run(labels, tl.where(readable, (score > cut.to(score.dtype)).to(tl.int32), unreadable), length, WIDE)


@kernel
def _threshold(
    scores: Pointer,
    labels: Pointer,
    total: tl.int64,
    cut: Float64Bits,
    probabilities: tl.int32,
    unreadable: tl.int32,
) -> None:
    start = tl.program_id(0).to(tl.int64) * _RUN
    length = tl.minimum(total - start, _RUN).to(tl.int32)
    run = (scores + start, labels + start, length, as_float64(cut), probabilities, unreadable)
    if (length == _RUN) & is_aligned(scores) & is_aligned(labels):
        _threshold_run(*run, True)
    else:
        _threshold_run(*run, False)


def threshold_labels(scores: Tensor, cut: float, probabilities: bool, unreadable: int) -> Tensor:
    labels, total = scores.new_empty(scores.shape, dtype=torch.int16), scores.numel()
    launch(
        _threshold,
        ceil_div(total, _RUN.value),
        scores.contiguous(),
        labels,
        total,
        float(cut),
        int(probabilities),
        unreadable,
    )
    return labels


@triton.jit
def _looked_up(
    labels: tl.tensor, classes: tl.tensor, rule: tl.tensor, table: Pointer, SEARCH: tl.constexpr
) -> tl.tensor:
    """int32 codes. A ``rule`` is a table's ``kept``, its length, and its first label and code."""
    kept, count, label, code = rule
    labels = labels.to(tl.int64)
    found = tl.where(kept == _ANY_POSITIVE, (labels > 0).to(tl.int32), labels.to(tl.int32))
    found = tl.where((labels >= 0) & ((labels < kept) | (kept == _ANY_POSITIVE)), found, classes)
    if SEARCH:
        place, left = tl.zeros([_RUN], tl.int32), count
        while left > 1:
            half = left >> 1
            place = tl.where(tl.load(table + place + half) <= labels, place + half, place)
            left -= half
        is_listed = (tl.load(table + place, count > 0) == labels) & (count > 0)
        return tl.where(is_listed, tl.load(table + count + place, is_listed).to(tl.int32), found)
    else:
        return tl.where((labels == label) & (count > 0), code, found)


@triton.jit
def _encode_run(
    preds: Pointer,
    target: Pointer,
    pred_codes: Pointer,
    target_codes: Pointer,
    faults: Pointer,
    length: tl.tensor,
    classes: tl.tensor,
    pred_rule: tl.tensor,
    target_rule: tl.tensor,
    tables: Pointer,
    SEARCH: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    predicted = _looked_up(_load_run(preds, length, WIDE), classes, pred_rule, tables, SEARCH)
    true = _looked_up(_load_run(target, length, WIDE), classes, target_rule, tables + 2 * pred_rule[1], SEARCH)
    if not WIDE:
        true = tl.where(tl.arange(0, _RUN) < length, true, classes + 1)
    valid = true < classes
    _store_run(pred_codes, tl.where(valid, tl.minimum(predicted, classes), classes + 1), length, WIDE)
    _store_run(target_codes, tl.where(valid, true, classes + 1), length, WIDE)
    # Both counts in one reduction, 16 bits each.
    both = tl.sum(tl.where(valid, (predicted == classes).to(tl.int32), (true == classes).to(tl.int32) << 16))
    if both != 0:
        side = tl.arange(0, 2)
        tl.atomic_add(faults + side, (both >> 16 * side & 0xFFFF).to(tl.int64), sem="relaxed")


@kernel
def _encode(
    preds: Pointer,
    target: Pointer,
    pred_codes: Pointer,
    target_codes: Pointer,
    faults: Pointer,
    tables: Pointer,
    pixels: tl.int64,
    runs: tl.int32,
    references: tl.int32,
    classes: tl.int32,
    pred_kept: tl.int32,
    pred_count: tl.int32,
    pred_label: tl.int64,
    pred_code: tl.int32,
    target_kept: tl.int32,
    target_count: tl.int32,
    target_label: tl.int64,
    target_code: tl.int32,
    SEARCH: tl.constexpr,
) -> None:
    image, part = split_program(runs)
    start = part.to(tl.int64) * _RUN
    length = tl.minimum(pixels - start, _RUN).to(tl.int32)
    preds += (image.to(tl.int32) // references).to(tl.int64) * pixels + start
    start += image * pixels
    target, pred_codes, target_codes = target + start, pred_codes + start, target_codes + start
    pred_rule = (pred_kept, pred_count, pred_label, pred_code)
    target_rule = (target_kept, target_count, target_label, target_code)
    run = (preds, target, pred_codes, target_codes, faults, length, classes, pred_rule, target_rule, tables)
    if (length == _RUN) & is_aligned(preds) & is_aligned(target) & is_aligned(pred_codes) & is_aligned(target_codes):
        _encode_run(*run, SEARCH, True)
    else:
        _encode_run(*run, SEARCH, False)


def _rule(table: Sequence[int]) -> tuple[int, ...]:
    kept, listed, codes = table_parts(table)
    return (kept, len(listed), listed[0], codes[0]) if listed else (kept, 0, 0, 0)


def encode_labels(
    preds: Tensor, target: Tensor, classes: int, pred_table: Sequence[int], target_table: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    pred_codes, target_codes = (target.new_empty(target.shape, dtype=code_dtype(classes)) for _ in range(2))
    faults, rules = target.new_zeros(2, dtype=torch.int64), (_rule(pred_table), _rule(target_table))
    searches = any(rule[1] > 1 for rule in rules)
    references = len(target) // len(preds)
    # With one reference the batch is one long image, whose runs stay aligned whatever the size.
    images = len(target) if references > 1 else 1
    pixels = target.numel() // images
    runs = ceil_div(pixels, _RUN.value)
    launch(
        _encode,
        images * runs,
        preds.contiguous(),
        target.contiguous(),
        pred_codes,
        target_codes,
        faults,
        constant((*pred_table[1:], *target_table[1:]), torch.int64, target.device) if searches else faults,
        pixels,
        runs,
        references,
        classes,
        *rules[0],
        *rules[1],
        SEARCH=searches,
    )
    return pred_codes, target_codes, faults


@kernel
def _extents(
    target: Pointer,
    extents: Pointer,
    void: tl.int64,
    dims: tl.int32,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    tiles_down: tl.int32,
    tiles_across: tl.int32,
) -> None:
    plane, tile = split_program(tiles_down * tiles_across)
    top, left = tile // tiles_across * _EXTENT_ROWS, tile % tiles_across * _EXTENT_COLUMNS
    bottom, right = tl.minimum(top + _EXTENT_ROWS, height), tl.minimum(left + _EXTENT_COLUMNS, width)
    target += plane * height * width
    # A tile whose last pixel is valid needs no further look.
    if tl.load(target + (bottom - 1).to(tl.int64) * width + right - 1).to(tl.int64) == void:
        y, x = top + tl.arange(0, _EXTENT_ROWS)[:, None], left + tl.arange(0, _EXTENT_COLUMNS)[None, :]
        inside = (y < height) & (x < width)
        valid = inside & (tl.load(target + y.to(tl.int64) * width + x, inside).to(tl.int64) != void)
        bottom, right = tl.max(tl.where(valid, y + 1, 0)), tl.max(tl.where(valid, x + 1, 0))
    if bottom > 0:
        last_axis = extents + plane // depth * dims + dims - 1
        tl.atomic_max(last_axis, right.to(tl.int64), sem="relaxed")
        tl.atomic_max(last_axis - 1, bottom.to(tl.int64), dims > 1, sem="relaxed")
        tl.atomic_max(last_axis - 2, plane % depth + 1, dims > 2, sem="relaxed")


def image_extents(target: Tensor, void: int) -> Tensor:
    images, dims = len(target), target.ndim - 1
    depth, height, width = (1,) * (3 - dims) + target.shape[1:]
    extents = target.new_zeros(images, dims, dtype=torch.int64)
    down, across = ceil_div(height, _EXTENT_ROWS.value), ceil_div(width, _EXTENT_COLUMNS.value)
    launch(
        _extents,
        images * depth * down * across,
        target.contiguous(),
        extents,
        void,
        dims,
        depth,
        height,
        width,
        down,
        across,
        num_warps=8,
    )
    return extents
