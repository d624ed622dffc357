"""Fast, exact segmentation measures for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchseg_metrics import features, functional
    from torchseg_metrics._kernels import backend
    from torchseg_metrics.metrics import (
        HOSUR,
        AdaptedRandError,
        AggregatedJaccardIndex,
        AverageSurfaceDistance,
        Batch,
        BlockError,
        BoundaryDisplacementError,
        BoundaryF1,
        BoundaryIoU,
        CenterlineDice,
        ConfusionMatrix,
        ContourF1,
        Dice,
        EMeasure,
        FalseAlarmRate,
        FBeta,
        FMeasure,
        Fraction,
        GlobalConsistencyError,
        HausdorffDistance,
        IoU,
        Kappa,
        LesionDice,
        LesionF1,
        LesionHD95,
        LocalConsistencyError,
        MatthewsCorrelation,
        MeanAbsoluteError,
        Measure,
        MissRate,
        ObjectAP,
        ObjectConsistencyError,
        ObjectF1,
        PanopticQuality,
        PixelAccuracy,
        Precision,
        ProbabilisticRandIndex,
        Recall,
        Rows,
        SegmentationCovering,
        SegmentationMetric,
        SegmentationSuite,
        SMeasure,
        Specificity,
        SurfaceDice,
        ThresholdCurves,
        VariationOfInformation,
        VolumeDifference,
        WeightedF,
        option,
        register,
        shared,
    )

__version__ = "0.1.0"

__all__ = [
    "HOSUR",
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
    "SurfaceDice",
    "ThresholdCurves",
    "VariationOfInformation",
    "VolumeDifference",
    "WeightedF",
    "backend",
    "features",
    "functional",
    "option",
    "register",
    "shared",
]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command line's --help need not import torch.
    if name in ("features", "functional", "lightning", "meta", "metrics", "plots", "protocols"):
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "_kernels" if name == "backend" else "metrics"
    value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
