"""From what users pass to compact label maps."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import constant

ANY_POSITIVE = -1


def code_dtype(classes: int) -> torch.dtype:
    """The dtype that holds every class, "no class" and void."""
    return torch.uint8 if classes + 1 <= 255 else torch.int32


def argmax_dtype(channels: int) -> torch.dtype:
    """The signed dtype that holds every channel's index."""
    return torch.int16 if channels <= 2**15 else torch.int32


def classes_in(preds: Tensor, target: Tensor, first_class: int, classes: int) -> list[int]:
    """The classes from ``first_class`` on that are in either map of codes. This waits for the device."""
    return [
        code for code in torch.cat([preds.unique(), target.unique()]).unique().tolist() if first_class <= code < classes
    ]


@primitive
def argmax_labels(scores: Tensor, unreadable: int) -> Tensor:
    """(N, C, ...) scores in any layout to (N, ...) labels: the first maximum, or ``unreadable`` at a NaN."""
    best, labels = scores.max(dim=1)
    return labels.masked_fill(best.isnan(), unreadable).to(argmax_dtype(scores.shape[1])).contiguous()


@primitive
def threshold_labels(scores: Tensor, cut: float, probabilities: bool, unreadable: int) -> Tensor:
    """Scores in any layout to int16 labels: 1 above ``cut``, compared in float32 at least.

    A NaN, or with ``probabilities`` a score outside [0, 1], gives ``unreadable``.
    """
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    readable = (scores >= 0) & (scores <= 1) if probabilities else ~scores.isnan()
    return (scores > cut).to(torch.int16).masked_fill(~readable, unreadable).contiguous()


def label_table(kept: int, codes: Mapping[int, int]) -> tuple[int, ...]:
    """How to read labels: by their ``codes`` or else, from 0 to below ``kept``, as they are. Any other is bad.

    With ``ANY_POSITIVE`` as ``kept``, 0 stays, and every label above it is 1.
    """
    labels = sorted(codes)
    return kept, *labels, *map(codes.__getitem__, labels)


def table_parts(table: Sequence[int]) -> tuple[int, Sequence[int], Sequence[int]]:
    """A ``label_table``'s ``kept``, its rising labels, and their codes."""
    return table[0], table[1 : len(table) // 2 + 1], table[len(table) // 2 + 1 :]


def looked_up(labels: Tensor, classes: int, table: Sequence[int]) -> Tensor:
    """int64 codes by a ``label_table``, with ``classes`` for a bad label."""
    labels, (kept, listed, codes) = labels.long(), table_parts(table)
    if kept == ANY_POSITIVE:
        found = labels.clamp(max=1).where(labels >= 0, classes)
    else:
        found = labels.where((labels >= 0) & (labels < kept), classes)
    if len(listed) < 2:
        return found.masked_fill(labels == listed[0], codes[0]) if listed else found
    known, their_codes = constant(table[1:], torch.int64, labels.device).view(2, -1)
    places = torch.searchsorted(known, labels.contiguous()).clamp(max=len(known) - 1)
    return their_codes[places].where(known[places] == labels, found)


@primitive
def encode_labels(
    preds: Tensor, target: Tensor, classes: int, pred_table: Sequence[int], target_table: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Integer or bool labels, (N, ...) and (N * A, ...) for A references, to two (N * A, ...) code maps.

    Each side has a ``label_table``, whose code for void means "no class" in a prediction. The third result counts
    the bad labels, in the prediction and in the target. Such a prediction becomes "no class" and such a target void,
    so that no later kernel can write out of bounds.
    """
    preds = looked_up(preds, classes, pred_table).repeat_interleave(len(target) // len(preds), dim=0)
    target = looked_up(target, classes, target_table)
    has_class, bad_preds, valid, bad_target = preds < classes, preds == classes, target < classes, target == classes
    preds = preds.where(has_class, classes).where(valid, classes + 1)
    target = target.where(valid, classes + 1)
    faults = torch.stack([(bad_preds & valid).sum(), bad_target.sum()])
    return preds.to(code_dtype(classes)).contiguous(), target.to(code_dtype(classes)).contiguous(), faults


@primitive
def image_extents(target: Tensor, void: int) -> Tensor:
    """Each image's size without its trailing void: int64 (N, dims), zeros if it is all void."""
    valid = target != void
    extents = []
    for axis in range(1, target.ndim):
        used = valid.movedim(axis, 1).flatten(2).any(dim=2)
        extents.append((used * torch.arange(1, target.shape[axis] + 1, device=target.device)).amax(dim=1))
    return torch.stack(extents, dim=1)


@primitive
def encode_segments(
    labels: Tensor, instances: Tensor, classes: int, table: Sequence[int], stuff: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The ``looked_up`` codes of one side's labels, and int32 or int64 keys: ``instance * (classes + 2) + code``.

    The instance counts as 0 for the codes in ``stuff``, and for those that are no class.
    """
    codes = looked_up(labels, classes, table)
    has_instances = [code < classes and code not in stuff for code in range(classes + 2)]
    keys = instances.long() * constant(has_instances, torch.bool, labels.device)[codes]
    return codes.to(code_dtype(classes)).contiguous(), keys.mul_(classes + 2).add_(codes).contiguous()
