"""Compact label maps, and their extents."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, pieces, rows_of, signed, volume_shape
from torchseg_metrics._kernels.cpu.runs import run_end
from torchseg_metrics._kernels.cpu.scores import argmax_labels, threshold_labels
from torchseg_metrics._kernels.plain.labels import code_dtype

__all__ = ["argmax_labels", "encode_labels", "image_extents", "threshold_labels"]

Rule = tuple[int, bool, int]
_NUMPY_CODES = {torch.uint8: np.uint8, torch.int32: np.int32}


@kernel
def _narrow(labels: np.ndarray, classes: int, ignores: bool, ignore_index: int, codes: np.ndarray) -> bool:
    """Code the ignored label as void, and any other out of range as "no class". Says if there was such a one."""
    for i in range(len(labels)):
        label = signed(labels[i])
        code = min(np.uint64(label), np.uint64(classes))
        codes[i] = np.uint64(classes + 1) if ignores & (label == ignore_index) else code
    out_of_range, no_class = np.uint8(0), codes.dtype.type(classes)
    for i in range(len(codes)):
        out_of_range = np.uint8(out_of_range | (codes[i] == no_class))
    return out_of_range != 0


@kernel
def _share_void(preds: np.ndarray, target: np.ndarray, no_class: int) -> None:
    void = type(no_class)(no_class + 1)
    for i in range(len(target)):
        valid = target[i] < no_class
        preds[i], target[i] = (min(preds[i], no_class), target[i]) if valid else (void, void)


def _readable(labels: Tensor, rule: Rule, dtype: type) -> tuple[np.ndarray, Rule]:
    """Flat rows of labels, and the rule to narrow them by."""
    if labels.is_contiguous():
        return rows_of(labels), rule
    # Transposing is slow, and NIfTI volumes need it, so narrow them first, in the order of their memory.
    axes = np.argsort(labels.stride())[::-1]
    array = np.ascontiguousarray(labels.numpy().transpose(axes))
    codes: np.ndarray = np.empty(array.shape, dtype)
    _narrow(array.ravel(), *rule, codes.ravel())
    return np.ascontiguousarray(codes.transpose(axes.argsort())).reshape(len(labels), -1), (rule[0], True, rule[0] + 1)


def encode_labels(
    preds: Tensor, target: Tensor, classes: int, ignore_index: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    rule, dtype = (classes, ignore_index is not None, ignore_index or 0), _NUMPY_CODES[code_dtype(classes)]
    (predicted, pred_rule), (actual, target_rule) = _readable(preds, rule, dtype), _readable(target, rule, dtype)
    pred_codes, target_codes = np.empty(actual.shape, dtype), np.empty(actual.shape, dtype)
    references = len(actual) // len(predicted)

    def task(piece: tuple[int, slice]) -> tuple[int, int]:
        ours, theirs, faults = pred_codes[piece], target_codes[piece], (0, 0)
        suspect = _narrow(predicted[piece[0] // references, piece[1]], *pred_rule, ours)
        suspect |= _narrow(actual[piece], *target_rule, theirs)
        if suspect:
            faults = int(((ours == classes) & (theirs < classes)).sum()), int((theirs == classes).sum())
        if suspect or ignore_index is not None:
            _share_void(ours, theirs, dtype(classes))
        return faults

    faults = np.array([sum(kind) for kind in zip(*in_parallel(task, pieces(*actual.shape), actual.size), strict=True)])
    shape = tuple(target.shape)
    return (
        torch.from_numpy(pred_codes.reshape(shape)),
        torch.from_numpy(target_codes.reshape(shape)),
        torch.from_numpy(faults),
    )


@kernel
def _extents(targets: np.ndarray, rows: int, columns: int, void: int, extents: np.ndarray) -> None:
    for image in range(len(targets)):
        target, depth, height, width = targets[image], 0, 0, 0
        for plane in range(len(target) // (rows * columns) - 1, -1, -1):
            for row in range(rows - 1, -1, -1):
                # Only pixels beyond the box found so far can widen it.
                start = (plane * rows + row) * columns
                x = start + (width if plane < depth and row < height else 0)
                while x < start + columns:
                    valid = target[x] != void
                    x = run_end(target, x, start + columns)
                    if valid:
                        depth, height, width = (
                            max(depth, plane + 1),
                            max(height, row + 1),
                            max(width, x - start),
                        )
            if height == rows and width == columns:
                break
        extents[image, 0], extents[image, 1], extents[image, 2] = depth, height, width


def image_extents(target: Tensor, void: int) -> Tensor:
    extents = np.empty((len(target), 3), np.int64)
    _extents(rows_of(target), *volume_shape(target.shape[1:])[1:], void, extents)
    return torch.from_numpy(extents if target.ndim == 4 else extents[:, ::2].copy())
