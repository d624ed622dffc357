"""Fast, exact segmentation measures for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchseg_metrics import features, functional
    from torchseg_metrics._kernels import backend
    from torchseg_metrics.metrics import (
        HOSUR,
        AverageSurfaceDistance,
        BlockError,
        BoundaryDisplacementError,
        BoundaryF1,
        BoundaryIoU,
        ContourF1,
        Dice,
        FalseAlarmRate,
        GlobalConsistencyError,
        HausdorffDistance,
        IoU,
        LocalConsistencyError,
        MissRate,
        ObjectConsistencyError,
        PixelAccuracy,
        ProbabilisticRandIndex,
        SegmentationCovering,
        SegmentationMetric,
        SegmentationSuite,
        SurfaceDice,
        VariationOfInformation,
    )

__version__ = "0.1.0"

__all__ = [
    "HOSUR",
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
    "MissRate",
    "ObjectConsistencyError",
    "PixelAccuracy",
    "ProbabilisticRandIndex",
    "SegmentationCovering",
    "SegmentationMetric",
    "SegmentationSuite",
    "SurfaceDice",
    "VariationOfInformation",
    "backend",
    "features",
    "functional",
]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command line's --help need not import torch.
    if name in ("features", "functional", "lightning", "meta", "plots"):
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "_kernels" if name == "backend" else "metrics"
    value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
