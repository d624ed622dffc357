"""HOSUR (Simfukwe, Peng, Li and Kunda): how far apart the HOG and SURF features of two boundary maps are."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor, nn

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import flag
from torchseg_metrics._inputs.pairs import shared
from torchseg_metrics._kernels.hog_rule import BLOCK_FEATURES
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.hog import CELL
from torchseg_metrics._kernels.surf_layout import RESPONSE_THRESHOLD
from torchseg_metrics.features.patches import PatchDescriptor
from torchseg_metrics.features.surf import describe, dominant_angles, keypoint_count, unit_length
from torchseg_metrics.functional._measure import score_images, split_options
from torchseg_metrics.functional.partition import Partition


class HosurOptions(InputOptions, total=False):
    """HOSUR's options, beside the input options.

    Attributes:
        max_keypoints: How many of the target's strongest keypoints are described. Default 128.
        upright: ``False`` turns each window to its dominant orientation in the target's map, for both maps.
            Default ``True``, since the maps are aligned and a rotation is an error.
        descriptor: A kornia patch descriptor, such as ``SIFTDescriptor(32)``, to use in SURF's place.
    """

    max_keypoints: int
    upright: bool
    descriptor: nn.Module | None


@shared
def _hog_difference(pairs: Pairs) -> Tensor:
    """Y1, (P,)."""
    extents = pairs.extents()
    counts = kernels.gradient_counts(pairs.edge_flags().flatten(0, 1), extents.repeat(2, 1))
    blocks = ((extents - 1) // CELL).clamp(min=1)
    return kernels.hog_difference(counts.unflatten(0, (2, -1)), blocks) / (blocks.prod(dim=1) * BLOCK_FEATURES)


@dataclass(frozen=True, kw_only=True)
class HosurMeasure(Partition):
    only_2d: ClassVar[bool] = True

    max_keypoints: int = 128
    upright: bool = True
    descriptor: Any = None

    def __post_init__(self) -> None:
        self._keep(max_keypoints=keypoint_count(self.max_keypoints), upright=flag("upright", self.upright))
        if self.descriptor is not None:
            self._keep(descriptor=PatchDescriptor(self.descriptor))

    def _surf_difference(self, pairs: Pairs) -> Tensor:
        """Y2, (P,)."""
        flags = pairs.edge_flags()
        keypoints = kernels.boundary_keypoints(flags[1], pairs.extents(), self.max_keypoints, RESPONSE_THRESHOLD)
        if self.upright and self.descriptor is None:
            sums = kernels.boundary_haar_sums(flags.flatten(0, 1), keypoints.repeat(2, 1, 1))
            predicted, actual = unit_length(sums).chunk(2)
        else:
            maps = flags & BETWEEN_LABELS
            angles = None if self.upright else dominant_angles(maps[1], keypoints)
            predicted, actual = (describe(side, keypoints, angles, self.descriptor) for side in maps)
        used = keypoints[..., 0].count_nonzero(dim=1).clamp(min=1)
        return (predicted - actual).square().sum(dim=(1, 2)) / (used * actual.shape[2])

    def part_scores(self, pairs: Pairs) -> Tensor:
        """(N, A, 2, 1): Y1 and Y2."""
        both = torch.stack([_hog_difference(pairs), self._surf_difference(pairs)], dim=1)
        return pairs.by_image(both).where(pairs.has_pixels()[:, :, None], math.nan)

    def scores(self, pairs: Pairs) -> Tensor:
        return self.part_scores(pairs).mean(dim=2)


def hosur(preds: Images, target: Images, **options: Unpack[HosurOptions]) -> Tensor:
    """``(Y1 + Y2) / 2`` of ``hosur_parts`` (eq. 13). (N,), best at 0. Renaming regions changes nothing.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> hosur([7 - target, 0 * target], [target, target])
        tensor([0.0000, 0.2513])
    """
    measure, inputs = split_options(HosurMeasure, options)
    return score_images(measure, preds, target, inputs)


def hosur_parts(preds: Images, target: Images, **options: Unpack[HosurOptions]) -> Tensor:
    """Y1 and Y2 (eqs. 11-12) of the two boundary maps: (N, 2).

    Y1 is the mean squared difference of ``features.hog``. Y2 is that of ``features.surf_descriptors``, both
    taken at the target's keypoints, and is 0 if the target has none.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> hosur_parts(0 * target, target)
        tensor([[0.4870, 0.0156]])
    """
    measure, inputs = split_options(HosurMeasure, options)
    return score_images(measure, preds, target, inputs, measure.part_scores)
