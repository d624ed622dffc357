"""The confusion matrix, and the agreement beyond chance that follows from it.

"No class" is one more predicted label. A binary mask has both of its labels.
"""

import math
from typing import Any, Literal, Unpack

import torch
from torch import Tensor
from torchmetrics.utilities.plot import plot_confusion_matrix

from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics._inputs.tables import MAX_KINDS
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Measure, Pool, Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import reference_scores, score_images
from torchseg_metrics.core.signatures import documented

Normalize = Literal["true", "pred", "all", "none"] | None


class _OfAllLabels(Measure):
    uses_spacing, is_lean, needs_one_label = False, True, True


class _BeyondChance(_OfAllLabels):
    higher_is_better, bounds, rows = True, (-1, 1), ("counts",)
    pool: Pool = option("dataset", '"dataset" adds up all counts first; "image" averages the images\' scores.')

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        return (3, max(classes, 2) + 1) if name == "counts" else ()

    def count(self, batch: Batch) -> Rows:
        return {"counts": batch.label_counts()}

    def agreement(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The share of right pixels less that by chance, and each label's share of the prediction and of the target."""
        counts = rows["counts"]
        right, predicted, actual = (counts / counts[..., 2:, :].sum(dim=-1, keepdim=True)).unbind(dim=-2)
        return (right - predicted * actual).sum(dim=-1), predicted, actual


def _over_spread(agreement: Tensor, spread: Tensor) -> Tensor:
    return (agreement / spread.where(spread > 0, math.nan)).clamp(-1, 1)


class KappaMeasure(_BeyondChance):
    key, name = "kappa", "Cohen's kappa"
    meaning = "How much of the way from chance to full agreement the pixels' labels get."

    def score(self, rows: Rows) -> Tensor:
        agreement, predicted, actual = self.agreement(rows)
        return _over_spread(agreement, (predicted * (1 - actual)).sum(dim=-1))


@documented(KappaMeasure)
def kappa(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Cohen's kappa of each image: (N,). NaN where both masks are one and the same label throughout.

    Examples:
        >>> kappa(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.4000])
    """
    return score_images(KappaMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(KappaMeasure)
class Kappa(SegmentationMetric):
    """This is `functional.kappa`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(KappaMeasure(pool=pool), num_classes, ignore_index, **options)


class MatthewsCorrelationMeasure(_BeyondChance):
    key, name = "matthews_correlation", "Matthews correlation"
    meaning = "The correlation between the pixels' predicted and true labels."

    def score(self, rows: Rows) -> Tensor:
        agreement, *shares = self.agreement(rows)
        predicted, actual = ((share * (1 - share)).sum(dim=-1) for share in shares)
        return _over_spread(agreement, (predicted * actual).sqrt())


@documented(MatthewsCorrelationMeasure)
def matthews_correlation(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The Matthews correlation of each image: (N,).

    Convention:
        It is NaN where either mask has one label throughout. scikit-learn gives 0.

    Examples:
        >>> matthews_correlation(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(MatthewsCorrelationMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(MatthewsCorrelationMeasure)
class MatthewsCorrelation(SegmentationMetric):
    """This is `functional.matthews_correlation`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(MatthewsCorrelationMeasure(pool=pool), num_classes, ignore_index, **options)


class ConfusionMeasure(_OfAllLabels):
    key, name = "confusion_matrix", "Confusion matrix"
    meaning = "For each true class, a row with its pixels by predicted class."
    bounds, pool, rows = (0, math.inf), "dataset", ("counts",)
    normalize: Normalize = option(
        None,
        'None gives int64 counts. "true" divides each row by its total, "pred" each column, and "all" the whole. '
        'Pixels predicted as "no class" have no column, but count in those totals.',
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("normalize", self.normalize, (None, "none", "true", "pred", "all"))
        self._keep(normalize=None if self.normalize == "none" else self.normalize)

    def refusal(self, config: Config) -> str | None:
        if (config.num_classes or 0) >= MAX_KINDS:
            return f"has fewer than {MAX_KINDS} classes, as it grows with their square. Merge some with the maps."
        return super().refusal(config)

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        side = max(classes, 2)
        return {"counts": (side, side + 1), "score": (side, side)}.get(name, ())

    def count(self, batch: Batch) -> Rows:
        return {"counts": batch.joint_counts()}

    def score(self, rows: Rows) -> Tensor:
        counts = rows["counts"]
        if self.normalize is not None:
            counts = counts / counts.sum(
                dim={"true": (-1,), "pred": (-2,), "all": (-2, -1)}[self.normalize], keepdim=True
            )
        return counts[..., :-1]

    def pooled_scores(self, tally: Rows) -> Tensor:
        return self.score(tally)

    def result(self, values: Tensor) -> Tensor:
        # float32 would round counts. NaN stands for a batch with bad values.
        return values.nan_to_num(-1).long() if self.normalize is None else super().result(values)


@documented(ConfusionMeasure)
def confusion_matrix(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    normalize: Normalize = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's matrix, with a row for each class of the target: (N, C, C). References are added up.

    Examples:
        >>> confusion_matrix(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([[[1, 1],
                 [0, 1]]])
    """
    measure, inputs = ConfusionMeasure(normalize=normalize), {"num_classes": num_classes, "ignore_index": ignore_index}
    groups, reader = reference_scores(measure, preds, target, {**inputs, **options}, lambda rows: rows["counts"])
    counts = torch.cat([each.nansum(dim=1) for each in groups])[: reader.images]
    return measure.result(measure.score({"counts": counts})).to(reader.device)


@metric_class(ConfusionMeasure)
class ConfusionMatrix(SegmentationMetric):
    """This is the (C, C) `functional.confusion_matrix` of all images together. `plots.confusion_picture` draws it."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        normalize: Normalize = None,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(ConfusionMeasure(normalize=normalize), num_classes, ignore_index, **options)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot the current matrix, or the given one, as torchmetrics does. Returns the figure and its axes."""
        return plot_confusion_matrix(self.compute() if val is None else val, ax=ax)
