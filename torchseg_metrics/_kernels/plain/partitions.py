"""The table of joint counts, and the sums over it that the partition measures need."""

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.partition_rule import cell_terms, region_iou


def _run_numbers(*columns: Tensor) -> Tensor:
    """Number the runs of equal entries along the last axis of sorted (N, M) columns, from 0."""
    starts = torch.zeros_like(columns[0], dtype=torch.bool)
    for column in columns:
        starts[:, 1:] |= column[:, 1:] != column[:, :-1]
    return starts.cumsum(dim=1)


def _joint_counts(preds: Tensor, target: Tensor, void: int | None) -> tuple[Tensor, Tensor]:
    """A cell for each pixel: its int64 (N, 2, M) labels, and (N, 1, M) pixels, which are 0 if it is unused."""
    preds, target = preds.flatten(1).long(), target.flatten(1).long()
    valid = torch.ones_like(target, dtype=torch.bool) if void is None else target != void
    preds, order = preds.where(valid, 0).sort(dim=1)
    target, second_order = target.where(valid, 0).gather(1, order).sort(dim=1, stable=True)
    preds, valid = preds.gather(1, second_order), valid.gather(1, order.gather(1, second_order))
    cell, empty = _run_numbers(preds, target), torch.zeros_like(target)
    labels = torch.stack([empty.scatter(1, cell, preds), empty.scatter(1, cell, target)], dim=1)
    return labels, empty.scatter_add(1, cell, valid.long())[:, None]


@primitive
def partition_sums(
    preds: Tensor, target: Tensor, classes: int | None, void: int | None, background: int | None
) -> Tensor:
    """float64 (N, SUMS): ``cell_terms``, summed over each image's pairs of regions that share a valid pixel.

    Without ``classes`` the labels are any uint8, int32 or int64 values, and only the target marks ``void``.
    Every region is an object, except those labelled ``background``.
    """
    labels, pixels = _joint_counts(preds, target, void)
    ordered, order = labels.flatten(0, 1).sort(dim=1)
    regions = torch.empty_like(order).scatter(1, order, _run_numbers(ordered)).view(labels.shape)

    def over_regions(values: Tensor, reduction: str = "sum") -> Tensor:
        """For each cell, the sum or maximum of non-negative values over its two regions' cells."""
        values = values.expand_as(regions)
        return values.new_zeros(regions.shape).scatter_reduce(2, regions, values, reduction).gather(2, regions)

    # Sizes of at least 1 let an unused cell divide safely.
    n, sizes = widen(pixels), widen(over_regions(pixels)).clamp(min=1)
    objects = (pixels > 0).expand_as(labels) if background is None else (pixels > 0) & (labels != background)
    met = over_regions(sizes.flip(1) * objects.all(dim=1, keepdim=True)).clamp(min=1)
    best = over_regions(region_iou(n, *sizes.split(1, dim=1)), "amax")[:, 1]
    pairs = (values.unbind(dim=1) for values in (sizes, (sizes / n.clamp(min=1)).log(), widen(objects), met))
    return torch.stack([term.sum(dim=1) for term in cell_terms(n[:, 0], *pairs, best)], dim=1)  # type: ignore[call-arg]


@primitive
def joint_cells(preds: Tensor, target: Tensor) -> Tensor:
    """int32 (4, M): a cell for each pair of uint8, int32 or int64 labels that share a pixel of an image, in any order.

    The rows are its pixels; the first of them, as a flat index into the batch; and for its predicted and its true
    region the one cell that stands for it. Unused cells have no pixels, and their own index in the other rows.
    """
    places = torch.arange(target.numel(), device=target.device)
    image = places // target.shape[1:].numel()

    def numbered(major: Tensor, minor: Tensor) -> Tensor:
        return (major * len(places) + minor.flatten().unique(return_inverse=True)[1]).unique(return_inverse=True)[1]

    def least(values: Tensor, owners: Tensor) -> Tensor:
        return torch.full_like(places, len(places)).scatter_reduce(0, owners, values, "amin")

    regions = numbered(image, preds), numbered(image, target)
    cell = numbered(regions[0], regions[1])
    pixels = cell.bincount()
    first = least(places, cell)[: len(pixels)]
    return torch.stack([pixels, first, *(least(cell, own)[own[first]] for own in regions)]).int()


@torch.library.register_fake("torchseg_metrics::joint_cells")
def _joint_cells_shape(preds: Tensor, target: Tensor) -> Tensor:
    return target.new_empty(4, target.numel(), dtype=torch.int32)
