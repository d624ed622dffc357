"""HOSUR (Simfukwe, Peng, Li and Kunda): how far apart the HOG and SURF features of two boundary maps are."""

import math
from typing import Any, Unpack

from torch import Tensor, nn

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, Images, InputOptions, OtherInputOptions, option, shared
from torchseg_metrics._inputs.checks import flag
from torchseg_metrics._kernels.hog_rule import BLOCK_FEATURES
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.hog import CELL
from torchseg_metrics._kernels.surf_layout import RESPONSE_THRESHOLD
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Measure, Rows
from torchseg_metrics.core.metric import OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images, side_by_side
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.features.patches import PatchDescriptor
from torchseg_metrics.features.surf import describe, dominant_angles, keypoint_count, unit_length


class HosurOptions(InputOptions, total=False):
    """The keywords of `hosur`, for annotating a dict of them."""

    max_keypoints: int
    upright: bool
    descriptor: nn.Module | None


@shared
def _hog_difference(batch: Batch) -> Tensor:
    """Y1, (P,)."""
    extents = batch.extents()
    counts = kernels.gradient_counts(batch.edge_flags().flatten(0, 1), extents.repeat(2, 1))
    blocks = ((extents - 1) // CELL).clamp(min=1)
    # Not prod, which CUDA compiles at run time, and cannot for a card that is newer than its toolkit.
    features = blocks[:, 0] * blocks[:, 1] * BLOCK_FEATURES
    return kernels.hog_difference(counts.unflatten(0, (2, -1)), blocks) / features


class HosurMeasure(Measure):
    key, name = "hosur", "HOSUR"
    meaning = "How much the local shapes (HOG) and the corners (SURF) of the two maps' boundaries differ."
    higher_is_better, bounds, reads, only_2d, uses_spacing = False, (0, math.inf), "ids", True, False

    max_keypoints: int = option(128, "How many of the target's strongest keypoints are described.")
    upright: bool = option(
        True,
        "False turns each window to its dominant orientation in the target's map, for both maps. The maps are "
        "aligned, so by default a rotation is an error.",
    )
    descriptor: Any = option(None, "A kornia patch descriptor, such as SIFTDescriptor(32), to use in SURF's place.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(max_keypoints=keypoint_count(self.max_keypoints), upright=flag("upright", self.upright))
        if not isinstance(self.descriptor, PatchDescriptor | None):
            self._keep(descriptor=PatchDescriptor(self.descriptor))

    def _surf_difference(self, batch: Batch) -> Tensor:
        """Y2, (P,)."""
        flags = batch.edge_flags()
        keypoints = kernels.boundary_keypoints(flags[1], batch.extents(), self.max_keypoints, RESPONSE_THRESHOLD)
        if self.upright and self.descriptor is None:
            sums = kernels.boundary_haar_sums(flags.flatten(0, 1), keypoints.repeat(2, 1, 1))
            predicted, actual = unit_length(sums).chunk(2)
        else:
            maps = flags & BETWEEN_LABELS
            angles = None if self.upright else dominant_angles(maps[1], keypoints)
            predicted, actual = (describe(side, keypoints, angles, self.descriptor) for side in maps)
        used = keypoints[..., 0].count_nonzero(dim=1).clamp(min=1)
        return (predicted - actual).square().sum(dim=(1, 2)) / (used * actual.shape[2])

    def count(self, batch: Batch) -> Rows:
        return {"hog": _hog_difference(batch), "surf": self._surf_difference(batch)}

    def score(self, rows: Rows) -> Tensor:
        return (rows["hog"] + rows["surf"]) / 2


@documented(HosurMeasure)
def hosur(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: int | None = None,
    max_keypoints: int = 128,
    upright: bool = True,
    descriptor: nn.Module | None = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """`(Y1 + Y2) / 2` of `hosur_parts` (eq. 13). (N,), best at 0. Renaming regions changes nothing.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.long)
        >>> target[24:72, 32:96] = 1
        >>> hosur([7 - target, 0 * target], [target, target])
        tensor([0.0000, 0.2513])
    """
    measure = HosurMeasure(max_keypoints=max_keypoints, upright=upright, descriptor=descriptor)
    return score_images(measure, preds, target, num_classes, ignore_index, **options)


@documented(HosurMeasure)
def hosur_parts(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: int | None = None,
    max_keypoints: int = 128,
    upright: bool = True,
    descriptor: nn.Module | None = None,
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
    measure = HosurMeasure(max_keypoints=max_keypoints, upright=upright, descriptor=descriptor)
    return score_images(measure, preds, target, num_classes, ignore_index, side_by_side, **options)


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
        ignore_index: int | None = None,
        max_keypoints: int = 128,
        upright: bool = True,
        descriptor: nn.Module | None = None,
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = HosurMeasure(max_keypoints=max_keypoints, upright=upright, descriptor=descriptor)
        super().__init__(measure, num_classes, ignore_index, **options)
