"""Nearest distances between two maps' surfaces or boundaries, and their cheap reductions."""

import math
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, reading, shared
from torchseg_metrics._inputs.checks import number
from torchseg_metrics._inputs.shapes import MAX_PIXELS
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.measures._areas import pattern_areas

# A distance that equals the tolerance must count, although spacing often comes rounded to float32.
_TOLERANCE_SLACK = 1 + 2**-22
# Likewise an area that equals a share of the whole, although each element's is rounded.
_AREA_SLACK = 1 - 2**-28
_MAX_FLOAT32 = 3.4e38
_TOLERANCE_PER_DIAGONAL = 0.0075
SURFACE_TOLERANCE = 2.0

Kind: TypeAlias = Literal["boundaries", "pixels", "areas"]
Tolerance: TypeAlias = float | tuple[float, ...] | None
"""One for all, one for each class, or None for a share of the diagonal."""


class _Segments:
    """What the kernels give: a segment of distances for each pair, label and side."""

    is_large = True

    def __init__(self, values: Tensor, offsets: Tensor, weights: Tensor | None = None) -> None:
        self.values, self.offsets, self.weights = values, offsets, weights
        self.sizes = offsets.diff()
        """How many points each has, or how much area."""
        if weights is not None:
            everything = values.new_full(self.sizes.shape, math.inf)
            self.sizes = kernels.segment_totals(values, offsets, everything, weights)[1]


@shared
def _segments(batch: Batch, kind: Kind) -> _Segments:
    spacing = batch.spacing()
    if kind != "areas":
        labels = (None, 0) if kind == "boundaries" else (batch.classes, batch.first_class)
        return _Segments(*kernels.nearest_distances(*batch.maps, batch.edge_flags(), spacing, *labels))
    if math.prod(side + 2 for side in batch.target.shape[1:]) > MAX_PIXELS:
        raise ValueError(f"With area_weighted=True an image and a rim around it have at most {MAX_PIXELS} pixels.")
    rim = [1, 1] * batch.config.spatial_dims
    outside = 0 if batch.first_class else batch.classes + 1  # Like the background, which spares a visit to the rim.
    preds, target = (pad(labels, rim, value=outside).contiguous() for labels in batch.maps)
    return _Segments(
        *kernels.element_distances(preds, target, pattern_areas(spacing), spacing, batch.classes, batch.first_class)
    )


@reading
def _sizes(batch: Batch, kind: Kind) -> Tensor:
    return _segments(batch, kind).sizes.view(batch.pairs, -1)


@shared
def _totals(batch: Batch, kind: Kind, tolerance: Tolerance) -> tuple[Tensor, Tensor]:
    own = _segments(batch, kind)
    if tolerance is None or isinstance(tolerance, tuple):
        each = batch.diagonal()[:, None] if tolerance is None else batch.per_class(tolerance)
        factor = _TOLERANCE_SLACK * (_TOLERANCE_PER_DIAGONAL if tolerance is None else 1)
        limits = (each[..., None].expand_as(own.sizes.view(batch.pairs, -1, 2)) * factor).flatten()
    else:
        limits = own.values.new_full(own.sizes.shape, tolerance * _TOLERANCE_SLACK)
    return kernels.segment_totals(own.values, own.offsets, limits, own.weights)


@reading
def _total(batch: Batch, kind: Kind, tolerance: Tolerance, which: int) -> Tensor:
    return _totals(batch, kind, tolerance)[which].view(batch.pairs, -1)


def _of_both_sides(sizes: Tensor) -> Tensor:
    return sizes.unflatten(-1, (-1, 2)).sum(dim=-1)


def _place(sizes: Tensor, percentile: float) -> Tensor:
    """Where a percentile lies among sorted points, counted from 0."""
    return widen(sizes - 1) * percentile / 100


@reading
def _at_percentile(batch: Batch, kind: Kind, percentile: float, pooled: bool) -> Tensor:
    """Of areas, the first distance to reach it. Of points, the distances on its two sides, along a last axis."""
    own = _segments(batch, kind)
    offsets, sizes = (own.offsets[::2].contiguous(), _of_both_sides(own.sizes)) if pooled else (own.offsets, own.sizes)
    if own.weights is None:
        ranks = sizes - 1 if percentile == 100 else _place(sizes, percentile).long()
        return kernels.order_statistics(own.values, offsets, ranks).view(batch.pairs, -1, 2)
    needed = (widen(sizes) * (percentile / 100 * _AREA_SLACK if percentile < 100 else 1)).long().clamp(min=1)
    return kernels.weighted_quantiles(own.values, offsets, needed, own.weights).view(batch.pairs, -1)


def _by_side(per_segment: Tensor, sides: int = 2) -> Tensor:
    return widen(per_segment).unflatten(1, (-1, sides)).mT


class Distances:
    """Reductions of one kind of distances, as (P, 2, labels) floats: from the prediction, and from the target."""

    def __init__(self, batch: Batch, kind: Kind) -> None:
        self._of = batch, kind

    @property
    def counts(self) -> Tensor:
        """How many points each side has, or how much area."""
        return _by_side(_sizes(*self._of))

    def sums(self) -> Tensor:
        """Of the distances. One pass gives these and `within` the default tolerance."""
        return _by_side(_total(*self._of, None if self._of[1] == "boundaries" else SURFACE_TOLERANCE, 0))

    def within(self, tolerance: Tolerance) -> Tensor:
        """How many points are so near, or how much area."""
        return _by_side(_total(*self._of, tolerance, 1))

    def percentiles(self, percentile: float, *, pooled: bool) -> Tensor:
        """Of points, linearly interpolated; of areas, the first to reach it. (P, 1, labels) for `pooled` sides."""
        found = _at_percentile(*self._of, percentile, pooled)
        if self._of[1] != "areas":
            sizes = _sizes(*self._of)
            place = _place(_of_both_sides(sizes) if pooled else sizes, percentile)
            found = torch.lerp(found[..., 0], found[..., 1], place.frac())
        return _by_side(found, sides=1 if pooled else 2)


def surface_distances(batch: Batch, area_weighted: bool) -> Distances:
    """Between the two surfaces of each class."""
    return Distances(batch, "areas" if area_weighted else "pixels")


def boundary_distances(batch: Batch) -> Distances:
    """Between the two boundary maps, as if of one class."""
    return Distances(batch, "boundaries")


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
