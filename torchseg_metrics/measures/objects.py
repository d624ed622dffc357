"""Measures that match objects one to one: object F1, object AP and panoptic quality."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics._inputs.tables import listed
from torchseg_metrics._kernels.numbers import constant
from torchseg_metrics.core.catalogue import metric_class, register_variant
from torchseg_metrics.core.measure import Pool, Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._matching import Matched, match_counts
from torchseg_metrics.measures._objects import PREDICTED, TRUE, Objects, objects_of

F1Part = Literal["precision", "recall", "tp", "fp", "fn", "splits", "merges"] | None
PanopticPart = Literal["sq", "rq"] | None
Kind = Literal["things", "stuff"] | None

_COUNTS = "tp", "fp", "fn", "splits", "merges"


def _holding_several(objects: Objects, side: int) -> Tensor:
    """(P, K): the objects of one side that hold more than half of each of two or more objects of the other."""
    overlaps = objects.overlaps
    holds = overlaps.pixels > objects.overlap_sizes(1 - side) - overlaps.pixels
    return objects.total(side, objects.sums(overlaps.objects[side], holds) > 1)


def _f1(rows: Rows, hits: Tensor) -> Tensor:
    return hits / (rows["tp"] + (rows["fp"] + rows["fn"]) / 2)


class ObjectF1Measure(Matched):
    key, name = "object_f1", "Object F1"
    meaning = "The share of predicted and true objects that have a match."
    higher_is_better, bounds = True, (0, 1)
    part: F1Part = option(
        None,
        'In place of the F1: "precision" or "recall"; or the number of "tp", "fp", "fn", "splits" or "merges", '
        "added up over the classes.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("part", self.part, (None, "precision", "recall", *_COUNTS))
        if self.part in _COUNTS:
            self._keep(higher_is_better=self.part == "tp", bounds=(0, math.inf), unit="objects")
        if self.part in ("splits", "merges"):
            self._keep(rows=(*Matched.rows, self.part))

    def count(self, batch: Batch) -> Rows:
        if self.part not in ("splits", "merges"):
            return super().count(batch)
        side = TRUE if self.part == "splits" else PREDICTED
        return {**super().count(batch), self.part: _holding_several(objects_of(batch, self.connectivity), side)}

    def score(self, rows: Rows) -> Tensor:
        if self.part is None:
            return _f1(rows, rows["tp"])
        if self.part in _COUNTS:
            return rows[self.part]
        return rows["tp"] / (rows["tp"] + rows["fp" if self.part == "precision" else "fn"])

    def summary(self, scores: Tensor) -> Tensor:
        if self.part not in _COUNTS:
            return super().summary(scores)
        return scores.nansum(dim=-1).masked_fill(scores.isnan().all(dim=-1), math.nan)


@documented(ObjectF1Measure)
def object_f1(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    match_iou: float = 0.5,
    inclusive: bool = False,
    connectivity: int | None = None,
    part: F1Part = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`TP / (TP + FP / 2 + FN / 2)` of each image's and class's objects: (N, [C]). NaN where there are none.

    Examples:
        >>> object_f1(torch.tensor([[1, 1, 0, 1, 0, 0]]), torch.tensor([[1, 1, 0, 0, 0, 1]]))
        tensor([0.5000])
    """
    return score_images(
        ObjectF1Measure(match_iou=match_iou, inclusive=inclusive, connectivity=connectivity, part=part),
        preds,
        target,
        num_classes,
        ignore_index,
        **options,
    )


@metric_class(ObjectF1Measure)
class ObjectF1(SegmentationMetric):
    """This is `functional.object_f1`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        match_iou: float = 0.5,
        inclusive: bool = False,
        connectivity: int | None = None,
        part: F1Part = None,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            ObjectF1Measure(pool=pool, match_iou=match_iou, inclusive=inclusive, connectivity=connectivity, part=part),
            num_classes,
            ignore_index,
            average,
            **options,
        )

    def counts(self) -> dict[str, Tensor]:
        """The numbers of matched ("tp"), invented ("fp") and missed ("fn") objects so far: int64 ([C])."""
        if self.measure.pool == "image":
            raise ValueError('counts() needs pool="dataset". For each image\'s, use part="tp" and so on.')
        with self._all_ranks() as total:
            rows = self._member.rows(total.long())
        return {name: rows[name] if self.has_class_axis else rows[name][0] for name in Matched.rows}


register_variant(
    ObjectF1,
    "object_precision",
    "Object precision",
    "The share of predicted objects that have a match.",
    part="precision",
)
register_variant(
    ObjectF1, "object_recall", "Object recall", "The share of true objects that have a match.", part="recall"
)
register_variant(ObjectF1, "object_tp", "Matched objects", "How many true objects have a match.", part="tp")
register_variant(ObjectF1, "object_fp", "Invented objects", "How many predicted objects have no match.", part="fp")
register_variant(ObjectF1, "object_fn", "Missed objects", "How many true objects have no match.", part="fn")
register_variant(
    ObjectF1,
    "object_splits",
    "Split objects",
    "How many true objects hold most of two or more predicted ones.",
    part="splits",
)
register_variant(
    ObjectF1,
    "object_merges",
    "Merged objects",
    "How many predicted objects hold most of two or more true ones.",
    part="merges",
)


class ObjectAPMeasure(Matched):
    key, name = "object_ap", "Object AP"
    meaning = "Matched objects over matched, invented and missed ones, as microscopists count."
    higher_is_better, bounds = True, (0, 1)
    match_iou: Any = option(0.5, "A pair can match if its IoU is above this. With several, the scores are averaged.")

    def _checked_match_iou(self) -> Any:
        thresholds = tuple(map(self._threshold, listed(self.match_iou) or [None]))
        return thresholds if len(thresholds) > 1 else thresholds[0]

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        return (len(listed(self.match_iou)),) if name in self.rows else ()

    def count(self, batch: Batch) -> Rows:
        each = [
            match_counts(batch, self.connectivity, threshold, self.inclusive) for threshold in listed(self.match_iou)
        ]
        return {name: torch.stack([rows[name] for rows in each], dim=1) for name in self.rows}

    def score(self, rows: Rows) -> Tensor:
        return (rows["tp"] / (rows["tp"] + rows["fp"] + rows["fn"])).nanmean(dim=-2)


@documented(ObjectAPMeasure)
def object_ap(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    match_iou: float | Sequence[float] | Tensor = 0.5,
    inclusive: bool = False,
    connectivity: int | None = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`TP / (TP + FP + FN)` of each image's and class's objects: (N, [C]).

    Convention:
        This is StarDist's "accuracy" and Cellpose's "average precision", not COCO's, which ranks detections.

    Examples:
        >>> object_ap(torch.tensor([[1, 1, 0, 1, 0, 0]]), torch.tensor([[1, 1, 0, 0, 0, 1]]))
        tensor([0.3333])
    """
    return score_images(
        ObjectAPMeasure(match_iou=match_iou, inclusive=inclusive, connectivity=connectivity),
        preds,
        target,
        num_classes,
        ignore_index,
        **options,
    )


