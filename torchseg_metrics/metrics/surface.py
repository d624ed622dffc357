"""The classes of the surface and boundary measures.

A missed or invented class gets the worst score, which can dominate a mean; ``empty_counts()`` says how often.
"""

import math
from collections.abc import Sequence
from typing import Unpack

from torch import Tensor

from torchseg_metrics.functional import boundary, surface
from torchseg_metrics.metrics.base import Average, MetricOptions, SegmentationMetric


class HausdorffDistance(SegmentationMetric):
    """The mean [`hausdorff_distance`][torchseg_metrics.functional.hausdorff_distance].

    Examples:
        >>> metric = HausdorffDistance(percentile=95)
        >>> metric(torch.zeros(3, 4, dtype=torch.bool), torch.ones(3, 4, dtype=torch.bool))  # the diagonal
        tensor(5.)
        >>> metric.empty_counts()
        {'missed': tensor(1), 'invented': tensor(0)}
    """

    key = "hausdorff_distance"
    higher_is_better = False

    def __init__(
        self,
        *,
        percentile: float = 100.0,
        pooled: bool = False,
        one_empty: float | None = None,
        average: Average = "macro",
        **options: Unpack[MetricOptions],
    ) -> None:
        super().__init__(
            surface.HausdorffMeasure(percentile=percentile, pooled=pooled, one_empty=one_empty),
            options,
            average,
        )


class AverageSurfaceDistance(SegmentationMetric):
    """The mean [`average_surface_distance`][torchseg_metrics.functional.average_surface_distance]."""

    key = "average_surface_distance"
    higher_is_better = False

    def __init__(
        self, *, one_empty: float | None = None, average: Average = "macro", **options: Unpack[MetricOptions]
    ) -> None:
        super().__init__(surface.AverageDistanceMeasure(one_empty=one_empty), options, average)


class SurfaceDice(SegmentationMetric):
    """The mean [`surface_dice`][torchseg_metrics.functional.surface_dice]."""

    key = "surface_dice"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        tolerance: float | Sequence[float] | Tensor = 2.0,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[MetricOptions],
    ) -> None:
        super().__init__(surface.SurfaceDiceMeasure(tolerance=tolerance, both_empty=both_empty), options, average)


class BoundaryF1(SegmentationMetric):
    """The mean [`boundary_f1`][torchseg_metrics.functional.boundary_f1]."""

    key = "boundary_f1"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        tolerance: float | None = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[MetricOptions],
    ) -> None:
        super().__init__(boundary.BoundaryF1Measure(tolerance=tolerance, both_empty=both_empty), options, average)


class BoundaryIoU(SegmentationMetric):
    """The mean [`boundary_iou`][torchseg_metrics.functional.boundary_iou]."""

    key = "boundary_iou"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        width: int | None = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[MetricOptions],
    ) -> None:
        super().__init__(boundary.BoundaryIoUMeasure(width=width, both_empty=both_empty), options, average)
