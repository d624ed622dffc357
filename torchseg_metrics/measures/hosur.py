"""HOSUR (Simfukwe, Peng, Li and Kunda): how far apart the HOG and SURF features of two boundary maps are."""

import math
from typing import Any, Literal, NamedTuple, Unpack

import torch
from torch import Tensor, nn

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import (
    Batch,
    IgnoreIndex,
    Images,
    InputOptions,
    OtherInputOptions,
    option,
    reading,
    shared,
)
from torchseg_metrics._inputs.checks import flag, one_of
from torchseg_metrics._kernels.hog_rule import BLOCK_FEATURES
from torchseg_metrics._kernels.numbers import in_serial_pieces
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.hog import CELL
from torchseg_metrics._kernels.surf_layout import RESPONSE_THRESHOLD
from torchseg_metrics.core.catalogue import metric_class, register_variant
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.features.patches import PatchDescriptor
from torchseg_metrics.features.surf import describe, dominant_angles, keypoint_count, unit_length
from torchseg_metrics.measures._relative import CanBeRelative
from torchseg_metrics.measures._scale import Scale, checked_scale, subsampled

PARTS = "hog", "surf"
Part = Literal["hog", "surf"]


class HosurOptions(InputOptions, total=False):
    """The keywords of `hosur`, for annotating a dict of them."""

    max_keypoints: int
    upright: bool
    descriptor: nn.Module | None
    scale: Scale
    relative: bool


@shared
def _hog_cells(batch: Batch) -> Tensor:
    counts = kernels.gradient_counts(batch.edge_flags().flatten(0, 1), torch.cat([batch.extents()] * 2))
    return counts.unflatten(0, (2, -1))


