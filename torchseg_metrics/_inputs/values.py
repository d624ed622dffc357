"""Scores and labels of any dtype to the label maps that kernels read."""

import math

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.config import Config
from torchseg_metrics._inputs.faults import Fault, FaultLog
from torchseg_metrics._inputs.hints import Found


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))


def _unreadable(config: Config) -> int:
    return -2 if config.ignore_index == -1 else -1


def winning_labels(preds: Tensor, config: Config) -> Tensor:
    """Class scores as (N, 1, ...) labels, negative where one is NaN. Any other prediction as it is."""
    if config.multilabel or preds.shape[1] == 1:
        return preds
    if preds.itemsize > 1:
        return kernels.argmax_labels(preds, _unreadable(config))[:, None]
    # bfloat16 holds every 8-bit float. In strips, the copy stays as small as a few label maps.
    strips = preds.chunk(1 + preds.shape[1] // 8, dim=-2)
    return torch.cat([winning_labels(strip.to(torch.bfloat16), config) for strip in strips], dim=-2)


def _cut(scores: Tensor, config: Config) -> Tensor:
    """Binary labels, negative where a score is unreadable."""
    cut = _logit(config.threshold) if config.from_logits else config.threshold
    scores = scores.to(torch.bfloat16) if scores.itemsize == 1 else scores
    return kernels.threshold_labels(scores, cut, not config.from_logits, _unreadable(config))


def _whole_labels(target: Tensor, log: FaultLog) -> Tensor:
    target = target.to(torch.bfloat16) if target.itemsize == 1 else target
    exact_below = 2 / torch.finfo(target.dtype).eps

    def bad() -> Tensor:
        fractional = target.frac() != 0  # The fraction of an infinity is NaN, which is not 0 either.
        if (log.config.label_count or math.inf) <= exact_below:
            return fractional
        return fractional | ((target.abs() >= exact_below) & _counted(target, log.config))

    if log.config.validate_args:
        log.report(Fault.FRACTIONAL_TARGET, bad().any()[None].long(), lambda _: _found(target, bad(), target))
    return target.long()


def _found(values: Tensor, bad: Tensor, target: Tensor) -> Found:
    values = values.double() if values.is_floating_point() else values.long()
    return Found(values[bad][0].item(), values, target)


def _counted(labels: Tensor, config: Config) -> Tensor:
    if config.ignore_index is None:
        return torch.ones_like(labels, dtype=torch.bool)
    return labels.long() != config.ignore_index


def _out_of_range(labels: Tensor, config: Config) -> Tensor:
    return ((labels.long() < 0) | (labels.long() >= (config.label_count or 2**31))) & _counted(labels, config)


def _id_dtype(preds: Tensor, target: Tensor, void: int) -> torch.dtype:
    """The narrowest of the kernels' dtypes that holds both maps and the void label."""
    ranges = [torch.iinfo(torch.uint8 if ids.dtype == torch.bool else ids.dtype) for ids in (preds, target)]
    least, most = min(void, *(each.min for each in ranges)), max(void, *(each.max for each in ranges))
    narrow = (
        dtype
        for dtype in (torch.uint8, torch.int32)
        if torch.iinfo(dtype).min <= least <= most <= torch.iinfo(dtype).max
    )
    return next(narrow, torch.int64)


def label_maps(given: Tensor, preds: Tensor, target: Tensor, log: FaultLog) -> tuple[Tensor, Tensor]:
    """Two contiguous (N, references, channels, ...) maps: codes, or with `any_ids` ids.

    `given` and `target` are as in `Arranged`, and `preds` are the former's `winning_labels`.
    """
    config = log.config
    fault = Fault.NAN_SCORE if given.is_floating_point() else Fault.PREDICTED_LABEL
    if preds.is_floating_point():
        preds, fault = _cut(preds, config), Fault.NAN_SCORE if config.from_logits else Fault.PROBABILITY
    if target.is_floating_point():
        target = _whole_labels(target, log)

    def find(kind: Fault) -> Found:
        if kind == Fault.TARGET_LABEL:
            return _found(target, _out_of_range(target, config), target)
        bad = _out_of_range(preds, config)[:, None] & _counted(target, config)
        return _found(given, bad.any(dim=1).expand_as(given), target)

    if config.label_count is None:
        if given.is_floating_point() and config.validate_args:
            unreadable = (preds == _unreadable(config))[:, None] & _counted(target, config)
            log.report(fault, unreadable.any()[None].long(), find)
        dtype = _id_dtype(preds, target, config.ignore_index or 0)
        return preds.to(dtype)[:, None].expand_as(target).contiguous(), target.to(dtype).contiguous()

    pred_codes, target_codes, counts = kernels.encode_labels(
        preds, target.flatten(0, 1), config.label_count, config.ignore_index
    )
    if fault == Fault.PREDICTED_LABEL:
        log.report(fault, counts, find)
    else:
        log.report(Fault.TARGET_LABEL, counts[1:], find)
        log.report(fault, counts[:1], find)
    return pred_codes.view(target.shape), target_codes.view(target.shape)
