"""Pixel counts for each class, and for each pair of labels."""

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive


def run_numbers(*columns: Tensor) -> Tensor:
    """Number the runs of equal entries along the last axis of sorted (N, M) columns, from 0."""
    starts = torch.zeros_like(columns[0], dtype=torch.bool)
    for column in columns:
        starts[:, 1:] |= column[:, 1:] != column[:, :-1]
    # One flat sum: CUDA scans a few long rows slowly.
    numbers = starts.flatten().cumsum(dim=0).view(starts.shape)
    return numbers - numbers[:, :1]


@primitive
def class_counts(preds: Tensor, target: Tensor, classes: int) -> Tensor:
    """int64 (N, 3, classes + 1): each code's pixels in both maps, in the prediction, and in the target."""
    preds, target = preds.flatten(1).long(), target.flatten(1).long()
    codes = torch.stack([target.where(preds == target, classes + 1), preds, target], dim=1)
    counts = codes.new_zeros(len(codes), 3, classes + 2)
    return counts.scatter_add(2, codes, codes.new_ones(()).expand_as(codes))[..., :-1].contiguous()


@primitive
def joint_counts(preds: Tensor, target: Tensor, classes: int | None, void: int | None) -> Tensor:
    """The cells of the joint table: int64 (N, 3, M) of predicted label, target label and shared pixels.

    Without ``classes`` the labels are any uint8, int32 or int64 values, and only the target marks ``void``. Each
    pair that occurs has one cell, in any order; the other cells count 0 pixels, and hold labels that are
    valid codes. M depends on the back end, and never grows faster than the pixel count.
    """
    preds, target = preds.flatten(1).long(), target.flatten(1).long()
    valid = torch.ones_like(target, dtype=torch.bool) if void is None else target != void
    preds, order = preds.where(valid, 0).sort(dim=1)
    target, second_order = target.where(valid, 0).gather(1, order).sort(dim=1, stable=True)
    preds, valid = preds.gather(1, second_order), valid.gather(1, order.gather(1, second_order))
    cell, empty = run_numbers(preds, target), torch.zeros_like(target)
    pixels = empty.scatter_add(1, cell, valid.long())
    return torch.stack([empty.scatter(1, cell, preds), empty.scatter(1, cell, target), pixels], dim=1)
