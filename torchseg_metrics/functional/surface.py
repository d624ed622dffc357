"""Measures of the exact distances between the two surfaces of each class.

A class's surface is its pixels with a face neighbour that is of another class, or outside the image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from torch import Tensor

from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import as_python, distance, flag, number
from torchseg_metrics._kernels.numbers import constant
from torchseg_metrics.functional._classes import CountsEmpty, Similarity, fill_empty
from torchseg_metrics.functional._distances import surface_distances
from torchseg_metrics.functional._measure import score_images

_MOST_FLOAT32 = 3.4e38


@dataclass(frozen=True, kw_only=True)
class _Distance(CountsEmpty):
    one_empty: float | None = None

    def __post_init__(self) -> None:
        if self.one_empty is not None:
            wanted = "a finite distance, NaN, or None for the diagonal"
            self._keep(
                one_empty=number("one_empty", self.one_empty, wanted, lambda x: not (x < 0 or x > _MOST_FLOAT32))
            )

    def _filled(self, pairs: Pairs, distances: Tensor) -> Tensor:
        worst = pairs.by_image(pairs.diagonal(False)) if self.one_empty is None else self.one_empty
        return fill_empty(pairs, pairs.by_class(distances), worst)


@dataclass(frozen=True, kw_only=True)
class HausdorffMeasure(_Distance):
    percentile: float = 100.0
    pooled: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(percentile=number("percentile", self.percentile, "in [0, 100]", lambda x: 0 <= x <= 100))
        self._keep(pooled=flag("pooled", self.pooled))

    def scores(self, pairs: Pairs) -> Tensor:
        directed = surface_distances(pairs).percentiles(self.percentile, pooled=self.pooled)
        return self._filled(pairs, directed.amax(dim=1))


class AverageDistanceMeasure(_Distance):
    def scores(self, pairs: Pairs) -> Tensor:
        distances = surface_distances(pairs)
        return self._filled(pairs, distances.totals()[0].sum(dim=1) / distances.counts().sum(dim=1))


@dataclass(frozen=True, kw_only=True)
class SurfaceDiceMeasure(Similarity):
    tolerance: float | Sequence[float] | Tensor = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        given = as_python(self.tolerance)
        if isinstance(given, Sequence):
            self._keep(tolerance=tuple(distance("tolerance", each) for each in given))
        else:
            self._keep(tolerance=distance("tolerance", given))

    def check_classes(self, classes: int) -> None:
        if isinstance(self.tolerance, tuple) and len(self.tolerance) != classes:
            raise ValueError(
                f"tolerance needs one number, or one for each of the {classes} classes (class 0 too, "
                f"even with include_background=False); got {len(self.tolerance)}."
            )

    def _tolerances(self, pairs: Pairs) -> Tensor:
        if not isinstance(self.tolerance, tuple):
            return constant([float(self.tolerance)], pairs.device)[None]  # type: ignore[arg-type]
        self.check_classes(pairs.channels if pairs.only_objects else pairs.classes)
        tolerances = constant(self.tolerance, pairs.device)
        return tolerances.repeat(pairs.images * pairs.references)[:, None] if pairs.only_objects else tolerances[None]

    def scores(self, pairs: Pairs) -> Tensor:
        distances = surface_distances(pairs)
        share = distances.totals(self._tolerances(pairs))[1].sum(dim=1) / distances.counts().sum(dim=1)
        return fill_empty(pairs, pairs.by_class(share), 0.0, self.both_empty)


def hausdorff_distance(
    preds: Images,
    target: Images,
    *,
    percentile: float = 100.0,
    pooled: bool = False,
    one_empty: float | None = None,
    **options: Unpack[InputOptions],
) -> Tensor:
    """The larger of the two directed percentiles of surface distances, in ``spacing`` units: (N, [C]).

    Args:
        preds: Labels or scores.
        target: Labels.
        percentile: From 0 to 100, linearly interpolated; 95 gives HD95.
        pooled: Take the percentile of both directions' distances together, as MedPy does.
        one_empty: The score of a class in one mask only: by default the image's diagonal. NaN leaves such
            cases out of means. A class in neither mask is always NaN.
        **options: The input options.

    Examples:
        >>> hausdorff_distance(torch.tensor([[1, 0, 0, 1]]), torch.tensor([[1, 0, 0, 0]]), spacing=(1, 0.5))
        tensor([1.5000])
    """
    measure = HausdorffMeasure(percentile=percentile, pooled=pooled, one_empty=one_empty)
    return score_images(measure, preds, target, options)


def average_surface_distance(
    preds: Images, target: Images, *, one_empty: float | None = None, **options: Unpack[InputOptions]
) -> Tensor:
    """The mean distance of both surfaces' pixels to the other surface, in ``spacing`` units: (N, [C]).

    ``one_empty`` is as for ``hausdorff_distance``.

    Convention:
        This is MONAI's with ``symmetric=True``.

    Examples:
        >>> average_surface_distance(torch.tensor([[1, 0, 0, 1]]), torch.tensor([[1, 0, 0, 0]]))
        tensor([1.])
    """
    return score_images(AverageDistanceMeasure(one_empty=one_empty), preds, target, options)


def surface_dice(
    preds: Images,
    target: Images,
    *,
    tolerance: float | Sequence[float] | Tensor = 2.0,
    both_empty: float = math.nan,
    **options: Unpack[InputOptions],
) -> Tensor:
    """NSD: the share of both surfaces' pixels that lie within ``tolerance`` of the other: (N, [C]).

    ``tolerance`` is in ``spacing`` units: one number, or one for each class. A class in one mask only scores
    0, and one in neither ``both_empty``.

    Convention:
        Every surface pixel weighs the same, as in MONAI. The surface-distance package weighs by area.

    Examples:
        >>> surface_dice(torch.tensor([[1, 0, 0, 1]]), torch.tensor([[1, 0, 0, 0]]))
        tensor([0.6667])
    """
    return score_images(SurfaceDiceMeasure(tolerance=tolerance, both_empty=both_empty), preds, target, options)
