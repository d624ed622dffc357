"""Measures of how objects overlap, without a one-to-one match: AJI, the adapted Rand error and lesion F1."""

import math
from typing import Unpack

from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._classes import checked_both_empty
from torchseg_metrics.measures._matching import OfObjects
from torchseg_metrics.measures._objects import PREDICTED, TRUE, Objects, at, objects_of


def _left_over(objects: Objects, is_used: Tensor) -> Tensor:
    """The predicted objects that are in no used overlap, and not mostly on a crowd."""
    left = objects.sums(objects.overlaps.objects[PREDICTED], is_used) == 0
    return (
        left if objects.on_crowd is None else left & (objects.on_crowd <= objects.sizes[PREDICTED] - objects.on_crowd)
    )


class AggregatedJaccardIndexMeasure(OfObjects):
    key, name = "aggregated_jaccard_index", "Aggregated Jaccard index (AJI)"
    meaning = "The IoU of all true objects with their best predictions, where left-over objects count against it."
    higher_is_better, bounds, has_classes = True, (0, 1), True

    def count(self, batch: Batch) -> Rows:
        objects = objects_of(batch, self.connectivity)
        pixels, _, (_, true), bins = objects.overlaps
        best = objects.first_of(
            TRUE, (pixels > 0) & (objects.ious == at(objects.extremes(true, objects.ious, "amax"), true))
        )
        beyond = objects.by_class(bins, widen(objects.overlap_sizes(PREDICTED) - pixels) * best)
        left = objects.total(PREDICTED, objects.sizes[PREDICTED] * _left_over(objects, best))
        return {
            "score": objects.by_class(bins, pixels * best) / (objects.total(TRUE, objects.sizes[TRUE]) + beyond + left)
        }


@documented(AggregatedJaccardIndexMeasure)
def aggregated_jaccard_index(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    connectivity: int | None = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """AJI (Kumar et al. 2017) of each image and class: (N, [C]).

    Each true object takes the prediction with the best IoU, which may be taken again.

    Examples:
        >>> aggregated_jaccard_index(torch.tensor([[1, 1, 0, 1, 0, 0]]), torch.tensor([[1, 1, 0, 0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(
        AggregatedJaccardIndexMeasure(connectivity=connectivity), preds, target, num_classes, ignore_index, **options
    )


@metric_class(AggregatedJaccardIndexMeasure)
class AggregatedJaccardIndex(SegmentationMetric):
    """This is `functional.aggregated_jaccard_index`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        connectivity: int | None = None,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            AggregatedJaccardIndexMeasure(connectivity=connectivity), num_classes, ignore_index, average, **options
        )


class AdaptedRandErrorMeasure(OfObjects):
    key, name = "adapted_rand_error", "Adapted Rand error"
    meaning = "One less the F1 of the pairs of object pixels that both maps put in one object."
    higher_is_better, bounds = False, (0, 1)

    def count(self, batch: Batch) -> Rows:
        objects = objects_of(batch, self.connectivity)
        pixels, bins = objects.pixels * objects.in_true_object, objects.bins(objects.first, objects.codes[TRUE])
        found = pixels * objects.is_scored(objects.codes[PREDICTED])
        # What no predicted object holds is one more region.
        unfound = objects.sums(objects.regions[TRUE], pixels - found)

        def pairs(sizes: Tensor) -> Tensor:
            return widen(sizes) * (sizes - 1)

        shared = objects.by_class(bins, pairs(found)) + objects.total(TRUE, pairs(unfound))
        true = objects.total(TRUE, pairs(objects.sizes[TRUE])).sum(dim=1)
        predicted = objects.total(PREDICTED, pairs(objects.sums(objects.regions[PREDICTED], found))).sum(dim=1)
        predicted += pairs(objects.total(TRUE, unfound).sum(dim=1))
        return {"score": 1 - 2 * shared.sum(dim=1) / (predicted + true)}


@documented(AdaptedRandErrorMeasure)
def adapted_rand_error(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    connectivity: int | None = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The error of the SNEMI3D challenge for each image, as in scikit-image: (N,).

    The target's background is left out, and the prediction's is one more region.

    Examples:
        >>> adapted_rand_error(torch.tensor([[1, 1, 2, 2]]), torch.tensor([[5, 5, 5, 5]]), objects="ids")
        tensor([0.5000])
    """
    return score_images(
        AdaptedRandErrorMeasure(connectivity=connectivity), preds, target, num_classes, ignore_index, **options
    )


@metric_class(AdaptedRandErrorMeasure)
class AdaptedRandError(SegmentationMetric):
    """This is `functional.adapted_rand_error`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        connectivity: int | None = None,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(AdaptedRandErrorMeasure(connectivity=connectivity), num_classes, ignore_index, **options)


class LesionF1Measure(OfObjects):
    key, name = "lesion_f1", "Lesion F1"
    meaning = "The F1 of lesions that are touched at all by the other mask."
    higher_is_better, bounds, has_classes = True, (0, 1), True
    both_empty: float = option(
        math.nan, "The score where neither mask has a lesion. NaN leaves it out; ISLES takes 1.0."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(both_empty=checked_both_empty(self.both_empty))

    def count(self, batch: Batch) -> Rows:
        objects = objects_of(batch, self.connectivity)
        touches = objects.overlaps.pixels > 0
        found = objects.total(TRUE, objects.sums(objects.overlaps.objects[TRUE], touches) > 0)
        whole = found + objects.counts[TRUE] + objects.total(PREDICTED, _left_over(objects, touches))
        return {"score": (2 * found / whole).where(whole > 0, self.both_empty)}


@documented(LesionF1Measure)
def lesion_f1(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    connectivity: int | None = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """ISLES 2022's F1 of each image and class: (N, [C]). A true lesion is found if a predicted pixel touches it.

    Examples:
        >>> lesion_f1(torch.tensor([[1, 1, 0, 1, 0, 0]]), torch.tensor([[1, 1, 0, 0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(
        LesionF1Measure(connectivity=connectivity, both_empty=both_empty),
        preds,
        target,
        num_classes,
        ignore_index,
        **options,
    )


@metric_class(LesionF1Measure)
class LesionF1(SegmentationMetric):
    """This is `functional.lesion_f1`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        connectivity: int | None = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            LesionF1Measure(connectivity=connectivity, both_empty=both_empty),
            num_classes,
            ignore_index,
            average,
            **options,
        )
