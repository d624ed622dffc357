"""Passes over soft maps: contiguous float32 or float64 (N, H, W) scores, beside a binary target's codes.

Valid scores are not negative. Whatever the scores hold on void counts for nothing.
"""

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.edges import positions

LEVELS = 256
FAR = 23_000
"""Farther than any two pixels whose distance is asked for. Twice its square fits int32."""
_COPIES = 32  # Atomics on one address queue up, and most of a map has one or two levels.
_CHUNK_ELEMENTS = 2**22


@primitive
def score_ranges(scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 2) least and greatest valid scores, and int64 (N, 3): the object's pixels, and the sums of their y and x."""
    valid, is_object = target < 2, target == 1
    ends = scores.where(valid, torch.inf).amin(dim=(1, 2)), scores.where(valid, -torch.inf).amax(dim=(1, 2))
    lines = [is_object.sum(dim=3 - axis) for axis in (1, 2)]
    sums = lines[0].sum(dim=1), *((counts * positions(counts, 1)).sum(dim=1) for counts in lines)
    return torch.stack(ends, dim=1), torch.stack(sums, dim=1)


@primitive
def score_histograms(scores: Tensor, target: Tensor) -> Tensor:
    """int64 (N, 2, LEVELS): the background's and the object's pixels at each ``floor(255 * score)``.

    The product is taken in the scores' dtype. Scores outside 0 to 1 count at some level.
    """
    levels = (scores * (LEVELS - 1)).nan_to_num_(0.0).clamp_(0, LEVELS - 1).long()
    bins = (levels + target.long() * LEVELS).mul_(_COPIES).add_(positions(scores, 2) % _COPIES).flatten(1)
    counts = bins.new_zeros(len(bins), 4 * LEVELS * _COPIES).scatter_add_(1, bins, bins.new_ones(()).expand_as(bins))
    return counts.view(-1, 4, LEVELS, _COPIES)[:, :2].sum(dim=3)


@primitive
def quadrant_moments(scores: Tensor, target: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    """For the quadrants that start at 0 and at int64 (N, 2) ``corners``: their moments, and whether scores vary there.

    Moments are float64 (N, 2, 2, 2, 3): for the background and the object, the sums of the scores' powers 0, 1 and 2.
    """
    down, across = (positions(scores, axis)[0].flatten() >= corners[:, axis - 1, None] for axis in (1, 2))
    rows, columns = (torch.stack([~is_later, is_later], dim=1) for is_later in (down, across))
    moments = []
    for side in (0, 1):
        own = widen(scores.where(target == side, 0))
        moments += [widen(rows) @ power @ widen(columns).mT for power in (widen(target == side), own, own * own)]

    def most(values: Tensor) -> Tensor:
        halves = [values.where((target < 2) & half[:, None], -torch.inf).amax(dim=2) for half in columns.unbind(dim=1)]
        return torch.stack(halves, dim=1)[:, None].where(rows[:, :, None], -torch.inf).amax(dim=3)

    return torch.stack(moments, dim=3).unflatten(3, (2, 3)), most(scores) > -most(-scores)


def nearest_rows(target: Tensor) -> Tensor:
    """int32: the row of the nearest object pixel in each pixel's column, the upper of two; or one that is FAR away."""
    rows = positions(target, 1).int()
    above = rows.where(target == 1, -FAR).cummax(dim=1).values
    below = rows.where(target == 1, 2 * FAR).flip(1).cummin(dim=1).values.flip(1)
    return torch.where(rows - above <= below - rows, above, below).clamp_(rows - FAR, rows + FAR)


@primitive
def nearest_objects(target: Tensor) -> tuple[Tensor, Tensor]:
    """int32: each pixel's squared distance to the nearest object pixel, and that one's flat index in the batch.

    Of equally near ones, it is the leftmost and then the uppermost. Without an object, each pixel names itself.
    """
    height, width = target.shape[1:]
    rows, columns = nearest_rows(target), torch.arange(width, dtype=torch.int32, device=target.device)
    heights, gaps = (rows - positions(target, 1).int()).square().flatten(0, 1), (columns[:, None] - columns).square()
    found = [(part[:, None] + gaps).min(dim=2) for part in heights.split(max(1, _CHUNK_ELEMENTS // width**2))]
    squares, sites = (torch.cat(parts).view(target.shape) for parts in zip(*found, strict=True))
    return own_unless_found(
        target, squares, ((positions(target, 0) * height + rows.gather(2, sites)) * width + sites).int()
    )


def own_unless_found(target: Tensor, squares: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """What ``nearest_objects`` gives, from results that mean nothing in an image without an object."""
    has_object = (target == 1).any(dim=(1, 2), keepdim=True)
    own = torch.arange(target.numel(), dtype=torch.int32, device=target.device).view(target.shape)
    return squares * has_object, places.where(has_object, own)
