"""Measures that compare two partitions through their table of joint counts, whatever the regions are called."""

import math
from typing import ClassVar, Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions, option, reading
from torchseg_metrics._inputs.checks import one_of, whole_number
from torchseg_metrics._kernels import partition_rule as rule
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Fraction, Measure, Pool, Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images, side_by_side
from torchseg_metrics.core.signatures import documented

VOI_PARTS = ("split", "merge")
VoiPart = Literal["split", "merge"]
Background = int | Literal["auto"] | None
_OBJECT_SUMS = rule.OBJECT_AGREEMENT, rule.OBJECT_PIXELS


def _background(config: Config, label: Background) -> int | None:
    """The label that is no object, if the maps can hold it."""
    if label == "auto":
        label = None if config.num_classes is not None and config.include_background else 0
    is_label = label is not None and (config.label_count is None or label in range(config.label_count))
    return label if is_label and label not in config.ignored_labels else None


@reading
def _sums(batch: Batch, background: int | None) -> Tensor:
    config = batch.config
    return kernels.partition_sums(batch.preds, batch.target, config.label_count, config.void, background)


def _sum(batch: Batch, column: int) -> Tensor:
    """(P,): one of the sums."""
    return _sums(batch, _background(batch.config, "auto"))[:, column]


def _both_sums(batch: Batch, column: int, background: Background = "auto") -> Tensor:
    """(P, 2): a sum over the prediction's regions, and over the target's."""
    return _sums(batch, _background(batch.config, background))[:, column : column + 2]


class _Partition(Measure):
    higher_is_better, reads, uses_spacing = False, "ids", False
    bounds: ClassVar[tuple[float, float]] = 0, 1


class RandMeasure(_Partition):
    key, name = "probabilistic_rand_index", "Probabilistic Rand index"
    meaning = "The share of pixel pairs that both maps put in one region, or both in two."
    higher_is_better = True

    def count(self, batch: Batch) -> Rows:
        total = _sum(batch, rule.PIXELS)
        return {"score": 1 - _sum(batch, rule.DISAGREEMENTS) / (total * (total - 1)).clamp(min=1)}


