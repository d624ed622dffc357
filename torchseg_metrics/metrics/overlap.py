"""The classes of the measures that count pixels.

``pool="dataset"`` sums counts over images and references before dividing; ``pool="image"`` averages the
images' scores. Each default is the one that the measure's benchmarks use.
"""

import math
from typing import Unpack

from torchseg_metrics.functional import overlap
from torchseg_metrics.functional.overlap import Pool
from torchseg_metrics.metrics.base import Average, MetricOptions, SegmentationMetric


class IoU(SegmentationMetric):
    """[`iou`][torchseg_metrics.functional.iou], by default from counts pooled over the data set.

    Examples:
        >>> IoU(num_classes=3, average="none")(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000, 0.5000,    nan])
    """

    key = "iou"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        pool: Pool = "dataset",
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[MetricOptions],
    ) -> None:
        super().__init__(overlap.IoUMeasure(pool=pool, both_empty=both_empty), options, average)


class Dice(SegmentationMetric):
    """[`dice`][torchseg_metrics.functional.dice], by default averaged over images."""

    key = "dice"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        pool: Pool = "image",
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[MetricOptions],
    ) -> None:
        super().__init__(overlap.DiceMeasure(pool=pool, both_empty=both_empty), options, average)


class MissRate(SegmentationMetric):
    """[`miss_rate`][torchseg_metrics.functional.miss_rate], by default pooled."""

    key = "miss_rate"
    higher_is_better = False
    plot_upper_bound = 1.0

    def __init__(self, *, pool: Pool = "dataset", average: Average = "macro", **options: Unpack[MetricOptions]) -> None:
        super().__init__(overlap.MissRateMeasure(pool=pool), options, average)


class FalseAlarmRate(SegmentationMetric):
    """[`false_alarm_rate`][torchseg_metrics.functional.false_alarm_rate], by default pooled."""

    key = "false_alarm_rate"
    higher_is_better = False
    plot_upper_bound = 1.0

    def __init__(self, *, pool: Pool = "dataset", average: Average = "macro", **options: Unpack[MetricOptions]) -> None:
        super().__init__(overlap.FalseAlarmRateMeasure(pool=pool), options, average)


class PixelAccuracy(SegmentationMetric):
    """[`pixel_accuracy`][torchseg_metrics.functional.pixel_accuracy], by default pooled."""

    key = "pixel_accuracy"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(self, *, pool: Pool = "dataset", **options: Unpack[MetricOptions]) -> None:
        super().__init__(overlap.PixelAccuracyMeasure(pool=pool), options)
