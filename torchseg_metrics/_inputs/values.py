"""Scores and labels of any dtype to the label maps that kernels read."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.config import Config
from torchseg_metrics._inputs.faults import Fault, FaultLog
from torchseg_metrics._inputs.groups import group_table, masks_of
from torchseg_metrics._inputs.hints import Found
from torchseg_metrics._kernels.plain.labels import label_table, looked_up
from torchseg_metrics._kernels.plain.resizing import resized


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))


def winning_labels(preds: Tensor, size: Sequence[int], config: Config) -> Tensor:
    """Class scores as (N, 1, *size) labels, unreadable where one is NaN. Any other prediction as it is."""
    if config.multilabel or preds.shape[1] == 1:
        return preds
    if preds.shape[2:] != size:
        scores = preds.to(torch.bfloat16) if preds.itemsize == 1 else preds
        return kernels.resized_argmax(scores, size, config.align_corners, config.unreadable)[:, None]
    if preds.itemsize > 1:
        return kernels.argmax_labels(preds, config.unreadable)[:, None]
    # bfloat16 holds every 8-bit float. In strips, the copy stays as small as a few label maps.
    strips = preds.chunk(1 + preds.shape[1] // 8, dim=-2)
    return torch.cat([winning_labels(strip.to(torch.bfloat16), strip.shape[2:], config) for strip in strips], dim=-2)


def at_size(scores: Tensor, size: Sequence[int], config: Config) -> Tensor:
    """(N, C, *size) scores."""
    return scores if scores.shape[2:] == size else resized(scores, size, config.align_corners)


def _cut(scores: Tensor, config: Config) -> Tensor:
    """Binary labels, negative where a score is unreadable."""
    cut = _logit(config.threshold) if config.from_logits else config.threshold
    scores = scores.to(torch.bfloat16) if scores.itemsize == 1 else scores
    return kernels.threshold_labels(scores, cut, not config.from_logits, config.unreadable)


def _whole_labels(target: Tensor, log: FaultLog) -> Tensor:
    target = target.to(torch.bfloat16) if target.itemsize == 1 else target
    exact_below = 2 / torch.finfo(target.dtype).eps

    def bad() -> Tensor:
        fractional = target.frac() != 0  # The fraction of an infinity is NaN, which is not 0 either.
        config = log.config
        has_ids = config.any_ids or config.objects == "ids"
        if not has_ids and max(map(abs, config.target_map or [config.stored_classes - 1])) < exact_below:
            return fractional
        return fractional | ((target.abs() >= exact_below) & _counted(target, config))

    if log.config.validate_args:
        log.report(Fault.FRACTIONAL_TARGET, bad().any()[None].long(), lambda _: _found(target, bad(), target))
    return target.long()


def _found(values: Tensor, bad: Tensor, target: Tensor) -> Found:
    values = values.double() if values.is_floating_point() else values.long()
    return Found(values[bad][0].item(), values, target)


def _counted(target: Tensor, config: Config) -> Tensor:
    if not config.any_ids:
        return looked_up(target, config.stored_classes, config.target_table) <= config.stored_classes
    return (
        torch.ones_like(target, dtype=torch.bool)
        if config.void is None
        else _one_void(target.long(), config) != config.void
    )


def _one_void(ids: Tensor, config: Config) -> Tensor:
    for ignored in config.ignored[1:]:
        ids = ids.masked_fill(ids == ignored, config.ignored[0])
    return ids


def id_dtype(preds: Tensor, target: Tensor, ignored: Sequence[int]) -> torch.dtype:
    """The narrowest of the kernels' dtypes that holds both maps and the void labels."""
    ranges = [torch.iinfo(torch.uint8 if ids.dtype == torch.bool else ids.dtype) for ids in (preds, target)]
    least, most = min(*ignored, *(each.min for each in ranges)), max(*ignored, *(each.max for each in ranges))
    narrow = (
        dtype
        for dtype in (torch.uint8, torch.int32)
        if torch.iinfo(dtype).min <= least <= most <= torch.iinfo(dtype).max
    )
    return next(narrow, torch.int64)


def _encoded(preds: Tensor, target: Tensor, config: Config, channels: range) -> Sequence[Tensor]:
    target = target.flatten(0, 1)
    if config.groups is None:
        return kernels.encode_labels(preds, target, config.stored_classes, config.pred_table, config.target_table)
    groups = list(config.groups.values())[channels.start : channels.stop]
    tables = (group_table(config.target_table, config.stored_classes, members) for members in groups)
    own = zip(preds.unbind(dim=1), tables, strict=True)
    encoded = [kernels.encode_labels(channel, target[:, 0], 2, config.pred_table, table) for channel, table in own]
    return *masks_of([each[:2] for each in encoded]), torch.stack([each[2] for each in encoded]).sum(dim=0)


def label_maps(
    given: Tensor, preds: Tensor, target: Tensor, log: FaultLog, channels: range, codes: Sequence[Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Two contiguous (N, references, channels, ...) maps: codes, or with `any_ids` ids.

    `given` and `target` are as in `Arranged`, and `preds` are the former's `winning_labels`. `codes` are both
    sides' own, where panoptic input has them already.
    """
    config, size = log.config, target.shape[3:]
    fault = Fault.NAN_SCORE if given.is_floating_point() else Fault.PREDICTED_LABEL
    if preds.is_floating_point():
        given = at_size(given, size, config)
        preds, fault = _cut(given, config), Fault.NAN_SCORE if config.from_logits else Fault.PROBABILITY
    if target.is_floating_point():
        target = _whole_labels(target, log)

    def find(kind: Fault) -> Found:
        classes = config.stored_classes
        if kind == Fault.TARGET_LABEL:
            return _found(target, looked_up(target, classes, config.target_table) == classes, target)
        if kind == Fault.NAN_SCORE:
            return Found(math.nan, given, target)
        classes = 2 if config.multilabel else classes
        bad = (looked_up(preds, classes, config.pred_table) == classes)[:, None] & _counted(target, config)
        return _found(given, bad.any(dim=1), target)

    if config.label_count is None:
        if given.is_floating_point() and config.validate_args:
            unreadable = (preds == config.unreadable)[:, None]
            unreadable = unreadable if config.void is None else unreadable & _counted(target, config)
            log.report(fault, unreadable.view(torch.uint8).max()[None].long(), find)  # any() takes ten times as long
        dtype = id_dtype(preds, target, config.ignored)
        preds, target = (_one_void(ids.to(dtype), config) for ids in (preds, target))
        return preds[:, None].expand_as(target).contiguous(), target.contiguous()

    if codes is None:
        pred_codes, target_codes, counts = _encoded(preds, target, config, channels)
    else:
        classes = config.stored_classes
        table = label_table(classes, {classes + 1: classes + 1})
        pred_codes, target_codes, counts = kernels.encode_labels(
            codes[0], codes[1].flatten(0, 1), classes, table, table
        )
    if fault == Fault.PREDICTED_LABEL:
        log.report(fault, counts, find)
    else:
        log.report(Fault.TARGET_LABEL, counts[1:], find)
        log.report(fault, counts[:1], find)
    shape = *target.shape[:2], len(channels), *size
    return pred_codes.view(shape), target_codes.view(shape)
