"""Pixel counts for each class."""

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive


@primitive
def class_counts(preds: Tensor, target: Tensor, classes: int) -> Tensor:
    """int64 (N, 3, classes + 1): each code's pixels in both maps, in the prediction, and in the target."""
    preds, target = preds.flatten(1).long(), target.flatten(1).long()
    codes = torch.stack([target.where(preds == target, classes + 1), preds, target], dim=1)
    counts = codes.new_zeros(len(codes), 3, classes + 2)
    return counts.scatter_add(2, codes, codes.new_ones(()).expand_as(codes))[..., :-1].contiguous()
