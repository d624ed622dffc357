"""Measures that count pixels: IoU, Dice, miss rate, false alarm rate and pixel accuracy."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics.functional._classes import (
    Similarity,
    class_sizes,
    missed_and_invented,
    valid_pixels,
)
from torchseg_metrics.functional._measure import Measure, read_at_once, score_images, sum_over_references

Pool = Literal["dataset", "image"]


@dataclass(frozen=True, kw_only=True)
class Fraction(Measure):
    """A measure whose numerator and denominator can be summed over images before they are divided."""

    pool: Pool = "dataset"

    @abstractmethod
    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The numerator and the denominator, each (N, A, K)."""

    def __post_init__(self) -> None:
        one_of("pool", self.pool, ("dataset", "image"))

    def scores(self, pairs: Pairs) -> Tensor:
        return torch.div(*self.fraction(pairs))

    def ratios(self, pairs: Pairs, scores: Tensor | None) -> list[Tensor]:
        if self.pool == "image":
            return super().ratios(pairs, scores)
        return [sum_over_references(torch.stack(self.fraction(pairs), dim=2))]


@dataclass(frozen=True, kw_only=True)
class _Overlap(Fraction, Similarity):
    def __post_init__(self) -> None:
        Fraction.__post_init__(self)
        Similarity.__post_init__(self)

    def _unless_empty(self, pairs: Pairs, shared: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
        if math.isnan(self.both_empty):
            return shared, whole
        # A class in neither mask weighs next to nothing, so in a pool it counts only if nothing else does.
        weight = (valid_pixels(pairs) > 0).to(whole.dtype) * math.sqrt(torch.finfo(whole.dtype).tiny) * (whole == 0)
        return shared + weight * self.both_empty, whole + weight


class IoUMeasure(_Overlap):
    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        shared, predicted, actual = class_sizes(pairs).unbind(dim=2)
        return self._unless_empty(pairs, shared, predicted + actual - shared)


class DiceMeasure(_Overlap):
    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        shared, predicted, actual = class_sizes(pairs).unbind(dim=2)
        return self._unless_empty(pairs, shared + shared, predicted + actual)


class MissRateMeasure(Fraction):
    has_classes: ClassVar[bool] = True

    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        shared, _, actual = class_sizes(pairs).unbind(dim=2)
        return actual - shared, actual


class FalseAlarmRateMeasure(Fraction):
    has_classes: ClassVar[bool] = True

    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        shared, predicted, actual = class_sizes(pairs).unbind(dim=2)
        return predicted - shared, valid_pixels(pairs) - actual


class PixelAccuracyMeasure(Fraction):
    def fraction(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        counts = pairs.by_image(pairs.label_counts().sum(dim=2))
        if pairs.reading.multilabel:
            counts = pairs.only_scored(counts).sum(dim=-1, keepdim=True)
        return counts[:, :, 0], counts[:, :, 2]


def iou(preds: Images, target: Images, *, both_empty: float = math.nan, **options: Unpack[InputOptions]) -> Tensor:
    """Intersection over union, ``TP / (TP + FP + FN)``, of each image and class: (N, [C]).

    A class in neither mask scores ``both_empty``; 1.0 is DAVIS's convention.

    Examples:
        >>> iou(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]), num_classes=3)
        tensor([[0.5000, 0.5000,    nan]])
    """
    return score_images(IoUMeasure(both_empty=both_empty), preds, target, options)


def dice(preds: Images, target: Images, *, both_empty: float = math.nan, **options: Unpack[InputOptions]) -> Tensor:
    """The Dice coefficient, ``2 TP / (2 TP + FP + FN)``, of each image and class: (N, [C]).

    A class in neither mask scores ``both_empty``.

    Examples:
        >>> dice(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.6667])
    """
    return score_images(DiceMeasure(both_empty=both_empty), preds, target, options)


def miss_rate(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """``FN / (TP + FN)`` of each image and class: (N, [C]). NaN for a class that is not in the target.

    Examples:
        >>> miss_rate(torch.tensor([[0, 1, 1, 1]]), torch.tensor([[1, 1, 1, 1]]))
        tensor([0.2500])
    """
    return score_images(MissRateMeasure(), preds, target, options)


def false_alarm_rate(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """``FP / (FP + TN)`` of each image and class: (N, [C]). NaN for a class that fills the target.

    Examples:
        >>> false_alarm_rate(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(FalseAlarmRateMeasure(), preds, target, options)


def pixel_accuracy(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """The share of each image's valid pixels that have the right label: (N,).

    With ``multilabel``, a pixel counts once in each scored channel.

    Examples:
        >>> pixel_accuracy(torch.tensor([[0, 1, 1, 1]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.7500])
    """
    return score_images(PixelAccuracyMeasure(), preds, target, options)


def empty_counts(preds: Images, target: Images, **options: Unpack[InputOptions]) -> dict[str, Tensor]:
    """Where a class is ``"missed"`` (in the target only) or ``"invented"`` (in the prediction only).

    These are the cases to which IoU, Dice and the surface and boundary measures give their worst score. Each
    value is int64 (N, [C]), and counts an image's references.

    Examples:
        >>> empty_counts(torch.tensor([[0, 2]]), torch.tensor([[0, 1]]), num_classes=3)
        {'missed': tensor([[0, 1, 0]]), 'invented': tensor([[0, 0, 1]])}
    """
    groups, images = read_at_once(IoUMeasure(), preds, target, options)
    counts = torch.cat([missed_and_invented(pairs) for pairs in groups])[:images].long()
    counts = counts if groups[0].reading.has_class_axis else counts[..., 0]
    return dict(zip(IoUMeasure.notes, counts.unbind(dim=1), strict=True))
