"""Every measure as a torchmetrics `Metric`, the suite, and what declares a measure of your own."""

from torchseg_metrics._inputs import Batch, option, shared
from torchseg_metrics.core.catalogue import MEASURES, METRICS, register
from torchseg_metrics.core.measure import Fraction, Measure, Rows
from torchseg_metrics.core.metric import MetricOptions, SegmentationMetric, StateOptions
from torchseg_metrics.core.suite import SegmentationSuite
from torchseg_metrics.measures.block import BlockError
from torchseg_metrics.measures.boundary import BoundaryF1, BoundaryIoU
from torchseg_metrics.measures.centerline import CenterlineDice
from torchseg_metrics.measures.confusion import ConfusionMatrix, Kappa, MatthewsCorrelation
from torchseg_metrics.measures.contour import BoundaryDisplacementError, ContourF1
from torchseg_metrics.measures.curves import ThresholdCurves
from torchseg_metrics.measures.hosur import HOSUR
from torchseg_metrics.measures.lesions import LesionDice, LesionHD95
from torchseg_metrics.measures.object_overlap import AdaptedRandError, AggregatedJaccardIndex, LesionF1
from torchseg_metrics.measures.objects import ObjectAP, ObjectF1, PanopticQuality
from torchseg_metrics.measures.overlap import Dice, IoU, PixelAccuracy, VolumeDifference
from torchseg_metrics.measures.partition import (
    GlobalConsistencyError,
    LocalConsistencyError,
    ObjectConsistencyError,
    ProbabilisticRandIndex,
    SegmentationCovering,
    VariationOfInformation,
)
from torchseg_metrics.measures.rates import FalseAlarmRate, FBeta, MissRate, Precision, Recall, Specificity
from torchseg_metrics.measures.soft_cuts import EMeasure, FMeasure
from torchseg_metrics.measures.soft_maps import MeanAbsoluteError, SMeasure, WeightedF
from torchseg_metrics.measures.surface import AverageSurfaceDistance, HausdorffDistance, SurfaceDice

__all__ = [
    "HOSUR",
    "MEASURES",
    "METRICS",
    "AdaptedRandError",
    "AggregatedJaccardIndex",
    "AverageSurfaceDistance",
    "Batch",
    "BlockError",
    "BoundaryDisplacementError",
    "BoundaryF1",
    "BoundaryIoU",
    "CenterlineDice",
    "ConfusionMatrix",
    "ContourF1",
    "Dice",
    "EMeasure",
    "FBeta",
    "FMeasure",
    "FalseAlarmRate",
    "Fraction",
    "GlobalConsistencyError",
    "HausdorffDistance",
    "IoU",
    "Kappa",
    "LesionDice",
    "LesionF1",
    "LesionHD95",
    "LocalConsistencyError",
    "MatthewsCorrelation",
    "MeanAbsoluteError",
    "Measure",
    "MetricOptions",
    "MissRate",
    "ObjectAP",
    "ObjectConsistencyError",
    "ObjectF1",
    "PanopticQuality",
    "PixelAccuracy",
    "Precision",
    "ProbabilisticRandIndex",
    "Recall",
    "Rows",
    "SMeasure",
    "SegmentationCovering",
    "SegmentationMetric",
    "SegmentationSuite",
    "Specificity",
    "StateOptions",
    "SurfaceDice",
    "ThresholdCurves",
    "VariationOfInformation",
    "VolumeDifference",
    "WeightedF",
    "option",
    "register",
    "shared",
]