@documented(RandMeasure)
def probabilistic_rand_index(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """PRI: the share of pixel pairs that both maps put together, or both apart. (N,), best at 1.

    Examples:
        >>> probabilistic_rand_index(torch.tensor([[5, 5, 5, 9]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.5000])
    """
    return score_images(RandMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(RandMeasure)
class ProbabilisticRandIndex(SegmentationMetric):
    """This is the mean `functional.probabilistic_rand_index`."""

    def __init__(
        self, *, num_classes: int | None = None, ignore_index: IgnoreIndex = None, **options: Unpack[OtherOptions]
    ) -> None:
        super().__init__(RandMeasure(), num_classes, ignore_index, **options)


class InformationMeasure(_Partition):
    key, name = "variation_of_information", "Variation of information"
    meaning = "What either map does not tell of the other, because regions are split or merged."
    bounds, unit = (0, math.inf), "bits"
    part: VoiPart | None = option(
        None, '"split" gives H(prediction | target) alone, and "merge" H(target | prediction).'
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("part", self.part, (None, *VOI_PARTS))

    def count(self, batch: Batch) -> Rows:
        merge, split = (_both_sums(batch, rule.ENTROPY) / (_sum(batch, rule.PIXELS)[:, None] * math.log(2))).unbind(1)
        return {"split": split, "merge": merge}

    def score(self, rows: Rows) -> Tensor:
        return rows["split"] + rows["merge"] if self.part is None else rows[self.part]


@documented(InformationMeasure)
def variation_of_information(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """VOI (Meila 2005): `H(prediction | target) + H(target | prediction)`, in bits. (N,), best at 0.

    Examples:
        >>> variation_of_information(torch.tensor([[0, 1, 2, 3]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([1.])
    """
    return score_images(InformationMeasure(), preds, target, num_classes, ignore_index, **options)


@documented(InformationMeasure)
def variation_of_information_parts(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """VOI's two terms, (N, 2): `H(prediction | target)` from splits, `H(target | prediction)` from merges.

    Examples:
        >>> variation_of_information_parts(torch.tensor([[0, 1, 2, 3]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([[1., 0.]])
    """
    return score_images(InformationMeasure(), preds, target, num_classes, ignore_index, side_by_side, **options)


@metric_class(InformationMeasure)
class VariationOfInformation(SegmentationMetric):
    """This is the mean `functional.variation_of_information`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        part: VoiPart | None = None,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(InformationMeasure(part=part), num_classes, ignore_index, **options)


class GlobalConsistencyMeasure(_Partition):
    key, name = "global_consistency_error", "Global consistency error"
    meaning = "How far either map is from being a subdivision of the other."

    def count(self, batch: Batch) -> Rows:
        return {"score": _both_sums(batch, rule.REFINEMENT).amin(dim=1) / _sum(batch, rule.PIXELS)}


@documented(GlobalConsistencyMeasure)
def global_consistency_error(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """GCE (Martin et al. 2001): how far either map is from refining the other. (N,), best at 0.

    Any refinement scores 0, a blank prediction included.

    Examples:
        >>> global_consistency_error(torch.tensor([[0, 0, 0, 1]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.2500])
    """
    return score_images(GlobalConsistencyMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(GlobalConsistencyMeasure)
class GlobalConsistencyError(SegmentationMetric):
    """This is the mean `functional.global_consistency_error`."""

    def __init__(
        self, *, num_classes: int | None = None, ignore_index: IgnoreIndex = None, **options: Unpack[OtherOptions]
    ) -> None:
        super().__init__(GlobalConsistencyMeasure(), num_classes, ignore_index, **options)


class LocalConsistencyMeasure(_Partition):
    key, name = "local_consistency_error", "Local consistency error"
    meaning = "How far, pixel by pixel, one of its two regions is from lying inside the other."

    def count(self, batch: Batch) -> Rows:
        return {"score": _sum(batch, rule.LOCAL_REFINEMENT) / _sum(batch, rule.PIXELS)}


@documented(LocalConsistencyMeasure)
def local_consistency_error(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """LCE (Martin et al. 2001): GCE, but each pixel may choose which map refines which. (N,), best at 0.

    Examples:
        >>> local_consistency_error(torch.tensor([[0, 0, 0, 1]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.1250])
    """
    return score_images(LocalConsistencyMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(LocalConsistencyMeasure)
class LocalConsistencyError(SegmentationMetric):
    """This is the mean `functional.local_consistency_error`."""

    def __init__(
        self, *, num_classes: int | None = None, ignore_index: IgnoreIndex = None, **options: Unpack[OtherOptions]
    ) -> None:
        super().__init__(LocalConsistencyMeasure(), num_classes, ignore_index, **options)


class ObjectConsistencyMeasure(_Partition):
    key, name = "object_consistency_error", "Object consistency error"
    meaning = "One less the IoU of the objects that meet, weighted by their sizes."
    background: Background = option(
        "auto",
        'The label that is no object, or None. "auto" is 0, unless num_classes is given with include_background=True.',
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.background not in ("auto", None):
            self._keep(background=whole_number("background", self.background))

    def count(self, batch: Batch) -> Rows:
        # A side without objects has 0 / 0, and the other then agrees with nothing.
        agreement, pixels = (_both_sums(batch, column, self.background) for column in _OBJECT_SUMS)
        return {"score": 1 - torch.fmax(*(agreement / pixels).unbind(dim=1))}


@documented(ObjectConsistencyMeasure)
def object_consistency_error(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    background: Background = "auto",
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """OCE (Polak et al. 2009): one less the size-weighted IoU of the objects that meet. (N,), best at 0.

    No objects on one side: 1; on both: NaN.

    Examples:
        >>> object_consistency_error(torch.tensor([[0, 0, 0, 7]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.5000])
    """
    return score_images(
        ObjectConsistencyMeasure(background=background), preds, target, num_classes, ignore_index, **options
    )


@metric_class(ObjectConsistencyMeasure)
class ObjectConsistencyError(SegmentationMetric):
    """This is the mean `functional.object_consistency_error`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        background: Background = "auto",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(ObjectConsistencyMeasure(background=background), num_classes, ignore_index, **options)


class CoveringMeasure(Fraction, _Partition):
    key, name = "segmentation_covering", "Segmentation covering"
    meaning = "Each true region's best IoU with a predicted one, weighted by its size."
    higher_is_better = True

    def count(self, batch: Batch) -> Rows:
        return {"numerator": _sum(batch, rule.COVERED), "denominator": _sum(batch, rule.PIXELS)}


@documented(CoveringMeasure)
def segmentation_covering(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each target region's best IoU with a predicted region, weighted by its size. (N,), best at 1.

    Examples:
        >>> segmentation_covering(torch.tensor([[0, 1, 2, 2]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.7500])
    """
    return score_images(CoveringMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(CoveringMeasure)
class SegmentationCovering(SegmentationMetric):
    """This is `functional.segmentation_covering`, pooled over all images and references as in the BSDS benchmark."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(CoveringMeasure(pool=pool), num_classes, ignore_index, **options)
