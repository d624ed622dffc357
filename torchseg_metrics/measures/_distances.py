"""Nearest distances between two maps' surfaces or boundaries, and their cheap reductions."""

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, shared
from torchseg_metrics._kernels.numbers import widen

# A distance that equals the tolerance must count, although spacing often comes rounded to float32.
_TOLERANCE_SLACK = 1 + 2**-22


class Distances:
    """The kernel's segments. Reductions are (P, 2, labels): from the prediction, and from the target."""

    is_large = True

    def __init__(self, batch: Batch, classes: int | None, first_class: int) -> None:
        self.values, self.offsets = kernels.nearest_distances(
            batch.preds, batch.target, batch.edge_flags(), batch.spacing(), classes, first_class
        )
        self._pairs, self._lengths = batch.target.shape[0], widen(self.offsets.diff())
        self.counts = self._arranged(self._lengths)
        """How many points each side has, as floats."""

    def _arranged(self, per_segment: Tensor, sides: int = 2) -> Tensor:
        return per_segment.view(self._pairs, -1, sides).mT

    def totals(self, tolerance: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The sum of the distances, and how many are within a tolerance that broadcasts to (P, labels)."""
        if isinstance(tolerance, Tensor):
            limits = (tolerance[..., None].expand_as(self.counts.mT) * _TOLERANCE_SLACK).flatten()
        else:
            limits = torch.full_like(self._lengths, tolerance * _TOLERANCE_SLACK)
        sums, within = kernels.segment_totals(self.values, self.offsets, limits)
        return self._arranged(sums), self._arranged(within)

    def percentiles(self, percentile: float, *, pooled: bool) -> Tensor:
        """Linearly interpolated; (P, 1, labels) if the two sides are `pooled`."""
        offsets = self.offsets[::2].contiguous() if pooled else self.offsets
        position = ((widen(offsets.diff()) if pooled else self._lengths) - 1).clamp(min=0) * percentile / 100
        below, above = kernels.order_statistics(self.values, offsets, position.long()).unbind(dim=1)
        return self._arranged(torch.lerp(below, above, position.frac()), sides=1 if pooled else 2)


@shared
def surface_distances(batch: Batch) -> Distances:
    """Between the two surfaces of each class."""
    return Distances(batch, batch.classes, batch.first_class)


@shared
def boundary_distances(batch: Batch) -> Distances:
    """Between the two boundary maps, as if of one class."""
    return Distances(batch, None, 0)


def f_measure(matched: Tensor, points: Tensor) -> Tensor:
    """The harmonic mean of precision and recall, which lie along axis 1. No points: 1; on one side only: 0."""
    precision, recall = (matched / points).unbind(dim=1)
    return (2 * precision * recall / (precision + recall)).nan_to_num(0.0).where(points.any(dim=1), 1.0)
