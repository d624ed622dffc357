"""Scores and labels of any dtype to the label maps that kernels read."""

import math

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.faults import Fault, FaultLog
from torchseg_metrics._inputs.options import Reading
from torchseg_metrics._inputs.shapes import Arranged


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))


def _labels_of_scores(scores: Tensor, reading: Reading) -> tuple[Tensor, Fault]:
    """Labels, negative where a score is unreadable, and the fault that such a score is."""
    unreadable = -2 if reading.ignore_index == -1 else -1
    if scores.itemsize == 1:
        scores = scores.to(torch.bfloat16)  # holds every 8-bit float
    if scores.shape[1] > 1 and not reading.multilabel:
        return kernels.argmax_labels(scores, unreadable)[:, None], Fault.NAN_SCORE
    if reading.from_logits:
        return kernels.threshold_labels(scores, _logit(reading.threshold), False, unreadable), Fault.NAN_SCORE
    return kernels.threshold_labels(scores, reading.threshold, True, unreadable), Fault.PROBABILITY


def _whole_labels(target: Tensor, log: FaultLog) -> Tensor:
    if log.reading.validate_args:
        # The fraction of an infinity is NaN, which is not 0 either.
        log.report(Fault.FRACTIONAL_TARGET, target.frac().count_nonzero(), lambda: target[target.frac() != 0])
    return target.long()


def _counted(labels: Tensor, reading: Reading) -> Tensor:
    if reading.ignore_index is None:
        return torch.ones_like(labels, dtype=torch.bool)
    return labels.long() != reading.ignore_index


def _out_of_range(labels: Tensor, reading: Reading) -> Tensor:
    return ((labels.long() < 0) | (labels.long() >= (reading.label_count or 2**31))) & _counted(labels, reading)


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


def label_maps(arranged: Arranged, log: FaultLog) -> tuple[Tensor, Tensor]:
    """Two contiguous (N, references, channels, ...) maps: codes, or with ``any_ids`` ids."""
    given, target, reading = *arranged, log.reading
    preds, fault = (given, Fault.PREDICTED_LABEL)
    if given.is_floating_point():
        preds, fault = _labels_of_scores(given, reading)
    if target.is_floating_point():
        target = _whole_labels(target, log)

    def bad_preds() -> Tensor:
        return _out_of_range(preds, reading)[:, None] & _counted(target, reading)

    def pred_culprits() -> Tensor:
        return (given if given.is_floating_point() else given.long())[bad_preds().any(dim=1).expand_as(given)]

    if reading.label_count is None:
        if given.is_floating_point() and reading.validate_args:
            log.report(fault, bad_preds().count_nonzero(), pred_culprits)
        dtype = _id_dtype(preds, target, reading.ignore_index or 0)
        return preds.to(dtype)[:, None].expand_as(target).contiguous(), target.to(dtype).contiguous()

    pred_codes, target_codes, faults = kernels.encode_labels(
        preds, target.flatten(0, 1), reading.label_count, reading.ignore_index
    )
    in_preds, in_target = faults.unbind()
    log.report(Fault.TARGET_LABEL, in_target, lambda: target.long()[_out_of_range(target, reading)])
    log.report(fault, in_preds, pred_culprits)
    return pred_codes.view(target.shape), target_codes.view(target.shape)
