"""Reductions over the segments ``values[offsets[s]:offsets[s + 1]]`` of non-negative float64 values."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics._kernels.dispatch import primitive


def _owners(values: Tensor, offsets: Tensor) -> Tensor:
    """Each value's segment; unused values at the end go to one more."""
    index = torch.arange(len(values), device=values.device)
    return torch.searchsorted(offsets[1:].contiguous(), index, right=True)


@primitive
def segment_totals(values: Tensor, offsets: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    """Each segment's sum, and its int64 count of values that are at most its entry in ``limits``."""
    owners = _owners(values, offsets)
    within = (values <= pad(limits, (0, 1))[owners]).long()
    sums = values.new_zeros(len(offsets)).index_add(0, owners, values)
    return sums[:-1], torch.zeros_like(offsets).index_add(0, owners, within)[:-1]


@primitive
def order_statistics(values: Tensor, offsets: Tensor, ranks: Tensor) -> Tensor:
    """(S, 2): each segment's value at its int64 rank, from 0, and at the next rank if there is one.

    Both are 0 for an empty segment, whose rank is not read.
    """
    ordered, order = values.sort()
    ordered = pad(ordered[_owners(values, offsets)[order].argsort(stable=True)], (0, 1))
    starts, ends = offsets[:-1, None], offsets[1:, None]
    index = (starts + ranks[:, None] + torch.arange(2, device=values.device)).minimum(ends - 1)
    return ordered[index.where(ends > starts, len(values))]
