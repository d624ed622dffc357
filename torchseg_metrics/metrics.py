"""Every measure as a torchmetrics `Metric`, the suite, and what declares a measure of your own."""

from torchseg_metrics._inputs import Batch, option, shared
from torchseg_metrics.core.catalogue import MEASURES, METRICS, register
from torchseg_metrics.core.measure import Fraction, Measure, Rows
from torchseg_metrics.core.metric import MetricOptions, SegmentationMetric, StateOptions
from torchseg_metrics.core.suite import SegmentationSuite
from torchseg_metrics.measures.block import BlockError
from torchseg_metrics.measures.boundary import BoundaryF1, BoundaryIoU
from torchseg_metrics.measures.contour import BoundaryDisplacementError, ContourF1
from torchseg_metrics.measures.hosur import HOSUR
from torchseg_metrics.measures.overlap import Dice, FalseAlarmRate, IoU, MissRate, PixelAccuracy
from torchseg_metrics.measures.partition import (
    GlobalConsistencyError,
    LocalConsistencyError,
    ObjectConsistencyError,
    ProbabilisticRandIndex,
    SegmentationCovering,
    VariationOfInformation,
)
from torchseg_metrics.measures.surface import AverageSurfaceDistance, HausdorffDistance, SurfaceDice

__all__ = [
    "HOSUR",
    "MEASURES",
    "METRICS",
    "AverageSurfaceDistance",
    "Batch",
    "BlockError",
    "BoundaryDisplacementError",
    "BoundaryF1",
    "BoundaryIoU",
    "ContourF1",
    "Dice",
    "FalseAlarmRate",
    "Fraction",
    "GlobalConsistencyError",
    "HausdorffDistance",
    "IoU",
    "LocalConsistencyError",
    "Measure",
    "MetricOptions",
    "MissRate",
    "ObjectConsistencyError",
    "PixelAccuracy",
    "ProbabilisticRandIndex",
    "Rows",
    "SegmentationCovering",
    "SegmentationMetric",
    "SegmentationSuite",
    "StateOptions",
    "SurfaceDice",
    "VariationOfInformation",
    "option",
    "register",
    "shared",
]
