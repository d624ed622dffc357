"""Measures of a soft map as it is: MAE, the S-measure and weighted F."""

import math
from typing import Unpack

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.soft import FAR
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._soft import (
    OfSoftMaps,
    moments,
    probabilities,
    quadrants,
)

_EPSILON = 2**-52
_BELL = [math.exp(-(offset**2) / (2 * 5**2)) for offset in range(-3, 4)]
_HALVING_DISTANCE, _FAR_ENOUGH = 5, 300
_CACHED_PIXELS = 2**17


class MeanAbsoluteErrorMeasure(OfSoftMaps):
    key, name = "mae", "Mean absolute error"
    meaning = "The mean difference between the probabilities and the target."
    higher_is_better = False

    def count(self, batch: Batch) -> Rows:
        pixels, total, _ = moments(batch, self.stretch).unbind(dim=2)
        return {"score": (total[:, 0] + (pixels[:, 1] - total[:, 1])) / pixels.sum(dim=1)}


@documented(MeanAbsoluteErrorMeasure)
def mae(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's mean of `|p - g|`: (N,).

    Examples:
        >>> mae(torch.tensor([[0.1, 0.4, 0.3, 0.9]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.3250])
    """
    return score_images(MeanAbsoluteErrorMeasure(stretch=stretch), preds, target, num_classes, ignore_index, **options)


@metric_class(MeanAbsoluteErrorMeasure)
class MeanAbsoluteError(SegmentationMetric):
    """This is `functional.mae`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        stretch: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(MeanAbsoluteErrorMeasure(stretch=stretch), num_classes, ignore_index, **options)


def _object_similarity(pixels: Tensor, total: Tensor, squares: Tensor) -> Tensor:
    """(P,) from (P, 2) moments: how sure and how even the background and the object are."""
    mean = total / pixels.clamp(min=1)
    spread = ((squares - total * mean) / (pixels - 1).clamp(min=1)).clamp(min=0).sqrt()
    sureness = torch.stack([1 - mean[:, 0], mean[:, 1]], dim=1)
    return (pixels * 2 * sureness / (sureness.square() + 1 + spread)).sum(dim=1) / pixels.sum(dim=1)


def _region_similarity(sums: Tensor, varies: Tensor) -> Tensor:
    """(P,): the quadrants' structural similarities, weighted by their pixels."""
    (pixels, total, squares), (objects, on_object, _) = sums.sum(dim=3).unbind(dim=-1), sums[..., 1, :].unbind(dim=-1)
    x, y, freedom = total / pixels, objects / pixels, pixels - 1
    variances = (squares - total * x + objects - objects * y) / freedom
    similarity = 4 * x * y * (on_object - total * y) / freedom / ((x.square() + y.square()) * variances + _EPSILON)
    similarity = similarity.where((objects > 0) & (objects < pixels), ~varies)
    return (similarity * pixels).sum(dim=(1, 2)) / pixels.sum(dim=(1, 2))


class SFormula(OfSoftMaps):
    key, name = "s_measure", "S-measure"
    meaning = "How alike the map and the target are in structure, by object and by region."
    only_2d = True

    def count(self, batch: Batch) -> Rows:
        pixels, total, squares = moments(batch, self.stretch).unbind(dim=2)
        both = _object_similarity(pixels, total, squares) + _region_similarity(*quadrants(batch, self.stretch))
        mean = total.sum(dim=1) / pixels.sum(dim=1)
        return {"score": (both / 2).clamp(min=0).where(pixels[:, 0] > 0, mean).where(pixels[:, 1] > 0, 1 - mean)}


@documented(SFormula)
def s_measure(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's structure measure (Fan et al. 2017), with alpha 0.5: (N,).

    Convention:
        An empty quadrant weighs nothing. PySODMetrics gives NaN where the centroid is in the last row or column.

    Examples:
        >>> scores = torch.tensor([[0.1, 0.4, 0.3, 0.9], [0.2, 0.1, 0.8, 0.7]])
        >>> s_measure(scores, torch.tensor([[0, 0, 1, 1], [0, 0, 1, 0]]))
        tensor([0.7041])
    """
    return score_images(SFormula(stretch=stretch), preds, target, num_classes, ignore_index, **options)


@metric_class(SFormula)
class SMeasure(SegmentationMetric):
    """This is `functional.s_measure`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        stretch: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(SFormula(stretch=stretch), num_classes, ignore_index, **options)


def _blurred(values: Tensor) -> Tensor:
    """By a 7x7 Gaussian. A convolution would round to TF32 on a card."""
    for axis, rim in ((1, (0, 0, 3, 3)), (2, (3, 3))):
        padded, length, values = pad(values, rim), values.shape[axis], torch.zeros_like(values)
        for offset, height in enumerate(_BELL):
            values.add_(padded.narrow(axis, offset, length), alpha=height / sum(_BELL))
    return values


def _weighted_errors(scores: Tensor, target: Tensor, has_void: bool) -> Tensor:
    """(n, 2): their sums over the background and over the object. Products are quicker than `where`."""
    squares, nearest = kernels.nearest_objects(target)
    scores, on_object = (values.masked_fill(target > 1, 0) if has_void else values for values in (scores, target))
    on_object, errors = on_object.to(scores.dtype), 1 - scores
    around = errors.flatten().index_select(0, nearest.flatten()).view_as(scores)
    missed = errors.minimum(_blurred(around.masked_fill_(target > 1, 0) if has_void else around)).mul_(on_object)
    nearness = squares.to(scores.dtype).clamp_(max=_FAR_ENOUGH**2).sqrt_().mul_(-math.log(2) / _HALVING_DISTANCE).exp_()
    false = (2 - on_object).sub_(nearness).mul_(scores)
    return torch.stack([widen(part.sum(dim=2)).sum(dim=1) for part in (false, missed)], dim=1)


class WeightedFMeasure(OfSoftMaps):
    key, name = "weighted_f", "Weighted F-measure"
    meaning = "An F1 of the probabilities, in which errors weigh by their neighbours and their distance."
    only_2d = True

    def count(self, batch: Batch) -> Rows:
        if math.hypot(*batch.target.shape[1:]) >= FAR:
            raise ValueError(f"weighted_f takes images with a diagonal below {FAR} pixels.")
        scores, objects = probabilities(batch, self.stretch), batch.class_sizes().actual[:, -1]
        step = max(1, _CACHED_PIXELS // scores.shape[1:].numel()) if scores.is_cpu else batch.pairs
        pieces = zip(scores.split(step), batch.target.split(step), strict=True)
        false, missed = torch.cat([_weighted_errors(*piece, batch.may_be_padded) for piece in pieces]).unbind(dim=1)
        return {"score": (2 * (objects - missed) / (2 * objects - missed + false)).where(objects > 0, 0)}


@documented(WeightedFMeasure)
def weighted_f(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's weighted F1 (Margolin et al. 2014), which is 0 for an empty target: (N,).

    Examples:
        >>> scores = torch.tensor([[0.1, 0.4, 0.3, 0.9], [0.2, 0.1, 0.8, 0.7]])
        >>> weighted_f(scores, torch.tensor([[0, 0, 1, 1], [0, 0, 1, 0]]))
        tensor([0.7434])
    """
    return score_images(WeightedFMeasure(stretch=stretch), preds, target, num_classes, ignore_index, **options)


@metric_class(WeightedFMeasure)
class WeightedF(SegmentationMetric):
    """This is `functional.weighted_f`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        stretch: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(WeightedFMeasure(stretch=stretch), num_classes, ignore_index, **options)
