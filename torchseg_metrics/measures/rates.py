"""Each class's rates of right and wrong pixels."""

from typing import Unpack

from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._inputs.checks import number
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Pool, Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._fractions import ClassFraction


class PrecisionMeasure(ClassFraction):
    key, name = "precision", "Precision"
    meaning = "The share of a class's predicted pixels that are right."
    higher_is_better = True

    def ratio(self, batch: Batch) -> Rows:
        shared, predicted, _ = batch.class_sizes()
        return {"numerator": shared, "denominator": predicted}


@documented(PrecisionMeasure)
def precision(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`TP / (TP + FP)` of each image and class: (N, [C]). NaN for a class that is not predicted.

    Examples:
        >>> precision(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(PrecisionMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(PrecisionMeasure)
class Precision(SegmentationMetric):
    """This is `functional.precision`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(PrecisionMeasure(pool=pool), num_classes, ignore_index, average, **options)


class RecallMeasure(ClassFraction):
    key, name = "recall", "Recall"
    meaning = "The share of a class's true pixels that the prediction has."
    higher_is_better = True

    def ratio(self, batch: Batch) -> Rows:
        shared, _, actual = batch.class_sizes()
        return {"numerator": shared, "denominator": actual}


@documented(RecallMeasure)
def recall(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`TP / (TP + FN)`, or sensitivity, of each image and class: (N, [C]). NaN for a class that is not in the target.

    Examples:
        >>> recall(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([1.])
    """
    return score_images(RecallMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(RecallMeasure)
class Recall(SegmentationMetric):
    """This is `functional.recall`, by default pooled. Its mean over classes is the "mean accuracy" of scene parsing."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(RecallMeasure(pool=pool), num_classes, ignore_index, average, **options)


class SpecificityMeasure(ClassFraction):
    key, name = "specificity", "Specificity"
    meaning = "The share of the pixels outside a class that are predicted to be outside it."
    higher_is_better = True

    def ratio(self, batch: Batch) -> Rows:
        shared, predicted, actual = batch.class_sizes()
        others = batch.valid_pixels() - actual
        return {"numerator": others - predicted + shared, "denominator": others}


@documented(SpecificityMeasure)
def specificity(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`TN / (TN + FP)` of each image and class: (N, [C]). NaN for a class that fills the target.

    Examples:
        >>> specificity(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(SpecificityMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(SpecificityMeasure)
class Specificity(SegmentationMetric):
    """This is `functional.specificity`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(SpecificityMeasure(pool=pool), num_classes, ignore_index, average, **options)


class FBetaMeasure(ClassFraction):
    key, name = "f_beta", "F-beta"
    meaning = "The weighted harmonic mean of a class's precision and recall."
    higher_is_better = True
    beta: float = option(1.0, "How many times as much recall counts as precision. 1 gives F1, which is Dice.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(beta=number("beta", self.beta, "from 1e-6 to 1e6", lambda x: 1e-6 <= x <= 1e6))

    def ratio(self, batch: Batch) -> Rows:
        shared, predicted, actual = batch.class_sizes()
        return {"numerator": (1 + self.beta**2) * shared, "denominator": self.beta**2 * actual + predicted}


@documented(FBetaMeasure)
def f_beta(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    beta: float = 1.0,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`(1 + b²) TP / ((1 + b²) TP + b² FN + FP)` of each image and class: (N, [C]). NaN for a class in neither mask.

    Examples:
        >>> f_beta(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]), beta=2)
        tensor([0.8333])
    """
    return score_images(FBetaMeasure(beta=beta), preds, target, num_classes, ignore_index, **options)


@metric_class(FBetaMeasure)
class FBeta(SegmentationMetric):
    """This is `functional.f_beta`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        beta: float = 1.0,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(FBetaMeasure(pool=pool, beta=beta), num_classes, ignore_index, average, **options)


class MissRateMeasure(ClassFraction):
    key, name = "miss_rate", "Miss rate"
    meaning = "The share of a class's true pixels that the prediction lacks."
    higher_is_better = False

    def ratio(self, batch: Batch) -> Rows:
        shared, _, actual = batch.class_sizes()
        return {"numerator": actual - shared, "denominator": actual}


@documented(MissRateMeasure)
def miss_rate(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`FN / (TP + FN)` of each image and class: (N, [C]). NaN for a class that is not in the target.

    Examples:
        >>> miss_rate(torch.tensor([[0, 1, 1, 1]]), torch.tensor([[1, 1, 1, 1]]))
        tensor([0.2500])
    """
    return score_images(MissRateMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(MissRateMeasure)
class MissRate(SegmentationMetric):
    """This is `functional.miss_rate`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(MissRateMeasure(pool=pool), num_classes, ignore_index, average, **options)


class FalseAlarmRateMeasure(ClassFraction):
    key, name = "false_alarm_rate", "False alarm rate"
    meaning = "The share of the pixels outside a class that are predicted to be in it."
    higher_is_better = False

    def ratio(self, batch: Batch) -> Rows:
        shared, predicted, actual = batch.class_sizes()
        return {"numerator": predicted - shared, "denominator": batch.valid_pixels() - actual}


@documented(FalseAlarmRateMeasure)
def false_alarm_rate(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`FP / (FP + TN)` of each image and class: (N, [C]). NaN for a class that fills the target.

    Examples:
        >>> false_alarm_rate(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(FalseAlarmRateMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(FalseAlarmRateMeasure)
class FalseAlarmRate(SegmentationMetric):
    """This is `functional.false_alarm_rate`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(FalseAlarmRateMeasure(pool=pool), num_classes, ignore_index, average, **options)