@shared
def _hog_blocks(batch: Batch) -> Tensor:
    return ((batch.extents() - 1) // CELL).clamp(min=1)


@reading
def _hog_sum(batch: Batch, scale: Scale, of_blank: bool) -> Tensor:
    small = subsampled(batch, scale)
    cells = _hog_cells(small)
    cells = torch.stack([torch.zeros_like(cells[1]), cells[1]]) if of_blank else cells
    return kernels.hog_difference(cells, _hog_blocks(small))


@reading
def _hog_grid(batch: Batch, scale: Scale) -> Tensor:
    return _hog_blocks(subsampled(batch, scale))


def _hog_difference(batch: Batch, scale: Scale, of_blank: bool) -> Tensor:
    """Y1, (P,)."""
    # Not prod, which CUDA compiles at run time, and cannot for a card that is newer than its toolkit.
    rows, columns = _hog_grid(batch, scale).unbind(dim=1)
    return _hog_sum(batch, scale, of_blank) / (rows * columns * BLOCK_FEATURES)


@reading
def _sampled_extents(batch: Batch, scale: Scale) -> Tensor:
    return subsampled(batch, scale).extents()


class _Described(NamedTuple):
    """The (P, keypoints, D) vectors of both maps at the target's keypoints, and where those lie."""

    predicted: Tensor
    actual: Tensor
    keypoints: Tensor
    angles: Tensor | None = None


@shared
def _described(batch: Batch, max_keypoints: int, upright: bool, descriptor: PatchDescriptor | None) -> _Described:
    flags = batch.edge_flags()
    keypoints = kernels.boundary_keypoints(flags[1], batch.extents(), max_keypoints, RESPONSE_THRESHOLD)
    if upright and descriptor is None:
        sums = kernels.boundary_haar_sums(flags.flatten(0, 1), torch.cat([keypoints] * 2))
        predicted, actual = in_serial_pieces(unit_length, sums).chunk(2)
        return _Described(predicted, actual, keypoints)
    maps = flags & BETWEEN_LABELS
    angles = None if upright else dominant_angles(maps[1], keypoints)
    predicted, actual = (describe(side, keypoints, angles, descriptor) for side in maps)
    return _Described(predicted, actual, keypoints, angles)


@reading
def _surf_sum(batch: Batch, scale: Scale, of_blank: bool, *options: Any) -> Tensor:
    """Over the keypoints, of the mean squared difference of their two vectors."""
    small = subsampled(batch, scale)
    (predicted, actual, keypoints, angles), descriptor = _described(small, *options), options[-1]
    if of_blank:
        no_boundary = torch.zeros_like(small.edge_flags()[0])
        predicted = torch.zeros_like(actual) if descriptor is None else descriptor(no_boundary, keypoints, angles)
    return in_serial_pieces(lambda a, b: (a - b).square().sum(dim=(1, 2)), predicted, actual) / actual.shape[2]


@reading
def _keypoint_count(batch: Batch, scale: Scale, *options: Any) -> Tensor:
    return _described(subsampled(batch, scale), *options).keypoints[..., 0].count_nonzero(dim=1)


def _surf_difference(batch: Batch, scale: Scale, of_blank: bool, *options: Any) -> Tensor:
    """Y2, (P,)."""
    return _surf_sum(batch, scale, of_blank, *options) / _keypoint_count(batch, scale, *options).clamp(min=1)


class HosurMeasure(CanBeRelative):
    key, name = "hosur", "HOSUR"
    meaning = "How much the local shapes (HOG) and the corners (SURF) of the two maps' boundaries differ."
    bounds, reads, only_2d, uses_spacing = (0, math.inf), "ids", True, False

    part: Part | None = option(None, '"hog" for Y1 or "surf" for Y2, in place of their mean.')
    max_keypoints: int = option(128, "How many of the target's strongest keypoints are described.")
    upright: bool = option(
        True,
        "False turns each window to its dominant orientation in the target's map, for both maps. The maps are "
        "aligned, so by default a rotation is an error.",
    )
    descriptor: Any = option(None, "A kornia patch descriptor, such as SIFTDescriptor(32), to use in SURF's place.")
    scale: Scale = option(
        "auto",
        'Score every k-th row and column. "auto" takes each image\'s diagonal over 578, which gives the size of the '
        "paper's images; 1 reads every pixel.",
        former=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("part", self.part, (None, *PARTS))
        self._keep(max_keypoints=keypoint_count(self.max_keypoints), upright=flag("upright", self.upright))
        self._keep(scale=checked_scale(self.scale))
        if not isinstance(self.descriptor, PatchDescriptor | None):
            self._keep(descriptor=PatchDescriptor(self.descriptor))

    def _parts(self, batch: Batch, of_blank: bool) -> Tensor:
        """(P, parts). NaN where only void was sampled."""
        parts, options = [], (self.max_keypoints, self.upright, self.descriptor)
        if self.part != "surf":
            parts.append(_hog_difference(batch, self.scale, of_blank))
        if self.part != "hog":
            parts.append(_surf_difference(batch, self.scale, of_blank, *options))
        return torch.stack(parts, dim=1).where(_sampled_extents(batch, self.scale)[:, :1] > 0, math.nan)

    def errors(self, batch: Batch, *, of_blank: bool) -> Tensor:
        return self._parts(batch, of_blank).mean(dim=1)


class _BothParts(HosurMeasure):
    score_axes = (len(PARTS),)

    def errors(self, batch: Batch, *, of_blank: bool) -> Tensor:
        return self._parts(batch, of_blank)


@documented(HosurMeasure)
def hosur(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    part: Part | None = None,
    max_keypoints: int = 128,
    upright: bool = True,
    descriptor: nn.Module | None = None,
    scale: Scale = "auto",
    relative: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`(Y1 + Y2) / 2` of `hosur_parts` (eq. 13). (N,), best at 0. Renaming regions changes nothing.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> hosur([7 - target, 0 * target], [target, target])
        tensor([0.0000, 0.2513])
    """
    measure = HosurMeasure(
        part=part, max_keypoints=max_keypoints, upright=upright, descriptor=descriptor, scale=scale, relative=relative
    )
    return measure.of_images(preds, target, {"num_classes": num_classes, "ignore_index": ignore_index, **options})


@documented(HosurMeasure)
def hosur_parts(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    max_keypoints: int = 128,
    upright: bool = True,
    descriptor: nn.Module | None = None,
    scale: Scale = "auto",
    relative: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Y1 and Y2 (eqs. 11-12) of the two boundary maps: (N, 2).

    Y1 is the mean squared difference of `features.hog`. Y2 is that of `features.surf_descriptors`, both
    taken at the target's keypoints, and is 0 if the target has none.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> hosur_parts(0 * target, target)
        tensor([[0.4870, 0.0156]])
    """
    measure = _BothParts(
        max_keypoints=max_keypoints, upright=upright, descriptor=descriptor, scale=scale, relative=relative
    )
    return measure.parts_of_images(preds, target, {"num_classes": num_classes, "ignore_index": ignore_index, **options})


@metric_class(HosurMeasure)
class HOSUR(SegmentationMetric):
    """This is the mean `functional.hosur`.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> HOSUR()(0 * target, target)
        tensor(0.2513)
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        part: Part | None = None,
        max_keypoints: int = 128,
        upright: bool = True,
        descriptor: nn.Module | None = None,
        scale: Scale = "auto",
        relative: bool = False,
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = HosurMeasure(
            part=part,
            max_keypoints=max_keypoints,
            upright=upright,
            descriptor=descriptor,
            scale=scale,
            relative=relative,
        )
        super().__init__(measure, num_classes, ignore_index, **options)


register_variant(HOSUR, "hosur_hog", "HOSUR's Y1", "How much the boundaries' local shapes (HOG) differ.", part="hog")
register_variant(HOSUR, "hosur_surf", "HOSUR's Y2", "How much the boundaries' corners (SURF) differ.", part="surf")
register_variant(HOSUR, "relative_hosur", "Relative HOSUR", "HOSUR as a share of a blank prediction's.", relative=True)
