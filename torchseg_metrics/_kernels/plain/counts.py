"""Pixel counts for each class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import constant


@primitive
def class_counts(preds: Tensor, target: Tensor, classes: int) -> Tensor:
    """int64 (N, 3, classes + 1): each code's pixels in both maps, in the prediction, and in the target."""
    preds, target = preds.flatten(1).long(), target.flatten(1).long()
    codes = torch.stack([target.where(preds == target, classes + 1), preds, target], dim=1)
    counts = codes.new_zeros(len(codes), 3, classes + 2)
    return counts.scatter_add(2, codes, codes.new_ones(()).expand_as(codes))[..., :-1].contiguous()


@primitive
def joint_counts(preds: Tensor, target: Tensor, kinds: Sequence[int]) -> Tensor:
    """int64 (N, K, K): the valid pixels of each kind in the target (rows) and in the prediction.

    ``kinds`` has a number below K for each class, and then one for "no class".
    """
    count = max(kinds) + 1
    rows = constant((*kinds, count), torch.int64, preds.device)
    cells = (rows[target.flatten(1).long()] * count + rows[preds.flatten(1).long()]).clamp(max=count * count)
    counts = cells.new_zeros(len(cells), count * count + 1).scatter_add(1, cells, cells.new_ones(()).expand_as(cells))
    return counts[:, :-1].reshape(-1, count, count).contiguous()
