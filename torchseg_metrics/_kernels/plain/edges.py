"""Boundaries, surfaces and bands of all classes at once."""

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive

# A pixel's flags. The boundary map is the first; a class's surface is its pixels with either.
BETWEEN_LABELS = 1
AT_OUTSIDE = 2


def positions(like: Tensor, axis: int) -> Tensor:
    """Each element's index along ``axis``, shaped to broadcast against ``like``."""
    shape = [1] * like.ndim
    shape[axis] = -1
    return torch.arange(like.shape[axis], device=like.device).view(shape)


def _look_back(labels: Tensor, valid: Tensor, axis: int) -> Tensor:
    """The flags that the previous valid pixel along ``axis`` gives each pixel."""
    last_valid = positions(labels, axis).where(valid, -1).cummax(axis).values
    previous = last_valid.roll(1, axis).where(positions(labels, axis) > 0, -1)
    differs = labels != labels.gather(axis, previous.clamp(min=0).expand_as(labels))
    return differs.to(torch.uint8).masked_fill(previous < 0, AT_OUTSIDE)


@primitive
def edge_flags(preds: Tensor, target: Tensor, void: int | None) -> Tensor:
    """uint8 (2, N, ...) flags of the prediction and the target, from face neighbours seen through void.

    Labels are codes or any ids; only the target marks ``void``, whose pixels have no flag.
    """
    labels = torch.stack([preds, target])
    valid = torch.ones_like(labels[1:], dtype=torch.bool) if void is None else labels[1:] != void
    flags = torch.zeros_like(labels, dtype=torch.uint8)
    for axis in range(2, labels.ndim):
        flags |= _look_back(labels, valid, axis)
        flags |= _look_back(labels.flip(axis), valid.flip(axis), axis).flip(axis)
    return flags * valid


@primitive
def band_labels(labels: Tensor, widths: Tensor, classes: int) -> Tensor:
    """Codes, with "no class" wherever a square or cube of one code reaches ``widths`` pixels each way.

    ``widths`` is int64 (N,), and at least 1. Nothing outside the map has any code.
    """
    reach = widths.view(-1, *[1] * (labels.ndim - 1))
    core = labels.long()
    for axis in range(1, labels.ndim):
        index, last = positions(core, axis), core.shape[axis] - 1
        changes = (core != core.roll(1, axis)).cumsum(axis)
        before, after = (index - reach).expand_as(core), (index + reach).expand_as(core)
        uniform = changes.gather(axis, before.clamp(min=0)) == changes.gather(axis, after.clamp(max=last))
        core = core.where(uniform & (before >= 0) & (after <= last), -1)
    return labels.masked_fill(core >= 0, classes)
