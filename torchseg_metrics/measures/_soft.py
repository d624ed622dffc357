"""What the measures of soft maps share: the probabilities, and the few passes over them."""

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, Config, option, shared
from torchseg_metrics._inputs.checks import flag
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.soft import LEVELS
from torchseg_metrics.core.measure import Measure

_JUST_BELOW = 1e-7


def _flat_target(batch: Batch) -> Tensor:
    return batch.target.flatten(1, -2)


@shared
def _given(batch: Batch) -> Tensor:
    """(P, H, W) probabilities, with a volume's slices one below the other. A mask's are 0 and 1."""
    if not batch.has_scores:
        return (batch.preds == 1).flatten(1, -2).float()
    scores = batch.scores().flatten(2, -2)
    scores = scores if scores.dtype == torch.float64 else scores.float()
    if scores.shape[1] > 2 or (scores.shape[1] == 2 and not batch.config.from_logits):
        raise ValueError(
            f"A measure of soft maps needs the object's probability, but preds has {scores.shape[1]} channels. For the "
            "logits of two classes pass from_logits=True; otherwise pass the object's channel, such as preds[:, 1]."
        )
    own = scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]
    return (own.sigmoid() if batch.config.from_logits else own).contiguous()


@shared
def _ranges(batch: Batch) -> tuple[Tensor, Tensor]:
    return kernels.score_ranges(_given(batch), _flat_target(batch))


@shared
def probabilities(batch: Batch, stretch: bool) -> Tensor:
    """(P, H, W), in float32 or float64. On void they mean nothing."""
    if not stretch:
        return _given(batch)
    least, most = _ranges(batch)[0][..., None, None].unbind(dim=1)
    varies = most > least
    return (_given(batch) - least.where(varies, 0)).div_((most - least).where(varies, 1))


@shared
def histograms(batch: Batch, stretch: bool) -> Tensor:
    """(P, 2, LEVELS) floats: the background's and the object's pixels at each level."""
    return widen(kernels.score_histograms(probabilities(batch, stretch), _flat_target(batch)))


@shared
def quadrants(batch: Batch, stretch: bool) -> tuple[Tensor, Tensor]:
    """`quadrant_moments` around the object's centroid, which belongs to the first quadrant."""
    sums = widen(_ranges(batch)[1])
    corners = (sums[:, 1:] / sums[:, :1].clamp(min=1)).round().long() + 1
    return kernels.quadrant_moments(probabilities(batch, stretch), _flat_target(batch), corners)


@shared
def moments(batch: Batch, stretch: bool) -> Tensor:
    """(P, 2, 3): for the background and the object, the sums of the probabilities' powers 0, 1 and 2."""
    return quadrants(batch, stretch)[0].sum(dim=(1, 2))


def at_or_above(counts: Tensor) -> Tensor:
    """From (..., LEVELS) histograms, the pixels that each cut takes."""
    return counts.flip(-1).cumsum(dim=-1).flip(-1)


@shared
def taken_by_adaptive_cut(batch: Batch, stretch: bool) -> Tensor:
    """(P, 2, 1): the background's and the object's pixels with at least twice the mean probability, or with 1."""
    scores, (pixels, total, _) = probabilities(batch, stretch), moments(batch, stretch).sum(dim=1).unbind(dim=1)
    is_taken = scores >= (2 * total / pixels).clamp(max=1).to(scores.dtype)[:, None, None]
    return widen(kernels.joint_counts(is_taken.view(torch.uint8), _flat_target(batch), (0, 1, 0))[..., 1:])


def threshold_of(level: Tensor) -> Tensor:
    """The `threshold` option that takes a level from 1 on, and all above it."""
    return widen(level) / (LEVELS - 1) - _JUST_BELOW


def best_level(curve: Tensor) -> Tensor:
    """Where a (..., LEVELS) curve is highest. Level 0 takes every pixel, which no threshold does."""
    return curve[..., 1:].nan_to_num(-torch.inf).argmax(dim=-1) + 1


class OfSoftMaps(Measure):
    """A measure of one object's probabilities."""

    reads, uses_spacing = "scores", False
    higher_is_better, bounds = True, (0, 1)
    stretch: bool = option(
        False, "First scale each image's probabilities to the range 0 to 1, unless they are all equal."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(stretch=flag("stretch", self.stretch))

    def refusal(self, config: Config) -> str | None:
        if (config.num_classes or 2) > 2 or config.has_channels:
            return "is for one object's soft map. Pass one class's scores and its mask, without classes or groups."
        return super().refusal(config)