@metric_class(ObjectAPMeasure)
class ObjectAP(SegmentationMetric):
    """This is `functional.object_ap`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        match_iou: float | Sequence[float] | Tensor = 0.5,
        inclusive: bool = False,
        connectivity: int | None = None,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            ObjectAPMeasure(pool=pool, match_iou=match_iou, inclusive=inclusive, connectivity=connectivity),
            num_classes,
            ignore_index,
            average,
            **options,
        )


class PanopticQualityMeasure(Matched):
    key, name = "panoptic_quality", "Panoptic quality"
    meaning = "Object F1, with each match counting only as much as its IoU."
    higher_is_better, bounds, rows = True, (0, 1), (*Matched.rows, "ious")
    part: PanopticPart = option(None, 'One of its two factors: "sq", the matches\' mean IoU, or "rq", the object F1.')
    kind: Kind = option(None, 'Only the classes of "things", or only those of "stuff".')

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("part", self.part, (None, "sq", "rq"))
        one_of("kind", self.kind, (None, "things", "stuff"))

    def refusal(self, config: Config) -> str | None:
        if self.kind and config.groups:
            return "tells things from stuff by class, so with a kind it cannot take groups."
        return super().refusal(config)

    def count(self, batch: Batch) -> Rows:
        rows, stuff = super().count(batch), batch.config.stuff or ()
        if self.kind is None:
            return rows
        wanted = constant(
            [(label in stuff) == (self.kind == "stuff") for label in batch.labels], torch.bool, batch.device
        )
        return {name: values * wanted for name, values in rows.items()}

    def score(self, rows: Rows) -> Tensor:
        if self.part == "sq":
            return (rows["ious"] / rows["tp"].clamp(min=1)).where(rows["tp"] + rows["fp"] + rows["fn"] > 0, math.nan)
        return _f1(rows, rows["tp" if self.part == "rq" else "ious"])


@documented(PanopticQualityMeasure)
def panoptic_quality(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    match_iou: float = 0.5,
    inclusive: bool = False,
    connectivity: int | None = None,
    part: PanopticPart = None,
    kind: Kind = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The matches' sum of IoUs over `TP + FP / 2 + FN / 2` (Kirillov et al. 2019), of each image and class: (N, [C]).

    Examples:
        >>> panoptic_quality(torch.tensor([[4, 4, 4, 0]]), torch.tensor([[9, 9, 9, 9]]), objects="ids")
        tensor([0.7500])
    """
    return score_images(
        PanopticQualityMeasure(
            match_iou=match_iou, inclusive=inclusive, connectivity=connectivity, part=part, kind=kind
        ),
        preds,
        target,
        num_classes,
        ignore_index,
        **options,
    )


@metric_class(PanopticQualityMeasure)
class PanopticQuality(SegmentationMetric):
    """This is `functional.panoptic_quality`, by default pooled."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        pool: Pool = "dataset",
        match_iou: float = 0.5,
        inclusive: bool = False,
        connectivity: int | None = None,
        part: PanopticPart = None,
        kind: Kind = None,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            PanopticQualityMeasure(
                pool=pool, match_iou=match_iou, inclusive=inclusive, connectivity=connectivity, part=part, kind=kind
            ),
            num_classes,
            ignore_index,
            average,
            **options,
        )


register_variant(
    PanopticQuality, "panoptic_sq", "Segmentation quality (SQ)", "The mean IoU of the matched objects.", part="sq"
)
register_variant(
    PanopticQuality,
    "panoptic_rq",
    "Recognition quality (RQ)",
    "The object F1 that is a factor of panoptic quality.",
    part="rq",
)
register_variant(
    PanopticQuality,
    "panoptic_things",
    "Panoptic quality of things",
    "Panoptic quality over the classes that have instances.",
    kind="things",
)
register_variant(
    PanopticQuality,
    "panoptic_stuff",
    "Panoptic quality of stuff",
    "Panoptic quality over the classes that are one segment.",
    kind="stuff",
)
