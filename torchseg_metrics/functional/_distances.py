"""Nearest distances between two maps' surfaces or boundaries, and their cheap reductions."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Pairs
from torchseg_metrics._inputs.pairs import shared
from torchseg_metrics._kernels.numbers import widen

# A distance that equals the tolerance must count, although spacing often comes rounded to float32.
_TOLERANCE_SLACK = 1 + 2**-22


class Distances(NamedTuple):
    """The kernel's segments. Reductions are (P, 2, labels): from the prediction, and from the target."""

    values: Tensor
    offsets: Tensor
    pair_count: int

    def _arranged(self, per_segment: Tensor, sides: int = 2) -> Tensor:
        return per_segment.view(self.pair_count, -1, sides).mT

    def counts(self) -> Tensor:
        """How many points each side has, as floats."""
        return self._arranged(widen(self.offsets.diff()))

    def totals(self, tolerance: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The sum of the distances, and how many are within a tolerance that broadcasts to (P, labels)."""
        limits = self.values.new_zeros(len(self.offsets) - 1)
        if tolerance is not None:
            self._arranged(limits).copy_(tolerance[:, None] * _TOLERANCE_SLACK)
        sums, within = kernels.segment_totals(self.values, self.offsets, limits)
        return self._arranged(sums), self._arranged(within)

    def percentiles(self, percentile: float, *, pooled: bool) -> Tensor:
        """Linearly interpolated; (P, 1, labels) if the two sides are ``pooled``."""
        offsets = self.offsets[::2].contiguous() if pooled else self.offsets
        position = widen(offsets.diff() - 1).clamp(min=0) * percentile / 100
        below, above = kernels.order_statistics(self.values, offsets, position.long()).unbind(dim=1)
        return self._arranged(torch.lerp(below, above, position.frac()), sides=1 if pooled else 2)


def _distances(pairs: Pairs, classes: int | None, first_class: int) -> Distances:
    segments = kernels.nearest_distances(
        pairs.preds, pairs.target, pairs.edge_flags(), pairs.spacing(), classes, first_class
    )
    return Distances(*segments, pair_count=pairs.target.shape[0])


@shared
def surface_distances(pairs: Pairs) -> Distances:
    """Between the two surfaces of each class."""
    return _distances(pairs, pairs.classes, pairs.first_class)


@shared
def boundary_distances(pairs: Pairs) -> Distances:
    """Between the two boundary maps, as if of one class."""
    return _distances(pairs, None, 0)


def f_measure(matched: Tensor, points: Tensor) -> Tensor:
    """The harmonic mean of precision and recall, which lie along axis 1. No points: 1; on one side only: 0."""
    precision, recall = (matched / points).unbind(dim=1)
    return (2 * precision * recall / (precision + recall)).nan_to_num(0.0).where(points.any(dim=1), 1.0)
