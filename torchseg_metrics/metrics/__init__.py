"""Every measure as a torchmetrics ``Metric``, and the suite."""

from torchseg_metrics.metrics.base import MetricOptions, SegmentationMetric, StateOptions
from torchseg_metrics.metrics.catalogue import METRICS
from torchseg_metrics.metrics.overlap import Dice, FalseAlarmRate, IoU, MissRate, PixelAccuracy
from torchseg_metrics.metrics.papers import HOSUR, BlockError
from torchseg_metrics.metrics.partition import (
    BoundaryDisplacementError,
    ContourF1,
    GlobalConsistencyError,
    LocalConsistencyError,
    ObjectConsistencyError,
    ProbabilisticRandIndex,
    SegmentationCovering,
    VariationOfInformation,
)
from torchseg_metrics.metrics.suite import SegmentationSuite
from torchseg_metrics.metrics.surface import (
    AverageSurfaceDistance,
    BoundaryF1,
    BoundaryIoU,
    HausdorffDistance,
    SurfaceDice,
)

__all__ = [
    "HOSUR",
    "METRICS",
    "AverageSurfaceDistance",
    "BlockError",
    "BoundaryDisplacementError",
    "BoundaryF1",
    "BoundaryIoU",
    "ContourF1",
    "Dice",
    "FalseAlarmRate",
    "GlobalConsistencyError",
    "HausdorffDistance",
    "IoU",
    "LocalConsistencyError",
    "MetricOptions",
    "MissRate",
    "ObjectConsistencyError",
    "PixelAccuracy",
    "ProbabilisticRandIndex",
    "SegmentationCovering",
    "SegmentationMetric",
    "SegmentationSuite",
    "StateOptions",
    "SurfaceDice",
    "VariationOfInformation",
]
