"""Measures of the exact distances between the two surfaces of each class.

A class's surface is its pixels with a face neighbour that is of another class, or outside the image.
"""

import math
from collections.abc import Sequence
from typing import Any, Unpack

from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._inputs.checks import as_python, distance, flag, number
from torchseg_metrics.core.catalogue import metric_class, register_variant
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._classes import CountsEmpty, Similarity
from torchseg_metrics.measures._distances import SURFACE_TOLERANCE, checked_empty_distances, surface_distances


class _OnSurfaces(CountsEmpty):
    area_weighted: bool = option(
        False,
        "Measure between surface elements at the pixels' corners, each weighed by its area, as the surface-distance "
        "package, KiTS and BraTS do. Otherwise every surface pixel weighs the same, as in MONAI.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(area_weighted=flag("area_weighted", self.area_weighted))


class _Distance(_OnSurfaces):
    higher_is_better, bounds, unit = False, (0, math.inf), "spacing"
    one_empty: float | None = option(
        None,
        "The score of a class in one mask only: by default the image's diagonal. NaN leaves such cases out of means.",
    )
    both_empty: float = option(math.nan, "The score of a class in neither mask. NaN leaves it out; BraTS takes 0.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(**checked_empty_distances(self.one_empty, self.both_empty))

    @property
    def empty_scores(self) -> tuple[float | None, float]:
        return self.one_empty, self.both_empty


class HausdorffMeasure(_Distance):
    key, name = "hausdorff_distance", "Hausdorff distance"
    meaning = "How far the worst point of a class's outline lies from the other mask's."
    percentile: float = option(
        100.0, "From 0 to 100; 95 gives HD95. It is linearly interpolated, unless area_weighted."
    )
    pooled: bool = option(False, "Take the percentile of both directions' distances together, as MedPy does.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(percentile=number("percentile", self.percentile, "in [0, 100]", lambda x: 0 <= x <= 100))
        self._keep(pooled=flag("pooled", self.pooled))

    def count(self, batch: Batch) -> Rows:
        directed = surface_distances(batch, self.area_weighted).percentiles(self.percentile, pooled=self.pooled)
        return self.filled(batch, directed.amax(dim=1))


@documented(HausdorffMeasure)
def hausdorff_distance(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    percentile: float = 100.0,
    pooled: bool = False,
    one_empty: float | None = None,
    both_empty: float = math.nan,
    area_weighted: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The larger of the two directed percentiles of surface distances, in `spacing` units: (N, [C]).

    Examples:
        >>> hausdorff_distance(torch.tensor([[1, 0, 0, 1]]), torch.tensor([[1, 0, 0, 0]]), spacing=(1, 0.5))
        tensor([1.5000])
    """
    measure = HausdorffMeasure(
        percentile=percentile, pooled=pooled, one_empty=one_empty, both_empty=both_empty, area_weighted=area_weighted
    )
    return score_images(measure, preds, target, num_classes, ignore_index, **options)


@metric_class(HausdorffMeasure)
class HausdorffDistance(SegmentationMetric):
    """This is the mean `functional.hausdorff_distance`. A missed or invented class gets the worst score, which
    can dominate a mean; `empty_counts()` says how often.

    Examples:
        >>> metric = HausdorffDistance(percentile=95)
        >>> metric(torch.zeros(3, 4, dtype=torch.bool), torch.ones(3, 4, dtype=torch.bool))  # the diagonal
        tensor(5.)
        >>> metric.empty_counts()
        {'missed': tensor(1), 'invented': tensor(0)}
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        percentile: float = 100.0,
        pooled: bool = False,
        one_empty: float | None = None,
        both_empty: float = math.nan,
        area_weighted: bool = False,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = HausdorffMeasure(
            percentile=percentile,
            pooled=pooled,
            one_empty=one_empty,
            both_empty=both_empty,
            area_weighted=area_weighted,
        )
        super().__init__(measure, num_classes, ignore_index, average, **options)


register_variant(
    HausdorffDistance,
    "hd95",
    "HD95, the 95th percentile Hausdorff distance",
    "The distance within which 95% of each outline of a class lies from the other.",
    percentile=95.0,
)


class AverageDistanceMeasure(_Distance):
    key, name = "average_surface_distance", "Average surface distance"
    meaning = "The mean distance from a class's two outlines to each other."
    pooled: bool = option(
        True, "Take the mean of both directions' distances together. False gives MASD, the mean of the two means."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(pooled=flag("pooled", self.pooled))

    def count(self, batch: Batch) -> Rows:
        distances = surface_distances(batch, self.area_weighted)
        sums, counts = distances.sums(), distances.counts
        return self.filled(batch, sums.sum(dim=1) / counts.sum(dim=1) if self.pooled else (sums / counts).mean(dim=1))


@documented(AverageDistanceMeasure)
def average_surface_distance(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    pooled: bool = True,
    one_empty: float | None = None,
    both_empty: float = math.nan,
    area_weighted: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The mean distance of both surfaces' pixels to the other surface, in `spacing` units: (N, [C]).

    Convention:
        This is MONAI's with `symmetric=True`.

    Examples:
        >>> average_surface_distance(torch.tensor([[1, 0, 0, 1]]), torch.tensor([[1, 0, 0, 0]]))
        tensor([1.])
    """
    measure = AverageDistanceMeasure(
        pooled=pooled, one_empty=one_empty, both_empty=both_empty, area_weighted=area_weighted
    )
    return score_images(measure, preds, target, num_classes, ignore_index, **options)


@metric_class(AverageDistanceMeasure)
class AverageSurfaceDistance(SegmentationMetric):
    """This is the mean `functional.average_surface_distance`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pooled: bool = True,
        one_empty: float | None = None,
        both_empty: float = math.nan,
        area_weighted: bool = False,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = AverageDistanceMeasure(
            pooled=pooled, one_empty=one_empty, both_empty=both_empty, area_weighted=area_weighted
        )
        super().__init__(measure, num_classes, ignore_index, average, **options)


register_variant(
    AverageSurfaceDistance,
    "masd",
    "MASD, the mean average surface distance",
    "The mean of the two mean distances from one outline of a class to the other.",
    pooled=False,
)


class SurfaceDiceMeasure(_OnSurfaces, Similarity):
    key, name = "surface_dice", "Surface Dice (NSD)"
    meaning = "The share of a class's two outlines that lies within a tolerance of the other."
    tolerance: Any = option(SURFACE_TOLERANCE, "In the spacing's unit: one number, or one for each class.")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = as_python(self.tolerance)
        if isinstance(given, Sequence):
            self._keep(tolerance=tuple(distance("tolerance", each) for each in given))
        else:
            self._keep(tolerance=distance("tolerance", given))

    def check_classes(self, classes: int) -> None:
        if isinstance(self.tolerance, tuple) and len(self.tolerance) != classes:
            raise ValueError(
                f"tolerance needs one number, or one for each of the {classes} classes (class 0 too, "
                f"even with include_background=False); got {len(self.tolerance)}."
            )

    def count(self, batch: Batch) -> Rows:
        distances = surface_distances(batch, self.area_weighted)
        return self.filled(batch, distances.within(self.tolerance).sum(dim=1) / distances.counts.sum(dim=1))


@documented(SurfaceDiceMeasure)
def surface_dice(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    tolerance: float | Sequence[float] | Tensor = 2.0,
    both_empty: float = math.nan,
    area_weighted: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """NSD: the share of both surfaces' pixels that lie within `tolerance` of the other: (N, [C]).

    A class in one mask only scores 0.

    Convention:
        By default this is MONAI's. `area_weighted=True` gives that of the surface-distance package, KiTS and FLARE.

    Examples:
        >>> surface_dice(torch.tensor([[1, 0, 0, 1]]), torch.tensor([[1, 0, 0, 0]]))
        tensor([0.6667])
    """
    measure = SurfaceDiceMeasure(tolerance=tolerance, both_empty=both_empty, area_weighted=area_weighted)
    return score_images(measure, preds, target, num_classes, ignore_index, **options)


@metric_class(SurfaceDiceMeasure)
class SurfaceDice(SegmentationMetric):
    """This is the mean `functional.surface_dice`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        tolerance: float | Sequence[float] | Tensor = 2.0,
        both_empty: float = math.nan,
        area_weighted: bool = False,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = SurfaceDiceMeasure(tolerance=tolerance, both_empty=both_empty, area_weighted=area_weighted)
        super().__init__(measure, num_classes, ignore_index, average, **options)
