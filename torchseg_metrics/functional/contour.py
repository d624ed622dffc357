"""Measures of the distances between two partitions' boundary maps."""

import math
from dataclasses import dataclass
from typing import Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import distance
from torchseg_metrics.functional._distances import boundary_distances, f_measure
from torchseg_metrics.functional._measure import score_images
from torchseg_metrics.functional.partition import Partition

_TOLERANCE_PER_DIAGONAL = 0.0075


def _unless_void(pairs: Pairs, scores: Tensor) -> Tensor:
    return pairs.by_image(scores[:, 0]).where(pairs.has_pixels(), math.nan)


class DisplacementMeasure(Partition):
    def scores(self, pairs: Pairs) -> Tensor:
        distances = boundary_distances(pairs)
        counts = distances.counts()
        without_both = pairs.diagonal(False)[:, None] * counts.any(dim=1)
        mean = (distances.totals()[0] / counts).mean(dim=1)
        return _unless_void(pairs, mean.where(counts.all(dim=1), without_both))


@dataclass(frozen=True, kw_only=True)
class ContourF1Measure(Partition):
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            self._keep(tolerance=distance("tolerance", self.tolerance))

    def scores(self, pairs: Pairs) -> Tensor:
        distances, diagonal = boundary_distances(pairs), pairs.diagonal(False)[:, None]
        if self.tolerance is None:
            tolerance = diagonal * _TOLERANCE_PER_DIAGONAL
        else:
            tolerance = torch.full_like(diagonal, self.tolerance)
        return _unless_void(pairs, f_measure(distances.totals(tolerance)[1], distances.counts()))


def boundary_displacement_error(preds: Images, target: Images, **options: Unpack[InputOptions]) -> Tensor:
    """BDE: the mean of the two directed mean distances between the boundary maps. (N,), best at 0.

    Distances are in ``spacing`` units. Neither map has a boundary: 0; only one: the image's diagonal.

    Convention:
        Yang's MATLAB code finds boundaries by central differences, which misses stripes one pixel wide.

    Examples:
        >>> boundary_displacement_error(torch.tensor([[0, 0, 0, 1, 1]]), torch.tensor([[0, 1, 1, 1, 1]]))
        tensor([1.5000])
    """
    return score_images(DisplacementMeasure(), preds, target, options)


def contour_f1(
    preds: Images, target: Images, *, tolerance: float | None = None, **options: Unpack[InputOptions]
) -> Tensor:
    """The F1 of boundary pixels that lie within ``tolerance`` of the other map's. (N,), best at 1.

    ``tolerance`` is in ``spacing`` units, by default 0.0075 of the diagonal. Neither map has a boundary: 1;
    only one: 0.

    Convention:
        There is no one-to-one matching, so this is not the BSDS benchmark's F.

    Examples:
        >>> contour_f1(torch.tensor([[0, 0, 0, 1, 1]]), torch.tensor([[0, 1, 1, 1, 1]]), tolerance=1)
        tensor([0.5000])
    """
    return score_images(ContourF1Measure(tolerance=tolerance), preds, target, options)
