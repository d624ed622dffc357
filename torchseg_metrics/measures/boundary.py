"""Boundary F1 and boundary IoU, in pixels. As in their benchmarks, void is outside every class."""

import math
from typing import Literal, Unpack

from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option, reading
from torchseg_metrics._inputs.checks import distance, whole_number
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._classes import Similarity
from torchseg_metrics.measures._distances import f_measure

Width = int | Literal["diagonal"] | None

_RADIUS_PER_DIAGONAL = 0.008
_WIDTH_PER_DIAGONAL = 0.02


@reading
def _edge_matches(batch: Batch, tolerance: float | None) -> Tensor:
    diagonal = batch.diagonal(in_pixels=True)
    radii = (diagonal * _RADIUS_PER_DIAGONAL).ceil() if tolerance is None else diagonal.clamp(max=tolerance)
    return kernels.edge_matches(*batch.maps, batch.extents(), radii, batch.classes, batch.first_class)


class BoundaryF1Measure(Similarity):
    key, name = "boundary_f1", "Boundary F1"
    meaning = "The F1 of a class's edge pixels that lie near the other mask's edge."
    only_2d, uses_spacing = True, False
    tolerance: float | None = option(None, "In pixels. By default ceil(0.008 * diagonal).")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tolerance is not None:
            self._keep(tolerance=distance("tolerance", self.tolerance))

    def count(self, batch: Batch) -> Rows:
        matches = _edge_matches(batch, self.tolerance)
        return self.filled(batch, f_measure(*widen(matches).mT.unbind(dim=1)))


@documented(BoundaryF1Measure)
def boundary_f1(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    tolerance: float | None = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """DAVIS's F: the F1 of each class's edge pixels that lie near the other mask's. 2D only: (N, [C]).

    An edge pixel differs, in the class's mask, from its east, south or south-east neighbour.
    A class that fills both masks scores 1, and one in a single mask 0.

    Examples:
        >>> boundary_f1(torch.tensor([[0, 1, 1, 1, 1, 0]]), torch.tensor([[0, 1, 0, 0, 0, 0]]), tolerance=0)
        tensor([0.5000])
    """
    measure = BoundaryF1Measure(tolerance=tolerance, both_empty=both_empty)
    return score_images(measure, preds, target, num_classes, ignore_index, **options)


@metric_class(BoundaryF1Measure)
class BoundaryF1(SegmentationMetric):
    """This is the mean `functional.boundary_f1`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        tolerance: float | None = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = BoundaryF1Measure(tolerance=tolerance, both_empty=both_empty)
        super().__init__(measure, num_classes, ignore_index, average, **options)


@reading
def _band_counts(batch: Batch, width: int | str) -> Tensor:
    diagonal = batch.diagonal(in_pixels=True)
    widths = (diagonal * _WIDTH_PER_DIAGONAL).round() if isinstance(width, str) else diagonal.clamp(max=width)
    widths = widths.clamp(min=1).long()
    ours, theirs = (kernels.band_labels(labels, widths, batch.classes) for labels in batch.maps)
    return kernels.class_counts(ours, theirs, batch.classes)


class BoundaryIoUMeasure(Similarity):
    key, name = "boundary_iou", "Boundary IoU"
    meaning = "The IoU of the bands just inside a class's two outlines."
    uses_spacing = False
    width: Width = option(
        None,
        'Of the bands, in pixels. "diagonal" is max(1, round(0.02 * diagonal)). By default that in 2D, and 1 in 3D.',
        former="diagonal",
        former_dims=(3,),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width is not None and not (isinstance(self.width, str) and self.width == "diagonal"):
            self._keep(width=whole_number("width", self.width, least=1))

    def count(self, batch: Batch) -> Rows:
        width = self.width or (1 if batch.config.spatial_dims == 3 else "diagonal")
        shared, predicted, actual = widen(_band_counts(batch, width)).unbind(dim=1)
        return self.filled(batch, shared / (predicted + actual - shared))


@documented(BoundaryIoUMeasure)
def boundary_iou(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    width: Width = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The IoU of the bands just inside each class's two outlines (Cheng et al. 2021): (N, [C]).

    A band is the mask less its erosion by a square or cube that reaches `width` pixels each way.

    Examples:
        >>> box = torch.zeros(10, 10, dtype=torch.bool)
        >>> box[2:8, 2:8] = True
        >>> boundary_iou(box.roll(1, 1), box, width=1)
        tensor([0.3333])
    """
    measure = BoundaryIoUMeasure(width=width, both_empty=both_empty)
    return score_images(measure, preds, target, num_classes, ignore_index, **options)


@metric_class(BoundaryIoUMeasure)
class BoundaryIoU(SegmentationMetric):
    """This is the mean `functional.boundary_iou`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        width: Width = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = BoundaryIoUMeasure(width=width, both_empty=both_empty)
        super().__init__(measure, num_classes, ignore_index, average, **options)
