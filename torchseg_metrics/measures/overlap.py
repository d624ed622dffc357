"""Measures that count pixels: IoU, Dice, volume difference and pixel accuracy."""

import math
from typing import Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Pool, Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import as_result, reference_scores, score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._classes import Similarity, missed_and_invented
from torchseg_metrics.measures._fractions import ClassFraction, PixelFraction


class _Overlap(ClassFraction, Similarity):
    def _rows(self, batch: Batch, shared: Tensor, whole: Tensor) -> Rows:
        if not math.isnan(self.both_empty):
            # A class in neither mask weighs next to nothing, so in a pool it counts only if nothing else does.
            weight = batch.valid_pixels().sign() * math.sqrt(torch.finfo(whole.dtype).tiny) * (whole == 0)
            shared, whole = shared + weight * self.both_empty, whole + weight
        return {"numerator": shared, "denominator": whole, **missed_and_invented(batch)}


class IoUMeasure(_Overlap):
    key, name = "iou", "Intersection over union"
    meaning = "The share of a class's pixels, in either mask, that are in both."

    def ratio(self, batch: Batch) -> Rows:
        shared, predicted, actual = batch.class_sizes()
        return self._rows(batch, shared, predicted + actual - shared)


@documented(IoUMeasure)
def iou(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Intersection over union, `TP / (TP + FP + FN)`, of each image and class: (N, [C]).

    Examples:
        >>> iou(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]), num_classes=3)
        tensor([[0.5000, 0.5000,    nan]])
    """
    return score_images(IoUMeasure(both_empty=both_empty), preds, target, num_classes, ignore_index, **options)


@metric_class(IoUMeasure)
class IoU(SegmentationMetric):
    """This is `functional.iou`, by default from counts pooled over the data set.

    Examples:
        >>> IoU(num_classes=3, average="none")(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000, 0.5000,    nan])
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = IoUMeasure(pool=pool, both_empty=both_empty)
        super().__init__(measure, num_classes, ignore_index, average, **options)


class DiceMeasure(_Overlap):
    key, name = "dice", "Dice coefficient"
    meaning = "The pixels of a class that are in both masks, over the mean of its two sizes."
    pool = "image"

    def ratio(self, batch: Batch) -> Rows:
        shared, predicted, actual = batch.class_sizes()
        return self._rows(batch, shared + shared, predicted + actual)


@documented(DiceMeasure)
def dice(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The Dice coefficient, `2 TP / (2 TP + FP + FN)`, of each image and class: (N, [C]).

    Examples:
        >>> dice(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.6667])
    """
    return score_images(DiceMeasure(both_empty=both_empty), preds, target, num_classes, ignore_index, **options)


@metric_class(DiceMeasure)
class Dice(SegmentationMetric):
    """This is `functional.dice`, by default averaged over images as its benchmarks do."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "image",
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = DiceMeasure(pool=pool, both_empty=both_empty)
        super().__init__(measure, num_classes, ignore_index, average, **options)


class VolumeDifferenceMeasure(ClassFraction):
    key, name = "volume_difference", "Volume difference"
    meaning = "How far a class's predicted size is from its true size, as a share of the latter."
    higher_is_better, bounds, pool = False, (0, math.inf), "image"

    def ratio(self, batch: Batch) -> Rows:
        _, predicted, actual = batch.class_sizes()
        return {"numerator": predicted - actual, "denominator": actual}

    def score(self, rows: Rows) -> Tensor:
        return rows["numerator"].abs() / rows["denominator"].where(rows["denominator"] > 0, math.nan)


@documented(VolumeDifferenceMeasure)
def volume_difference(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`|predicted - target| / target` of each image and class: (N, [C]). NaN for a class that is not in the target.

    Examples:
        >>> volume_difference(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([1.])
    """
    return score_images(VolumeDifferenceMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(VolumeDifferenceMeasure)
class VolumeDifference(SegmentationMetric):
    """This is `functional.volume_difference`, by default averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "image",
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(VolumeDifferenceMeasure(pool=pool), num_classes, ignore_index, average, **options)


class PixelAccuracyMeasure(PixelFraction):
    key, name = "pixel_accuracy", "Pixel accuracy"
    meaning = "The share of all pixels that have the right label."
    higher_is_better = True

    def count(self, batch: Batch) -> Rows:
        right, _, valid = batch.label_counts().sum(dim=2).unbind(dim=1)
        return {"numerator": right, "denominator": valid}


@documented(PixelAccuracyMeasure)
def pixel_accuracy(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The share of each image's valid pixels that have the right label: (N,).

    With `multilabel`, a pixel counts once in each scored channel.

    Examples:
        >>> pixel_accuracy(torch.tensor([[0, 1, 1, 1]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.7500])
    """
    return score_images(PixelAccuracyMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(PixelAccuracyMeasure)
class PixelAccuracy(SegmentationMetric):
    """This is `functional.pixel_accuracy`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(PixelAccuracyMeasure(pool=pool), num_classes, ignore_index, **options)


@documented(IoUMeasure)
def empty_counts(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> dict[str, Tensor]:
    """Where a class is `"missed"` (in the target only) or `"invented"` (in the prediction only).

    These are the cases to which IoU, Dice and the surface and boundary measures give their worst score. Each
    value is int64 (N, [C]), and counts an image's references.

    Examples:
        >>> empty_counts(torch.tensor([[0, 2]]), torch.tensor([[0, 1]]), num_classes=3)
        {'missed': tensor([[0, 1, 0]]), 'invented': tensor([[0, 0, 1]])}
    """
    inputs = {"num_classes": num_classes, "ignore_index": ignore_index, **options}
    groups, reader = reference_scores(
        IoUMeasure(), preds, target, inputs, lambda rows: torch.stack([rows[name] for name in IoUMeasure.notes], dim=1)
    )
    counts = as_result([counts.nansum(dim=1) for counts in groups], reader, has_classes=True).long()
    return dict(zip(IoUMeasure.notes, counts.unbind(dim=-1), strict=True))
