"""Curves over the threshold, from each side's histogram of probabilities."""

import math
from typing import Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.soft import LEVELS
from torchseg_metrics.core.catalogue import metric_class, register_variant
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import as_result, reference_scores, score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._soft import (
    OfSoftMaps,
    at_or_above,
    best_level,
    histograms,
    threshold_of,
)

Part = Literal["average_precision", "best_iou", "best_dice", "best_threshold"] | None
Criterion = Literal["iou", "dice", "roc", "precision_recall"]


def curves_of(counts: Tensor) -> dict[str, Tensor]:
    """From (..., 2, LEVELS) histograms."""
    false, true = at_or_above(counts).unbind(dim=-2)
    background, objects = false[..., :1], true[..., :1]
    return {
        "threshold": (widen(torch.arange(LEVELS, device=counts.device)) / (LEVELS - 1)).expand_as(true),
        "false_alarm_rate": false / background,
        "recall": true / objects,
        "precision": true / (true + false),
        "iou": true / (objects + false),
        "dice": 2 * true / (objects + true + false),
    }


def _best_threshold(counts: Tensor, by: Criterion) -> Tensor:
    curves = curves_of(counts)
    curves |= {"roc": curves["recall"] - curves["false_alarm_rate"], "precision_recall": curves["dice"]}
    curve = curves[one_of("by", by, ("iou", "dice", "roc", "precision_recall"))]
    return threshold_of(best_level(curve)).where(counts[..., 1, :].any(dim=-1) & ~curve.isnan().all(dim=-1), math.nan)


class ThresholdCurvesMeasure(OfSoftMaps):
    key, name = "roc_auc", "Area under the ROC curve"
    meaning = "How often an object pixel has a higher probability than a background pixel."
    pool, rows = "dataset", ("counts",)
    part: Part = option(
        None,
        'In place of the area under the ROC curve: the "average_precision", the "best_iou" or "best_dice" over all '
        'thresholds, or the "best_threshold" for these two.',
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("part", self.part, (None, "average_precision", "best_iou", "best_dice", "best_threshold"))
        if self.part == "best_threshold":
            self._keep(higher_is_better=None)

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        return (2, LEVELS) if name == "counts" else ()

    def count(self, batch: Batch) -> Rows:
        return {"counts": histograms(batch, self.stretch)}

    def score(self, rows: Rows) -> Tensor:
        counts = rows["counts"]
        if self.part == "best_threshold":
            return _best_threshold(counts, "iou")
        curves, shares = curves_of(counts), counts / counts.sum(dim=-1, keepdim=True)
        if self.part is None:
            return (shares[..., 0, :] * (curves["recall"] - shares[..., 1, :] / 2)).sum(dim=-1)
        if self.part == "average_precision":
            return (shares[..., 1, :] * curves["precision"].nan_to_num(0.0)).sum(dim=-1)
        curve = curves[self.part.removeprefix("best_")]
        return curve.gather(-1, best_level(curve)[..., None])[..., 0]


@documented(ThresholdCurvesMeasure)
def roc_auc(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    part: Part = None,
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Each image's area under the ROC curve, over 256 levels: (N,). NaN where the target has one label.

    Examples:
        >>> roc_auc(torch.tensor([[0.1, 0.4, 0.3, 0.9]]), torch.tensor([[0, 0, 1, 1]]))
        tensor([0.7500])
    """
    return score_images(
        ThresholdCurvesMeasure(part=part, stretch=stretch), preds, target, num_classes, ignore_index, **options
    )


@metric_class(ThresholdCurvesMeasure)
class ThresholdCurves(SegmentationMetric):
    """This is `functional.roc_auc`, of all pixels. Its state is two histograms, from which all curves follow."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        part: Part = None,
        stretch: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(ThresholdCurvesMeasure(part=part, stretch=stretch), num_classes, ignore_index, **options)

    def _counts(self) -> Tensor:
        with self._all_ranks() as total:
            return self._member.rows(total)["counts"].clone()

    def curves(self) -> dict[str, Tensor]:
        """The (256,) `functional.threshold_curves` of all pixels so far. `plots.curve_picture` draws them."""
        return {name: curve.float() for name, curve in curves_of(self._counts()).items()}

    def best_threshold(self, by: Criterion = "iou") -> float:
        """The `threshold` with the best "iou" or "dice"; for "precision_recall", F1; or for "roc", Youden's J."""
        return _best_threshold(self._counts(), by).item()


register_variant(
    ThresholdCurves,
    "average_precision",
    "Average precision",
    "The precision, averaged over the object pixels as the threshold falls.",
    part="average_precision",
)
register_variant(
    ThresholdCurves,
    "best_iou",
    "IoU at the best threshold",
    "The highest IoU that one threshold gives.",
    part="best_iou",
)
register_variant(
    ThresholdCurves,
    "best_dice",
    "Dice at the best threshold",
    "The highest pooled Dice that one threshold gives.",
    part="best_dice",
)
register_variant(
    ThresholdCurves,
    "best_threshold",
    "Best threshold",
    "The threshold with the highest pooled IoU and Dice.",
    part="best_threshold",
)


@documented(ThresholdCurvesMeasure)
def threshold_curves(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    stretch: bool = False,
    **options: Unpack[OtherInputOptions],
) -> dict[str, Tensor]:
    """Each image's (N, 256) "false_alarm_rate", "recall", "precision", "iou" and "dice".

    Entry t takes the pixels with a probability of at least its "threshold", t / 255. References are added up.

    Examples:
        >>> threshold_curves(torch.tensor([[0.1, 0.4, 0.3, 0.9]]), torch.tensor([[0, 0, 1, 1]]))["iou"][0, ::64]
        tensor([0.5000, 0.6667, 0.5000, 0.5000])
    """
    inputs = {"num_classes": num_classes, "ignore_index": ignore_index, **options}
    groups, reader = reference_scores(
        ThresholdCurvesMeasure(stretch=stretch), preds, target, inputs, lambda rows: rows["counts"]
    )
    curves = curves_of(torch.cat([counts.nansum(dim=1) for counts in groups]))
    return {name: as_result([curve], reader, has_classes=False) for name, curve in curves.items()}
