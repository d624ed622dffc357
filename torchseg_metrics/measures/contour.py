"""Measures of the distances between two partitions' boundary maps."""

import math
from typing import Unpack

from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, option
from torchseg_metrics._inputs.checks import distance
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Measure, Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._distances import boundary_distances, f_measure


class DisplacementMeasure(Measure):
    key, name = "boundary_displacement_error", "Boundary displacement error"
    meaning = "The mean distance from the boundaries of each map to those of the other."
    higher_is_better, bounds, unit, reads = False, (0, math.inf), "spacing", "ids"

    def count(self, batch: Batch) -> Rows:
        distances = boundary_distances(batch)
        counts = distances.counts[..., 0]
        mean = (distances.sums()[..., 0] / counts).mean(dim=1)
        return {"score": mean.where(counts.all(dim=1), batch.diagonal() * counts.any(dim=1))}


@documented(DisplacementMeasure)
def boundary_displacement_error(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """BDE: the mean of the two directed mean distances between the boundary maps. (N,), best at 0.

    Distances are in `spacing` units. Neither map has a boundary: 0; only one: the image's diagonal.

    Convention:
        Yang's MATLAB code finds boundaries by central differences, which misses stripes one pixel wide.

    Examples:
        >>> boundary_displacement_error(torch.tensor([[0, 0, 0, 1, 1]]), torch.tensor([[0, 1, 1, 1, 1]]))
        tensor([1.5000])
    """
    return score_images(DisplacementMeasure(), preds, target, num_classes, ignore_index, **options)


@metric_class(DisplacementMeasure)
class BoundaryDisplacementError(SegmentationMetric):
    """This is the mean `functional.boundary_displacement_error`."""

    def __init__(
        self, *, num_classes: int | None = None, ignore_index: IgnoreIndex = None, **options: Unpack[OtherOptions]
    ) -> None:
        super().__init__(DisplacementMeasure(), num_classes, ignore_index, **options)


class ContourF1Measure(Measure):
    key, name = "contour_f1", "Contour F1"
    meaning = "The F1 of boundary pixels that lie near a boundary of the other map."
    higher_is_better, bounds, reads = True, (0, 1), "ids"
    tolerance: float | None = option(None, "In the spacing's unit. By default 0.0075 of the diagonal.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tolerance is not None:
            self._keep(tolerance=distance("tolerance", self.tolerance))

    def count(self, batch: Batch) -> Rows:
        distances = boundary_distances(batch)
        return {"score": f_measure(distances.within(self.tolerance), distances.counts)[:, 0]}


@documented(ContourF1Measure)
def contour_f1(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    tolerance: float | None = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The F1 of boundary pixels that lie within `tolerance` of the other map's. (N,), best at 1.

    Neither map has a boundary: 1; only one: 0.

    Convention:
        There is no one-to-one matching, so this is not the BSDS benchmark's F.

    Examples:
        >>> contour_f1(torch.tensor([[0, 0, 0, 1, 1]]), torch.tensor([[0, 1, 1, 1, 1]]), tolerance=1)
        tensor([0.5000])
    """
    return score_images(ContourF1Measure(tolerance=tolerance), preds, target, num_classes, ignore_index, **options)


@metric_class(ContourF1Measure)
class ContourF1(SegmentationMetric):
    """This is the mean `functional.contour_f1`."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        tolerance: float | None = None,
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(ContourF1Measure(tolerance=tolerance), num_classes, ignore_index, **options)
