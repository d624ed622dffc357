"""The two measures that this package exists for."""

from typing import Unpack

from torchseg_metrics.functional._measure import split_options
from torchseg_metrics.functional.block import BlockMeasure, BlockOptions, Part
from torchseg_metrics.functional.hog_surf import HosurMeasure, HosurOptions
from torchseg_metrics.metrics.base import Average, SegmentationMetric, StateOptions


class _BlockErrorOptions(BlockOptions, StateOptions, total=False): ...


class _HosurOptions(HosurOptions, StateOptions, total=False): ...


class BlockError(SegmentationMetric):
    """[`block_error`][torchseg_metrics.functional.block_error]: clustered errors count more than scattered ones.

    Each of the three parts is averaged over images, then over classes, and the value is the mean of the
    parts. ``part`` picks one. With ``average="none"``, a class that was never seen is NaN.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.bool)
        >>> target[24:72, 32:96] = True
        >>> preds = target.clone()
        >>> preds[36:48, 48:64] = False
        >>> BlockError(part="miss")(preds, target)
        tensor(0.0278)
    """

    key = "block_error"
    higher_is_better = False
    plot_upper_bound = 1.0

    def __init__(
        self, *, part: Part | None = None, average: Average = "macro", **options: Unpack[_BlockErrorOptions]
    ) -> None:
        super().__init__(*split_options(BlockMeasure, {**options, "part": part}), average)


class HOSUR(SegmentationMetric):
    """The mean over images of [`hosur`][torchseg_metrics.functional.hosur]: HOG and SURF of the boundaries.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> HOSUR()(0 * target, target)
        tensor(0.2513)
    """

    key = "hosur"
    higher_is_better = False

    def __init__(self, **options: Unpack[_HosurOptions]) -> None:
        super().__init__(*split_options(HosurMeasure, options))
