"""The lesion-wise Dice and HD95 of BraTS 2023. They work on the host, on the box around each class."""

import math
from abc import abstractmethod
from collections import Counter
from functools import cached_property
from itertools import combinations
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions, option, shared
from torchseg_metrics._inputs.checks import distance, whole_number
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Measure, Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._boxes import Box, box_around
from torchseg_metrics.measures._classes import checked_both_empty
from torchseg_metrics.measures._distances import checked_empty_distances, surface_distances

_BINARY = {dims: Config(spatial_dims=dims) for dims in (2, 3)}
_SIZE_SLACK = 1 + 2**-20  # Spacing often comes rounded to float32.


def _grown(mask: np.ndarray) -> np.ndarray:
    """With the neighbours that differ along at most two axes."""

    def along(values: np.ndarray, axis: int) -> np.ndarray:
        wider, before, after = (
            values.copy(),
            (*[slice(None)] * axis, slice(-1)),
            (*[slice(None)] * axis, slice(1, None)),
        )
        wider[before] |= values[after]
        wider[after] |= values[before]
        return wider

    return np.logical_or.reduce([along(along(mask, a), b) for a, b in combinations(range(mask.ndim), 2)])


def _components(mask: np.ndarray) -> np.ndarray:
    return kernels.connected_components(torch.from_numpy(mask.view(np.uint8))[None], mask.ndim, 0, None)[0].numpy()


def _boxes(ids: np.ndarray) -> dict[int, np.ndarray]:
    """Each id's least and greatest coordinates."""
    places = np.flatnonzero(ids)
    names, owners = np.unique(ids.ravel()[places], return_inverse=True)
    ends = np.stack([np.full((ids.ndim, len(names)), end) for end in (ids.size, 0)])
    for axis, coordinates in enumerate(np.unravel_index(places, ids.shape)):
        np.minimum.at(ends[0, axis], owners, coordinates)
        np.maximum.at(ends[1, axis], owners, coordinates)
    return dict(zip(names.tolist(), ends.transpose(2, 0, 1), strict=True))


class _Lesions:
    """The lesions of one class in one pair, each with the predicted components that touch it once it is grown."""

    def __init__(self, pred: np.ndarray, target: np.ndarray, dilation: int) -> None:
        box = box_around(pred | target)
        pred, target = np.ascontiguousarray(pred[box]), np.ascontiguousarray(target[box])
        grown = target
        for _ in range(min(dilation, sum(target.shape))):
            grown = _grown(grown)
        self._preds, reach = _components(pred), _components(grown)
        self._lesions = reach * target
        keys = torch.from_numpy(self._preds)[None], torch.from_numpy(np.where(target, -reach, reach))[None]
        pixels, first = kernels.joint_cells(*keys)[:2].numpy()
        self.sizes, self.shared, self.pred_sizes = Counter[int](), Counter[int](), Counter[int]()
        self.touching: dict[int, set[int]] = {}
        for count, ours, theirs in zip(
            pixels.tolist(), *(side.numpy().ravel()[first].tolist() for side in keys), strict=True
        ):
            if ours:
                self.pred_sizes[ours] += count
            if ours and theirs:
                self.touching.setdefault(abs(theirs), set()).add(ours)
            if theirs < 0:
                self.sizes[-theirs] += count
                self.shared[-theirs] += count * bool(ours)
        self.false = len(self.pred_sizes.keys() - set().union(*self.touching.values()))

    @cached_property
    def _ends(self) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
        return _boxes(self._preds), _boxes(self._lesions)

    def masks(self, lesion: int) -> tuple[np.ndarray, np.ndarray]:
        """A lesion's prediction and itself, in the box around both."""
        partners = list(self.touching[lesion])
        ends = np.concatenate([self._ends[1][lesion], *(self._ends[0][each] for each in partners)])
        box: Box = tuple(map(slice, ends.min(axis=0), ends.max(axis=0) + 1))
        preds = self._preds[box]
        return preds == partners[0] if len(partners) == 1 else np.isin(preds, partners), self._lesions[box] == lesion


class _Found(dict[tuple[int, int], _Lesions]):
    is_large = True


@shared
def _lesions_of(batch: Batch, dilation: int) -> _Found:
    """By pair and column, for the classes in either mask."""
    (preds, target), sizes = (codes.cpu().numpy() for codes in batch.maps), batch.class_sizes()
    places = (
        (pair, column)
        for pair, column in (sizes.predicted + sizes.actual).nonzero().tolist()
        if batch.labels[column] >= batch.first_class
    )
    return _Found(
        {(p, k): _Lesions(preds[p] == batch.labels[k], target[p] == batch.labels[k], dilation) for p, k in places}
    )


