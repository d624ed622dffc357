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
def segment_totals(values: Tensor, offsets: Tensor, limits: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each segment's sum, and its int64 count of values that are at most its entry in ``limits``.

    With int32 ``weights``, each value counts that many times.
    """
    owners, times = _owners(values, offsets), 1 if weights is None else weights
    within = (values <= pad(limits, (0, 1))[owners]).long() * times
    sums = values.new_zeros(len(offsets)).index_add(0, owners, values * times)
    return sums[:-1], torch.zeros_like(offsets).index_add(0, owners, within)[:-1]


@primitive
def weighted_quantiles(values: Tensor, offsets: Tensor, needed: Tensor, weights: Tensor) -> Tensor:
    """Each segment's least value, up to which the positive int32 ``weights`` add up to the int64 ``needed``.

    That is from 1 to the segment's whole weight. An empty segment gives 0.
    """
    order, owners = values.argsort(), _owners(values, offsets)
    order = order[owners[order].argsort(stable=True)]
    before = pad(weights.where(owners < len(needed), 0)[order].cumsum(0), (1, 0))
    places = torch.searchsorted(before, before[offsets[:-1]] + needed) - 1
    return pad(values[order], (0, 1))[places.where(offsets.diff() > 0, len(values))]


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
