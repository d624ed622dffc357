"""`scale`, which brings an image of any size to that of the two papers' pictures."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, shared
from torchseg_metrics._inputs.checks import whole_number

Scale: TypeAlias = int | Literal["auto"]

_DIAGONAL = 578  # of the HOSUR paper's 481x321 images


def checked_scale(scale: Any) -> Scale:
    if isinstance(scale, str) and scale == "auto":
        return "auto"
    try:
        return whole_number("scale", scale, least=1)
    except ValueError:
        raise ValueError(f'scale must be "auto" or a whole number of at least 1, got {scale!r}.') from None


def _rounded(diagonal: Any) -> Any:
    """floor(diagonal / 578 + 1/2), from a whole diagonal, so that no device can round a tie the other way."""
    return (diagonal + _DIAGONAL // 2) // _DIAGONAL


class Steps(NamedTuple):
    """The scale k of each pair."""

    each: Tensor | None
    """int64 (P,), or None if all have the `most`."""
    most: int


@shared
def steps(batch: Batch, scale: Scale) -> Steps:
    """Padding shows only on the device, so elsewhere than on the CPU the canvas bounds k."""
    if scale != "auto":
        return Steps(None, scale)
    most = max(1, _rounded(math.isqrt(sum(side * side for side in batch.target.shape[1:]))))
    if most == 1 or not batch.may_be_padded:
        return Steps(None, most)
    each = _rounded(batch.diagonal(in_pixels=True).long()).clamp_(min=1)
    if not each.is_cpu:
        return Steps(each, most)
    found = set(each.tolist())
    return Steps(each if len(found) > 1 else None, max(found))


def _most_samples(length: int, step: Steps) -> int:
    """How many samples an axis of the canvas can have, whatever the padding."""
    if step.each is None:
        return max(1, len(range(step.most // 2, length, step.most)))
    ends = ((k, min(length, k * _DIAGONAL + _DIAGONAL // 2)) for k in range(1, step.most + 1))
    return max(len(range(k // 2, end, k)) for k, end in ends)


@shared
def _subsampled(batch: Batch, scale: Scale) -> Batch:
    step = steps(batch, scale)
    step = step._replace(most=min(step.most, 2 * max(batch.target.shape[1:])))  # More take the same last pixels.
    size = [_most_samples(length, step) for length in batch.target.shape[1:]]
    return batch.with_maps(
        *kernels.sample_labels(*batch.maps, batch.extents(), *step, size, batch.config.void).unbind()
    )


def subsampled(batch: Batch, scale: Scale) -> Batch:
    """The labels at rows and columns k // 2, k // 2 + k, ... of each unpadded pair."""
    return batch if steps(batch, scale).most == 1 else _subsampled(batch, scale)
