"""Labels from scores of another size."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.plain.labels import argmax_dtype

MAX_SCORE = 1e37
"""Scores are clamped to this, since a weight of 0 would turn an infinite one into NaN."""
_CHANNELS_AT_ONCE = 4


def resized(scores: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """(N, C, ...) scores, interpolated linearly along each axis, in float32 at least."""
    scores = (scores if scores.dtype == torch.float64 else scores.float()).clamp(-MAX_SCORE, MAX_SCORE)
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return interpolate(scores, list(size), mode=mode, align_corners=align_corners)


def source_places(old: Sequence[int], new: Sequence[int], align_corners: bool, device: torch.device) -> list[Tensor]:
    """For each axis: the float64 place, between the old pixels, that ``resized`` reads for each new one."""
    ramps = (torch.arange(length, dtype=torch.float64, device=device)[None, None] for length in old)
    return [resized(ramp, [length], align_corners)[0, 0] for ramp, length in zip(ramps, new, strict=True)]


@primitive
def resized_argmax(scores: Tensor, size: Sequence[int], align_corners: bool, unreadable: int) -> Tensor:
    """``argmax_labels`` of the ``resized`` scores, which are never whole.

    Versions may differ where the best two scores differ by rounding, and where a NaN has no weight.
    """
    best, labels = resized(scores[:, :_CHANNELS_AT_ONCE], size, align_corners).max(dim=1)
    for first in range(_CHANNELS_AT_ONCE, scores.shape[1], _CHANNELS_AT_ONCE):
        own, places = resized(scores[:, first : first + _CHANNELS_AT_ONCE], size, align_corners).max(dim=1)
        best, labels = best.maximum(own), torch.where(own > best, places + first, labels)
    return labels.masked_fill(best.isnan(), unreadable).to(argmax_dtype(scores.shape[1])).contiguous()
