"""Boundary F1 and boundary IoU, in pixels. As in their benchmarks, void is outside every class."""

import math
from dataclasses import dataclass
from typing import ClassVar, Unpack

from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import distance, whole_number
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.functional._classes import Similarity, fill_empty
from torchseg_metrics.functional._distances import f_measure
from torchseg_metrics.functional._measure import score_images

_RADIUS_PER_DIAGONAL = 0.008
_WIDTH_PER_DIAGONAL = 0.02


@dataclass(frozen=True, kw_only=True)
class BoundaryF1Measure(Similarity):
    only_2d: ClassVar[bool] = True
    tolerance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tolerance is not None:
            self._keep(tolerance=distance("tolerance", self.tolerance))

    def scores(self, pairs: Pairs) -> Tensor:
        diagonal = pairs.diagonal(True)
        if self.tolerance is None:
            radii = (diagonal * _RADIUS_PER_DIAGONAL).ceil()
        else:
            radii = diagonal.clamp(max=self.tolerance)
        matches = kernels.edge_matches(
            pairs.preds, pairs.target, pairs.extents(), radii, pairs.classes, pairs.first_class
        )
        return fill_empty(pairs, pairs.by_class(f_measure(*widen(matches).mT.unbind(dim=1))), 0.0, self.both_empty)


@dataclass(frozen=True, kw_only=True)
class BoundaryIoUMeasure(Similarity):
    width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width is not None:
            self._keep(width=whole_number("width", self.width, least=1))

    def scores(self, pairs: Pairs) -> Tensor:
        diagonal = pairs.diagonal(True)
        widths = (diagonal * _WIDTH_PER_DIAGONAL).round() if self.width is None else diagonal.clamp(max=self.width)
        widths = widths.clamp(min=1).long()
        ours, theirs = (kernels.band_labels(labels, widths, pairs.classes) for labels in (pairs.preds, pairs.target))
        shared, predicted, actual = pairs.by_class(widen(kernels.class_counts(ours, theirs, pairs.classes))).unbind(
            dim=2
        )
        return fill_empty(pairs, shared / (predicted + actual - shared), 0.0, self.both_empty)


def boundary_f1(
    preds: Images,
    target: Images,
    *,
    tolerance: float | None = None,
    both_empty: float = math.nan,
    **options: Unpack[InputOptions],
) -> Tensor:
    """DAVIS's F: the F1 of each class's edge pixels that lie near the other mask's. 2D only: (N, [C]).

    An edge pixel differs, in the class's mask, from its east, south or south-east neighbour. ``tolerance`` is
    in pixels, by default ``ceil(0.008 * diagonal)``. A class that fills both masks scores 1, one in a single
    mask 0, and one in neither ``both_empty`` (1.0 in DAVIS).

    Examples:
        >>> boundary_f1(torch.tensor([[0, 1, 1, 1, 1, 0]]), torch.tensor([[0, 1, 0, 0, 0, 0]]), tolerance=0)
        tensor([0.5000])
    """
    return score_images(BoundaryF1Measure(tolerance=tolerance, both_empty=both_empty), preds, target, options)


def boundary_iou(
    preds: Images,
    target: Images,
    *,
    width: int | None = None,
    both_empty: float = math.nan,
    **options: Unpack[InputOptions],
) -> Tensor:
    """The IoU of the bands just inside each class's two outlines (Cheng et al. 2021): (N, [C]).

    A band is the mask less its erosion by a square or cube that reaches ``width`` pixels each way, by default
    ``max(1, round(0.02 * diagonal))``. A class in neither mask scores ``both_empty``.

    Examples:
        >>> box = torch.zeros(10, 10, dtype=torch.bool)
        >>> box[2:8, 2:8] = True
        >>> boundary_iou(box.roll(1, 1), box, width=1)
        tensor([0.3333])
    """
    return score_images(BoundaryIoUMeasure(width=width, both_empty=both_empty), preds, target, options)
