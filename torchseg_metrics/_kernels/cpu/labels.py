"""Compact label maps, and their extents."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, pieces, rows_of, signed, volume_shape
from torchseg_metrics._kernels.cpu.runs import run_end
from torchseg_metrics._kernels.cpu.scores import argmax_labels, threshold_labels
from torchseg_metrics._kernels.plain.labels import code_dtype

__all__ = ["argmax_labels", "encode_labels", "image_extents", "threshold_labels"]


@kernel
def _encode(
    preds: np.ndarray,
    target: np.ndarray,
    classes: int,
    ignores: bool,
    ignore_index: int,
    pred_codes: np.ndarray,
    target_codes: np.ndarray,
) -> tuple[int, int]:
    bad_preds = bad_target = 0
    for i in range(len(target)):
        predicted, actual = signed(preds[i]), signed(target[i])
        no_class, void = ignores & (predicted == ignore_index), ignores & (actual == ignore_index)
        pred_fits, target_fits = (
            np.uint64(predicted) < np.uint64(classes),
            np.uint64(actual) < np.uint64(classes),
        )
        valid = target_fits & ~void
        pred_code = predicted if pred_fits & ~no_class else classes
        pred_codes[i] = pred_code if valid else classes + 1
        target_codes[i] = actual if valid else classes + 1
        bad_preds += valid & ~pred_fits & ~no_class
        bad_target += ~target_fits & ~void
    return bad_preds, bad_target


def encode_labels(
    preds: Tensor, target: Tensor, classes: int, ignore_index: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    predicted, actual, references = rows_of(preds), rows_of(target), len(target) // len(preds)
    results = [torch.empty(target.shape, dtype=code_dtype(classes), device="cpu") for _ in range(2)]
    pred_codes, target_codes = map(rows_of, results)
    ignoring = ignore_index is not None, ignore_index or 0

    def task(piece: tuple[int, slice]) -> tuple[int, int]:
        prediction = predicted[piece[0] // references, piece[1]]
        return _encode(prediction, actual[piece], classes, *ignoring, pred_codes[piece], target_codes[piece])

    faults = in_parallel(task, pieces(*actual.shape), actual.size)
    return (
        results[0],
        results[1],
        torch.from_numpy(np.array([sum(kind) for kind in zip(*faults, strict=True)])),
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
