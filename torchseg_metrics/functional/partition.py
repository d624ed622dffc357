"""Measures that compare two partitions through their table of joint counts, whatever the regions are called."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Images, InputOptions, Pairs, Reading
from torchseg_metrics._inputs.checks import one_of, whole_number
from torchseg_metrics._inputs.pairs import shared
from torchseg_metrics._kernels import partition_rule as rule
from torchseg_metrics.functional._measure import Measure, score_images
from torchseg_metrics.functional.overlap import Fraction

VOI_PARTS = ("split", "merge")
VoiPart = Literal["split", "merge"]
Background = int | Literal["auto"] | None
_OBJECT_SUMS = rule.OBJECT_AGREEMENT, rule.OBJECT_PIXELS


def _background(reading: Reading, label: Background) -> int | None:
    """The label that is no object, if the maps can hold it."""
    if label == "auto":
        label = None if reading.num_classes is not None and reading.include_background else 0
    is_label = label is not None and (reading.label_count is None or label in range(reading.label_count))
    return label if is_label and label != reading.ignore_index else None


@shared
def _sums_with(pairs: Pairs, background: int | None) -> Tensor:
    reading = pairs.reading
    return pairs.by_image(
        kernels.partition_sums(pairs.preds, pairs.target, reading.label_count, reading.void, background)
    )


def _sum(pairs: Pairs, column: int) -> Tensor:
    """(N, A, 1): one of the sums."""
    return _sums_with(pairs, _background(pairs.reading, "auto"))[:, :, column]


def _both_sums(pairs: Pairs, column: int, background: Background = "auto") -> Tensor:
    """(N, A, 2, 1): a sum over the prediction's regions, and over the target's."""
    return _sums_with(pairs, _background(pairs.reading, background))[:, :, column : column + 2]


@dataclass(frozen=True, kw_only=True)
class Partition(Measure):
    """A measure for which labels only tell regions apart."""

    is_partition: ClassVar[bool] = True


class RandMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        total = _sum(pairs, rule.PIXELS)
        return 1 - _sum(pairs, rule.DISAGREEMENTS) / (total * (total - 1).clamp(min=1))


@dataclass(frozen=True, kw_only=True)
class InformationMeasure(Partition):
    part: VoiPart | None = None

    def __post_init__(self) -> None:
        one_of("part", self.part, (None, *VOI_PARTS))

    def entropies(self, pairs: Pairs) -> Tensor:
        """(N, A, 2, 1): H(prediction | target), then H(target | prediction)."""
        return _both_sums(pairs, rule.ENTROPY).flip(2) / (_sum(pairs, rule.PIXELS)[:, :, None] * math.log(2))

    def scores(self, pairs: Pairs) -> Tensor:
        both = self.entropies(pairs)
        return both.sum(dim=2) if self.part is None else both[:, :, VOI_PARTS.index(self.part)]


class GlobalConsistencyMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        return _both_sums(pairs, rule.REFINEMENT).amin(dim=2) / _sum(pairs, rule.PIXELS)


class LocalConsistencyMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        return _sum(pairs, rule.LOCAL_REFINEMENT) / _sum(pairs, rule.PIXELS)


class CoveringMeasure(Fraction, Partition):
    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        return _sum(pairs, rule.COVERED), _sum(pairs, rule.PIXELS)


@dataclass(frozen=True, kw_only=True)
class ObjectConsistencyMeasure(Partition):
    background: Background = "auto"

    def __post_init__(self) -> None:
        if self.background not in ("auto", None):
            self._keep(background=whole_number("background", self.background))

    def scores(self, pairs: Pairs) -> Tensor:
        # Both sides agree on nothing if one has no objects, and on 0 / 0 if neither has.
        agreement, pixels = (_both_sums(pairs, column, self.background) for column in _OBJECT_SUMS)
        return 1 - torch.fmax(*(agreement / pixels).unbind(dim=2))


def probabilistic_rand_index(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """PRI: the share of pixel pairs that both maps put together, or both apart. (N,), best at 1.

    Examples:
        >>> probabilistic_rand_index(torch.tensor([[5, 5, 5, 9]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.5000])
    """
    return score_images(RandMeasure(), preds, target, options)


def variation_of_information(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """VOI (Meila 2005): ``H(prediction | target) + H(target | prediction)``, in bits. (N,), best at 0.

    Examples:
        >>> variation_of_information(torch.tensor([[0, 1, 2, 3]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([1.])
    """
    return score_images(InformationMeasure(), preds, target, options)


def variation_of_information_parts(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """VOI's two terms, (N, 2): ``H(prediction | target)`` from splits, ``H(target | prediction)`` from merges.

    Examples:
        >>> variation_of_information_parts(torch.tensor([[0, 1, 2, 3]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([[1., 0.]])
    """
    measure = InformationMeasure()
    return score_images(measure, preds, target, options, measure.entropies)


def global_consistency_error(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """GCE (Martin et al. 2001): how far either map is from refining the other. (N,), best at 0.

    Any refinement scores 0, a blank prediction included.

    Examples:
        >>> global_consistency_error(torch.tensor([[0, 0, 0, 1]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.2500])
    """
    return score_images(GlobalConsistencyMeasure(), preds, target, options)


def local_consistency_error(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """LCE (Martin et al. 2001): GCE, but each pixel may choose which map refines which. (N,), best at 0.

    Examples:
        >>> local_consistency_error(torch.tensor([[0, 0, 0, 1]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.1250])
    """
    return score_images(LocalConsistencyMeasure(), preds, target, options)


def object_consistency_error(
    preds: Images, target: Images, *, background: Background = "auto", **options: Unpack[InputOptions]
) -> Tensor:
    """OCE (Polak et al. 2009): one less the size-weighted IoU of the objects that meet. (N,), best at 0.

    ``background`` is the label that is no object, or ``None``. By default it is 0, unless ``num_classes`` is
    given with ``include_background=True``. No objects on one side: 1; on both: NaN.

    Examples:
        >>> object_consistency_error(torch.tensor([[0, 0, 0, 7]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.5000])
    """
    return score_images(ObjectConsistencyMeasure(background=background), preds, target, options)


def segmentation_covering(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """Each target region's best IoU with a predicted region, weighted by its size. (N,), best at 1.

    Examples:
        >>> segmentation_covering(torch.tensor([[0, 1, 2, 2]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.7500])
    """
    return score_images(CoveringMeasure(), preds, target, options)
