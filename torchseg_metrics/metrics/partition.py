"""The classes of the measures that compare partitions. Without ``num_classes`` they take any integer ids."""

from typing import Unpack

from torchseg_metrics.functional import contour, partition
from torchseg_metrics.functional.partition import Background, VoiPart
from torchseg_metrics.metrics.base import MetricOptions, SegmentationMetric


class ProbabilisticRandIndex(SegmentationMetric):
    """The mean [`probabilistic_rand_index`][torchseg_metrics.functional.probabilistic_rand_index]."""

    key = "probabilistic_rand_index"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(self, **options: Unpack[MetricOptions]) -> None:
        super().__init__(partition.RandMeasure(), options)


class VariationOfInformation(SegmentationMetric):
    """The mean [`variation_of_information`][torchseg_metrics.functional.variation_of_information].

    ``part="split"`` gives H(prediction | target) alone, and ``part="merge"`` H(target | prediction).
    """

    key = "variation_of_information"
    higher_is_better = False

    def __init__(self, *, part: VoiPart | None = None, **options: Unpack[MetricOptions]) -> None:
        super().__init__(partition.InformationMeasure(part=part), options)


class GlobalConsistencyError(SegmentationMetric):
    """The mean [`global_consistency_error`][torchseg_metrics.functional.global_consistency_error]."""

    key = "global_consistency_error"
    higher_is_better = False
    plot_upper_bound = 1.0

    def __init__(self, **options: Unpack[MetricOptions]) -> None:
        super().__init__(partition.GlobalConsistencyMeasure(), options)


class LocalConsistencyError(SegmentationMetric):
    """The mean [`local_consistency_error`][torchseg_metrics.functional.local_consistency_error]."""

    key = "local_consistency_error"
    higher_is_better = False
    plot_upper_bound = 1.0

    def __init__(self, **options: Unpack[MetricOptions]) -> None:
        super().__init__(partition.LocalConsistencyMeasure(), options)


class ObjectConsistencyError(SegmentationMetric):
    """The mean [`object_consistency_error`][torchseg_metrics.functional.object_consistency_error]."""

    key = "object_consistency_error"
    higher_is_better = False
    plot_upper_bound = 1.0

    def __init__(self, *, background: Background = "auto", **options: Unpack[MetricOptions]) -> None:
        super().__init__(partition.ObjectConsistencyMeasure(background=background), options)


class SegmentationCovering(SegmentationMetric):
    """[`segmentation_covering`][torchseg_metrics.functional.segmentation_covering].

    It is pooled over all images and references, as in the BSDS benchmark.
    """

    key = "segmentation_covering"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(self, **options: Unpack[MetricOptions]) -> None:
        super().__init__(partition.CoveringMeasure(), options)


class BoundaryDisplacementError(SegmentationMetric):
    """The mean [`boundary_displacement_error`][torchseg_metrics.functional.boundary_displacement_error]."""

    key = "boundary_displacement_error"
    higher_is_better = False

    def __init__(self, **options: Unpack[MetricOptions]) -> None:
        super().__init__(contour.DisplacementMeasure(), options)


class ContourF1(SegmentationMetric):
    """The mean [`contour_f1`][torchseg_metrics.functional.contour_f1]."""

    key = "contour_f1"
    higher_is_better = True
    plot_upper_bound = 1.0

    def __init__(self, *, tolerance: float | None = None, **options: Unpack[MetricOptions]) -> None:
        super().__init__(contour.ContourF1Measure(tolerance=tolerance), options)
