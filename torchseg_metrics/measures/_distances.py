"""Nearest distances between two maps' surfaces or boundaries, and their cheap reductions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, shared
from torchseg_metrics._inputs.checks import number
from torchseg_metrics._inputs.shapes import MAX_PIXELS
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.measures._areas import pattern_areas

# A distance that equals the tolerance must count, although spacing often comes rounded to float32.
_TOLERANCE_SLACK = 1 + 2**-22
# Likewise an area that equals a share of the whole, although each element's is rounded.
_AREA_SLACK = 1 - 2**-28
_MAX_FLOAT32 = 3.4e38


class Distances:
    """The kernel's segments. Reductions are (P, 2, labels): from the prediction, and from the target."""

    is_large = True

    def __init__(self, pairs: int, values: Tensor, offsets: Tensor, weights: Tensor | None = None) -> None:
        self._pairs, self.values, self.offsets, self._weights = pairs, values, offsets, weights
        self._lengths = widen(offsets.diff())
        if weights is not None:
            everything = torch.full_like(self._lengths, math.inf)
            self._lengths = widen(kernels.segment_totals(values, offsets, everything, weights)[1])
        self.counts = self._arranged(self._lengths)
        """How many points each side has, or how much area, as floats."""

    def _arranged(self, per_segment: Tensor, sides: int = 2) -> Tensor:
        return per_segment.view(self._pairs, -1, sides).mT

    def totals(self, tolerance: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The sum of the distances, and how many are within a tolerance that broadcasts to (P, labels)."""
        if isinstance(tolerance, Tensor):
            limits = (tolerance[..., None].expand_as(self.counts.mT) * _TOLERANCE_SLACK).flatten()
        else:
            limits = torch.full_like(self._lengths, tolerance * _TOLERANCE_SLACK)
        sums, within = kernels.segment_totals(self.values, self.offsets, limits, self._weights)
        return self._arranged(sums), self._arranged(within)

    def percentiles(self, percentile: float, *, pooled: bool) -> Tensor:
        """Of points, linearly interpolated; of areas, the first to reach it. (P, 1, labels) for `pooled` sides."""
        offsets = self.offsets[::2].contiguous() if pooled else self.offsets
        lengths = self._lengths.view(-1, 2).sum(dim=1) if pooled else self._lengths
        if self._weights is None:
            position = (lengths - 1).clamp(min=0) * percentile / 100
            below, above = kernels.order_statistics(self.values, offsets, position.long()).unbind(dim=1)
            found = torch.lerp(below, above, position.frac())
        else:
            needed = (lengths * (percentile / 100 * _AREA_SLACK if percentile < 100 else 1)).long().clamp(min=1)
            found = kernels.weighted_quantiles(self.values, offsets, needed, self._weights)
        return self._arranged(found, sides=1 if pooled else 2)


def _between_pixels(batch: Batch, classes: int | None, first_class: int) -> Distances:
    flags = batch.edge_flags()
    return Distances(batch.pairs, *kernels.nearest_distances(*batch.maps, flags, batch.spacing(), classes, first_class))


@shared
def surface_distances(batch: Batch, area_weighted: bool) -> Distances:
    """Between the two surfaces of each class."""
    if not area_weighted:
        return _between_pixels(batch, batch.classes, batch.first_class)
    if math.prod(side + 2 for side in batch.target.shape[1:]) > MAX_PIXELS:
        raise ValueError(f"With area_weighted=True an image and a rim around it have at most {MAX_PIXELS} pixels.")
    rim, spacing = [1, 1] * batch.config.spatial_dims, batch.spacing()
    outside = 0 if batch.first_class else batch.classes + 1  # Like the background, which spares a visit to the rim.
    preds, target = (pad(labels, rim, value=outside).contiguous() for labels in batch.maps)
    found = kernels.element_distances(preds, target, pattern_areas(spacing), spacing, batch.classes, batch.first_class)
    return Distances(batch.pairs, *found)


@shared
def boundary_distances(batch: Batch) -> Distances:
    """Between the two boundary maps, as if of one class."""
    return _between_pixels(batch, None, 0)


def checked_empty_distances(one_empty: float | None, both_empty: float) -> dict[str, float | None]:
    """The two options, by name."""

    def fits(score: float) -> bool:
        return not (score < 0 or score > _MAX_FLOAT32)

    if one_empty is not None:
        one_empty = number("one_empty", one_empty, "a finite distance, NaN, or None for the diagonal", fits)
    return {"one_empty": one_empty, "both_empty": number("both_empty", both_empty, "a finite distance, or NaN", fits)}


def f_measure(matched: Tensor, points: Tensor) -> Tensor:
    """The harmonic mean of precision and recall, which lie along axis 1. No points: 1; on one side only: 0."""
    precision, recall = (matched / points).unbind(dim=1)
    return (2 * precision * recall / (precision + recall)).nan_to_num(0.0).where(points.any(dim=1), 1.0)
