"""Pixel counts, a run at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, rows_of
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs
from torchseg_metrics._kernels.cpu.vectors import lowest_bit


@kernel
def _count_classes(preds: np.ndarray, target: np.ndarray, counts: np.ndarray) -> None:
    previous = -1
    for start in range(0, len(target), LANES):
        ends = last_of_runs(preds, start, len(target)) | last_of_runs(target, start, len(target))
        while ends:
            last, ends = start + lowest_bit(ends), ends & (ends - 1)
            predicted, actual, pixels = (
                np.uint64(preds[np.uint64(last)]),
                np.uint64(target[np.uint64(last)]),
                last - previous,
            )
            counts[0, actual] += pixels * (predicted == actual)
            counts[1, predicted] += pixels
            counts[2, actual] += pixels
            previous = last


def class_counts(preds: Tensor, target: Tensor, classes: int) -> Tensor:
    predicted, actual = rows_of(preds), rows_of(target)
    counts = np.zeros((len(actual), 3, classes + 2), np.int64)
    in_parallel(lambda n: _count_classes(predicted[n], actual[n], counts[n]), range(len(actual)), actual.size // 4)
    return torch.from_numpy(counts[..., :-1].copy())


@kernel
def _count_kinds(preds: np.ndarray, target: np.ndarray, kinds: np.ndarray, counts: np.ndarray) -> None:
    previous = -1
    for start in range(0, len(target), LANES):
        ends = last_of_runs(preds, start, len(target)) | last_of_runs(target, start, len(target))
        while ends:
            last, ends = start + lowest_bit(ends), ends & (ends - 1)
            predicted, actual = np.uint64(preds[np.uint64(last)]), np.uint64(target[np.uint64(last)])
            counts[kinds[actual], kinds[predicted]] += last - previous
            previous = last


def joint_counts(preds: Tensor, target: Tensor, kinds: Sequence[int]) -> Tensor:
    predicted, actual, count = rows_of(preds), rows_of(target), max(kinds) + 1
    rows, counts = np.array([*kinds, count], np.uint64), np.zeros((len(actual), count + 1, count + 1), np.int64)
    in_parallel(lambda n: _count_kinds(predicted[n], actual[n], rows, counts[n]), range(len(actual)), actual.size // 4)
    return torch.from_numpy(counts[:, :-1, :-1].copy())
