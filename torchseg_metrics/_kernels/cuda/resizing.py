"""Labels from scores of another size. A pixel whose coarse corners have one winner reads no score."""

from collections.abc import Sequence
from math import prod

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.labels import argmax_labels, at_least_float32, keep_best
from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program
from torchseg_metrics._kernels.plain import resizing as plain

_ROWS, _COLUMNS = tl.constexpr(8), tl.constexpr(16)
_MAX_SCORE = tl.constexpr(plain.MAX_SCORE)


@triton.jit
def _between(places: Pointer, index: tl.tensor, old: tl.tensor) -> tuple[tl.tensor, ...]:
    """The old pixel before each new one, the step to the next, and the latter's weight."""
    place = tl.load(places + index)
    low = place.to(tl.int32)
    return low, (low < old - 1).to(tl.int32), place - low


@triton.jit
def _score(scores: Pointer, is_open: tl.tensor) -> tl.tensor:
    score = at_least_float32(tl.load(scores, is_open, other=0.0))
    return tl.minimum(tl.maximum(score, -_MAX_SCORE), _MAX_SCORE)


@triton.jit
def _mix(a: tl.tensor, b: tl.tensor, share: tl.tensor) -> tl.tensor:
    return a * (1 - share) + b * share


@triton.jit
def _in_plane(scores: Pointer, is_open: tl.tensor, down: tl.tensor, right: tl.tensor, shares: tl.tensor) -> tl.tensor:
    upper = _mix(_score(scores, is_open), _score(scores + right, is_open), shares[1])
    lower = _mix(_score(scores + down, is_open), _score(scores + down + right, is_open), shares[1])
    return _mix(upper, lower, shares[0])


@kernel
def _label_tile(
    scores: Pointer,
    coarse: Pointer,
    places: Pointer,
    labels: Pointer,
    channels: tl.int32,
    unreadable: tl.int32,
    old_depth: tl.int32,
    old_height: tl.int32,
    old_width: tl.int32,
    depth: tl.int32,
    height: tl.int32,
    width: tl.int32,
    tiles_down: tl.int32,
    tiles_across: tl.int32,
    image_stride: tl.int64,
    channel_stride: tl.int64,
    z_stride: tl.int64,
    y_stride: tl.int64,
    x_stride: tl.int64,
    VOLUME: tl.constexpr,
) -> None:
    plane, tile = split_program(tiles_down * tiles_across)
    lane = tl.arange(0, _ROWS * _COLUMNS)
    # Lanes past an edge repeat its pixel.
    y = tl.minimum(tile // tiles_across * _ROWS + lane // _COLUMNS, height - 1)
    x = tl.minimum(tile % tiles_across * _COLUMNS + lane % _COLUMNS, width - 1)
    front, behind, z_share = _between(places, plane % depth, old_depth)
    top, down, y_share = _between(places + depth, y, old_height)
    left, right, x_share = _between(places + depth + height, x, old_width)

    coarse += ((plane // depth * old_depth + front) * old_height + top) * old_width + left
    least = tl.load(coarse).to(tl.int32)
    most = tl.load(coarse).to(tl.int32)
    for corner in tl.static_range(1, 8 if VOLUME else 4):
        step = (corner // 4 * behind * old_height + corner // 2 % 2 * down) * old_width + corner % 2 * right
        leader = tl.load(coarse + step).to(tl.int32)
        least, most = tl.minimum(least, leader), tl.maximum(most, leader)
    is_open, label = (least != most) & (least >= 0), tl.where(least < 0, unreadable, least)

    if tl.max(is_open.to(tl.int32)) > 0:
        corners = scores + plane // depth * image_stride + front * z_stride + top * y_stride + left * x_stride
        best = _score(corners, is_open) * 0 - float("inf")
        winner, shares = lane * 0, (y_share.to(best.dtype), x_share.to(best.dtype))
        for channel in range(channels):
            score = _in_plane(corners, is_open, down * y_stride, right * x_stride, shares)
            if VOLUME:
                other = _in_plane(corners + behind * z_stride, is_open, down * y_stride, right * x_stride, shares)
                score = _mix(score, other, z_share.to(best.dtype))
            best, winner = keep_best(best, winner, score, channel)
            corners += channel_stride
        label = tl.where(is_open, winner, label)
    tl.store(labels + (plane * height + y) * width + x, label)


def resized_argmax(scores: Tensor, size: Sequence[int], align_corners: bool, unreadable: int) -> Tensor:
    coarse, volume = argmax_labels(scores, -1), scores if len(size) == 3 else scores[:, :, None]
    old, new, labels = volume.shape[2:], (1, *size)[-3:], coarse.new_empty(len(scores), *size)
    places = torch.cat(plain.source_places(old, new, align_corners, scores.device))
    tiles = ceil_div(new[1], _ROWS.value), ceil_div(new[2], _COLUMNS.value)
    layout = scores.shape[1], unreadable, *old, *new, *tiles, *volume.stride()
    grid = len(scores) * new[0] * prod(tiles)
    launch(_label_tile, grid, volume, coarse, places, labels, *layout, VOLUME=len(size) == 3)
    return labels
