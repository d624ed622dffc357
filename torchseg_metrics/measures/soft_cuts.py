"""The F-measure and the E-measure of soft maps, at every cut and at the adaptive one."""

from abc import abstractmethod
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option, shared
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics._kernels.plain.soft import LEVELS
from torchseg_metrics.core.catalogue import metric_class, register_variant
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import as_result, reference_scores
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._soft import (
    OfSoftMaps,
    at_or_above,
    best_level,
    histograms,
    taken_by_adaptive_cut,
    threshold_of,
)

Cut = Literal["max", "mean", "adaptive"]

_BETA_SQUARED = 0.3


class _AtCuts(OfSoftMaps):
    only_2d = True
    cut: Cut = option(
        "max",
        'The "max" or the "mean" of the images\' mean curve over 256 cuts; or each image\'s "adaptive" cut, '
        "at twice its mean probability.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("cut", self.cut, ("max", "mean", "adaptive"))

    @abstractmethod
    def at_cuts(self, false: Tensor, true: Tensor, background: Tensor, objects: Tensor) -> Tensor:
        """From each cut's (P, cuts) false and true positives, and the target's (P, 1) pixels."""

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        return (LEVELS,) * (self.cut == "max")

    def count(self, batch: Batch) -> Rows:
        scores = _scores(batch, type(self)(cut="adaptive" if self.cut == "adaptive" else "max", stretch=self.stretch))
        return {"score": scores if self.cut == "max" else scores.mean(dim=1)}

    def summary(self, scores: Tensor) -> Tensor:
        return scores.amax(dim=-1) if self.cut == "max" else scores

    @property
    def is_mean_of_ratios(self) -> bool:
        return self.cut != "max"

    def of_images(self, preds: Images, target: Images, inputs: dict[str, Any]) -> Tensor:
        """As a function."""
        groups, reader = reference_scores(self, preds, target, inputs, self.score)
        return as_result([self.image_scores(scores) for scores in groups], reader, has_classes=False)


@shared
def _scores(batch: Batch, formula: _AtCuts) -> Tensor:
    counts = histograms(batch, formula.stretch)
    taken = taken_by_adaptive_cut(batch, formula.stretch) if formula.cut == "adaptive" else at_or_above(counts)
    return formula.at_cuts(*taken.unbind(dim=1), *counts.sum(dim=2, keepdim=True).unbind(dim=1))


class _WithCurve(SegmentationMetric):
    def curve(self) -> Tensor:
        """The (256,) mean over images so far, of taking the probabilities from t / 255 on. It needs cut="max"."""
        if self.cut != "max":
            raise ValueError('Only a metric with cut="max" keeps its curve.')
        with self._all_ranks() as total:
            return self.measure.pooled_scores(self._member.rows(total)).float()

    def best_threshold(self) -> float:
        """The `threshold` at which that curve is highest."""
        return threshold_of(best_level(self.curve())).item()


class FFormula(_AtCuts):
    key, name = "f_measure", "F-measure"
    meaning = "The harmonic mean of precision and recall that favours precision, at the best cut."

    def at_cuts(self, false: Tensor, true: Tensor, background: Tensor, objects: Tensor) -> Tensor:
        return (1 + _BETA_SQUARED) * true / (_BETA_SQUARED * objects + true + false).clamp(min=1)


@documented(FFormula)
def f_measure(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    cut: Cut = "max",
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's `1.3 P R / (0.3 P + R)`, which is 0 without a true positive: (N,).

    Examples:
        >>> f_measure(torch.tensor([[0.1, 0.4, 0.3, 0.9]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.8125])
    """
    return FFormula(cut=cut, stretch=stretch).of_images(
        preds, target, {"num_classes": num_classes, "ignore_index": ignore_index, **options}
    )


@metric_class(FFormula)
class FMeasure(_WithCurve):
    """This is `functional.f_measure`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        cut: Cut = "max",
        stretch: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(FFormula(cut=cut, stretch=stretch), num_classes, ignore_index, **options)


register_variant(
    FMeasure, "max_f", "Maximum F-measure", "The F-measure at the one cut that is best for the data set.", cut="max"
)
register_variant(FMeasure, "mean_f", "Mean F-measure", "The F-measure, averaged over all cuts.", cut="mean")
register_variant(
    FMeasure, "adaptive_f", "Adaptive F-measure", "The F-measure with each map cut at twice its mean.", cut="adaptive"
)


class EFormula(_AtCuts):
    key, name = "e_measure", "E-measure"
    meaning = "How well the two masks align, once each has its mean taken off, at the best cut."

    def at_cuts(self, false: Tensor, true: Tensor, background: Tensor, objects: Tensor) -> Tensor:
        pixels = background + objects
        counts = torch.stack([background - false, objects - true, false, true]).unflatten(0, (2, 2))
        predicted, actual = (
            (torch.stack([-share, 1 - share])) for share in ((false + true) / pixels, objects / pixels)
        )
        alignment = 2 * predicted[:, None] * actual / (predicted[:, None].square() + actual.square())
        enhanced = (counts * (alignment + 1).square()).sum(dim=(0, 1)) / 4
        # A target with one label has nothing to align, so the right pixels count.
        return enhanced.where(background * objects > 0, counts[0, 0] + true) / pixels


@documented(EFormula)
def e_measure(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    cut: Cut = "max",
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's enhanced alignment (Fan et al. 2018): (N,).

    Convention:
        The sum is divided by the number of pixels. PySODMetrics divides by one less, so that a perfect map exceeds 1.

    Examples:
        >>> scores = torch.tensor([[0.1, 0.4, 0.3, 0.9], [0.2, 0.1, 0.8, 0.7]])
        >>> e_measure(scores, torch.tensor([[0, 0, 1, 1], [0, 0, 1, 0]]))
        tensor([0.8268])
    """
    return EFormula(cut=cut, stretch=stretch).of_images(
        preds, target, {"num_classes": num_classes, "ignore_index": ignore_index, **options}
    )


@metric_class(EFormula)
class EMeasure(_WithCurve):
    """This is `functional.e_measure`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        cut: Cut = "max",
        stretch: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(EFormula(cut=cut, stretch=stretch), num_classes, ignore_index, **options)


register_variant(
    EMeasure, "max_e", "Maximum E-measure", "The E-measure at the one cut that is best for the data set.", cut="max"
)
register_variant(EMeasure, "mean_e", "Mean E-measure", "The E-measure, averaged over all cuts.", cut="mean")
register_variant(
    EMeasure, "adaptive_e", "Adaptive E-measure", "The E-measure with each map cut at twice its mean.", cut="adaptive"
)
