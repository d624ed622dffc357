"""Every measure by its key in logs."""

from collections.abc import Callable
from functools import partial

from torchseg_metrics.metrics import overlap, papers, partition, surface
from torchseg_metrics.metrics.base import SegmentationMetric

METRICS: dict[str, Callable[..., SegmentationMetric]] = {
    kind.key: kind
    for kind in (
        papers.BlockError,
        papers.HOSUR,
        overlap.IoU,
        overlap.Dice,
        overlap.MissRate,
        overlap.FalseAlarmRate,
        overlap.PixelAccuracy,
        partition.ProbabilisticRandIndex,
        partition.VariationOfInformation,
        partition.GlobalConsistencyError,
        partition.LocalConsistencyError,
        partition.ObjectConsistencyError,
        partition.SegmentationCovering,
        partition.BoundaryDisplacementError,
        partition.ContourF1,
        surface.BoundaryF1,
        surface.BoundaryIoU,
        surface.SurfaceDice,
        surface.AverageSurfaceDistance,
        surface.HausdorffDistance,
    )
} | {"hd95": partial(surface.HausdorffDistance, percentile=95)}
"""Factories that take the input options."""