class LesionWise(Measure):
    """A mean over lesions."""

    has_classes, waits = True, True
    dilation: int = option(
        0, "How often the target is grown, to join the parts of a lesion and to find what touches it."
    )
    min_size: float = option(0.0, "A lesion of at most this area or volume, in the spacing's unit, is left out.")
    both_empty: float = option(math.nan, "The score where there is no lesion to average. NaN leaves it out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(
            dilation=whole_number("dilation", self.dilation, least=0), min_size=distance("min_size", self.min_size)
        )

    @abstractmethod
    def of_lesion(self, lesions: _Lesions, lesion: int, spacing: list[float]) -> float:
        """The score of one that is touched."""

    @abstractmethod
    def worst(self, diagonal: float) -> float:
        """That of a missed or a false one."""

    def count(self, batch: Batch) -> Rows:
        scores = np.full((batch.pairs, len(batch.labels)), self.both_empty)
        spacings, diagonals = batch.spacing().tolist(), batch.diagonal().tolist()
        for (pair, column), lesions in _lesions_of(batch, self.dilation).items():
            least = self.min_size * _SIZE_SLACK / math.prod(spacings[pair])
            kept = [lesion for lesion, size in lesions.sizes.items() if size > least]
            own = [self.of_lesion(lesions, lesion, spacings[pair]) for lesion in kept if lesion in lesions.touching]
            others, worst = len(kept) - len(own) + lesions.false, self.worst(diagonals[pair])
            if own or others:
                own += [worst] * (0 if math.isnan(worst) else others)
                scores[pair, column] = np.mean(own) if own else math.nan
        return {"score": torch.from_numpy(scores).to(batch.spacing())}


class LesionDiceMeasure(LesionWise):
    key, name = "lesion_dice", "Lesion-wise Dice"
    meaning = "The mean Dice of single lesions, where a missed or false one scores 0."
    higher_is_better, bounds = True, (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(both_empty=checked_both_empty(self.both_empty))

    def of_lesion(self, lesions: _Lesions, lesion: int, spacing: list[float]) -> float:
        predicted = sum(lesions.pred_sizes[each] for each in lesions.touching[lesion])
        return 2 * lesions.shared[lesion] / (predicted + lesions.sizes[lesion])

    def worst(self, diagonal: float) -> float:
        return 0.0


@documented(LesionDiceMeasure)
def lesion_dice(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    dilation: int = 0,
    min_size: float = 0.0,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The mean Dice over each image's true lesions and false components, for each class: (N, [C]).

    Examples:
        >>> lesion_dice(torch.tensor([[1, 1, 0, 1, 0, 0]]), torch.tensor([[1, 1, 0, 0, 0, 1]]))
        tensor([0.3333])
    """
    return score_images(
        LesionDiceMeasure(dilation=dilation, min_size=min_size, both_empty=both_empty),
        preds,
        target,
        num_classes,
        ignore_index,
        **options,
    )


@metric_class(LesionDiceMeasure)
class LesionDice(SegmentationMetric):
    """This is `functional.lesion_dice`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        dilation: int = 0,
        min_size: float = 0.0,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            LesionDiceMeasure(dilation=dilation, min_size=min_size, both_empty=both_empty),
            num_classes,
            ignore_index,
            average,
            **options,
        )


class LesionHD95Measure(LesionWise):
    key, name = "lesion_hd95", "Lesion-wise HD95"
    meaning = "The mean HD95 of single lesions, where a missed or false one gets the worst distance."
    higher_is_better, bounds, unit = False, (0, math.inf), "spacing"
    one_empty: float | None = option(
        None,
        "The distance of a missed or false lesion: by default the image's diagonal. NaN leaves it out; BraTS takes "
        "374.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(**checked_empty_distances(self.one_empty, self.both_empty))

    def of_lesion(self, lesions: _Lesions, lesion: int, spacing: list[float]) -> float:
        preds, target = (torch.from_numpy(mask.view(np.uint8))[None] for mask in lesions.masks(lesion))
        alone = Batch(preds, target, _BINARY[len(spacing)], [tuple(spacing)])
        return surface_distances(alone, True).percentiles(95, pooled=False)[0, :, 1].max().item()

    def worst(self, diagonal: float) -> float:
        return diagonal if self.one_empty is None else self.one_empty


@documented(LesionHD95Measure)
def lesion_hd95(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    dilation: int = 0,
    min_size: float = 0.0,
    one_empty: float | None = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The mean area-weighted HD95 over each image's true lesions and false components, for each class: (N, [C]).

    Examples:
        >>> lesion_hd95(torch.tensor([[1, 1, 0, 1, 0, 0]]), torch.tensor([[1, 1, 0, 0, 0, 1]]), one_empty=30)
        tensor([20.])
    """
    return score_images(
        LesionHD95Measure(dilation=dilation, min_size=min_size, one_empty=one_empty, both_empty=both_empty),
        preds,
        target,
        num_classes,
        ignore_index,
        **options,
    )


@metric_class(LesionHD95Measure)
class LesionHD95(SegmentationMetric):
    """This is `functional.lesion_hd95`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        dilation: int = 0,
        min_size: float = 0.0,
        one_empty: float | None = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(
            LesionHD95Measure(dilation=dilation, min_size=min_size, one_empty=one_empty, both_empty=both_empty),
            num_classes,
            ignore_index,
            average,
            **options,
        )
