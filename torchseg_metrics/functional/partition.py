"""Measures that compare two partitions through their table of joint counts, whatever the regions are called."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Unpack

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import one_of, whole_number
from torchseg_metrics._inputs.pairs import shared
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.counts import run_numbers
from torchseg_metrics.functional._measure import Measure, score_images
from torchseg_metrics.functional.overlap import Fraction

VOI_PARTS = ("split", "merge")
VoiPart = Literal["split", "merge"]
Background = int | Literal["auto"] | None


class _Table(NamedTuple):
    """The cells of each pair's table. Axis 1 is the prediction, then the target."""

    labels: Tensor
    regions: Tensor
    """(P, 2, M): the labels, renumbered below ``region_count``."""
    region_count: int
    pixels: Tensor
    """(P, 1, M), n in the formulas."""

    def over_regions(self, values: Tensor, reduction: str = "sum") -> Tensor:
        """For each cell, the sum or maximum of non-negative values over its two regions' cells."""
        totals = values.new_zeros(*self.regions.shape[:2], self.region_count)
        return totals.scatter_reduce(2, self.regions, values.expand_as(self.regions), reduction).gather(2, self.regions)


@shared
def _table(pairs: Pairs) -> _Table:
    classes = pairs.reading.label_count
    labels, pixels = kernels.joint_counts(pairs.preds, pairs.target, classes, pairs.reading.void).split(2, dim=1)
    if classes is not None:
        return _Table(labels, labels, classes + 2, pixels)
    ordered, order = labels.flatten(0, 1).sort(dim=1)
    regions = torch.empty_like(order).scatter(1, order, run_numbers(ordered))
    return _Table(labels, regions.view(labels.shape), labels.shape[2], pixels)


@shared
def _region_sizes(pairs: Pairs) -> Tensor:
    """int64 (P, 2, M), a and b in the formulas; at least 1, so that an unused cell divides safely."""
    table = _table(pairs)
    return table.over_regions(table.pixels).clamp(min=1)


@shared
def _counts(pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    """n, then a and b, then (P, 1) N, as floats."""
    pixels = widen(_table(pairs).pixels)
    return pixels, widen(_region_sizes(pairs)), pixels.sum(dim=2)


@shared
def _region_ious(pairs: Pairs) -> Tensor:
    pixels, sizes, _ = _counts(pairs)
    return pixels / (sizes.sum(dim=1, keepdim=True) - pixels)


@shared
def _refinement_errors(pairs: Pairs) -> Tensor:
    pixels, sizes, total = _counts(pairs)
    return pixels * (1 - pixels / sizes) / total[..., None]


@dataclass(frozen=True, kw_only=True)
class Partition(Measure):
    """A measure for which labels only tell regions apart."""

    is_partition: ClassVar[bool] = True


class RandMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        pixels = _table(pairs).pixels
        # Integers: the sum stays below N^2, which fits, and floats would lose the difference.
        disagreements = (pixels * (_region_sizes(pairs) - pixels)).sum(dim=(1, 2))
        total = _counts(pairs)[2][:, 0]
        return pairs.by_image(1 - disagreements / (total * (total - 1).clamp(min=1)))


@dataclass(frozen=True, kw_only=True)
class InformationMeasure(Partition):
    part: VoiPart | None = None

    def __post_init__(self) -> None:
        one_of("part", self.part, (None, *VOI_PARTS))

    def entropies(self, pairs: Pairs) -> Tensor:
        """(N, A, 2, 1): H(prediction | target), then H(target | prediction)."""
        pixels, sizes, total = _counts(pairs)
        # Not log2: MKL would wake its threads for these few numbers, and their spinning slows the next kernels.
        nats = torch.xlogy(pixels, sizes / pixels.clamp(min=1)).sum(dim=2)
        return pairs.by_image((nats / (total * math.log(2))).flip(1))

    def scores(self, pairs: Pairs) -> Tensor:
        both = self.entropies(pairs)
        return both.sum(dim=2) if self.part is None else both[:, :, VOI_PARTS.index(self.part)]


class GlobalConsistencyMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        return pairs.by_image(_refinement_errors(pairs).sum(dim=2).amin(dim=1))


class LocalConsistencyMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        return pairs.by_image(_refinement_errors(pairs).amin(dim=1).sum(dim=1))


class CoveringMeasure(Fraction, Partition):
    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        pixels, _, total = _counts(pairs)
        best = _table(pairs).over_regions(_region_ious(pairs), "amax")[:, 1:]
        return pairs.by_image((pixels * best).sum(dim=(1, 2))), pairs.by_image(total[:, 0])


@dataclass(frozen=True, kw_only=True)
class ObjectConsistencyMeasure(Partition):
    background: Background = "auto"

    def __post_init__(self) -> None:
        if self.background not in ("auto", None):
            self._keep(background=whole_number("background", self.background))

    def _objects(self, pairs: Pairs) -> Tensor:
        """bool (P, 2, M): where a cell that is in use lies in an object."""
        reading, table, label = pairs.reading, _table(pairs), self.background
        if label == "auto":
            label = None if reading.num_classes is not None and reading.include_background else 0
        is_label = label is not None and (reading.any_ids or label in range(pairs.classes))
        used = (table.pixels > 0).expand_as(table.labels)
        return used & (table.labels != label) if is_label and label != reading.ignore_index else used

    def scores(self, pairs: Pairs) -> Tensor:
        (pixels, sizes, _), objects = _counts(pairs), self._objects(pairs)
        met_sizes = sizes.flip(1) * objects.all(dim=1, keepdim=True)
        weights = met_sizes / _table(pairs).over_regions(met_sizes).clamp(min=1)
        object_pixels = (pixels * objects).sum(dim=2)
        agreement = (sizes * _region_ious(pairs) * weights).sum(dim=2) / object_pixels.clamp(min=1)
        return pairs.by_image((1 - agreement.amax(dim=1)).where(object_pixels.any(dim=1), math.nan))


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
