"""Pixel counts, a run at a time."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, rows_of, signed
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs, lowest_bit

_FIRST_TABLE_BITS = 11
_PRED_MULTIPLIER, _PAIR_MULTIPLIER = np.uint64(0xC2B2AE3D27D4EB4F), np.uint64(0x9E3779B97F4A7C15)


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
def _count_pairs(
    preds: np.ndarray, target: np.ndarray, has_void: bool, void: int, bits: int, table: np.ndarray
) -> bool:
    """Fill a hash table of (predicted, actual, pixels) rows; False if it gets half full."""
    previous, room, wrap = -1, len(table) // 2, np.uint64(len(table) - 1)
    for start in range(0, len(target), LANES):
        ends = last_of_runs(preds, start, len(target)) | last_of_runs(target, start, len(target))
        while ends:
            last, ends = start + lowest_bit(ends), ends & (ends - 1)
            predicted, actual, pixels = signed(preds[np.uint64(last)]), signed(target[np.uint64(last)]), last - previous
            previous = last
            if has_void and actual == void:
                continue
            mixed = np.uint64(predicted) * _PRED_MULTIPLIER + np.uint64(actual)
            slot = (mixed ^ (mixed >> np.uint64(32))) * _PAIR_MULTIPLIER >> np.uint64(64 - bits)
            while table[slot, 2] and (table[slot, 0] != predicted or table[slot, 1] != actual):
                slot = (slot + np.uint64(1)) & wrap
            if not table[slot, 2]:
                if not room:
                    return False
                room -= 1
                table[slot, 0], table[slot, 1] = predicted, actual
            table[slot, 2] += pixels
    return True


def joint_counts(preds: Tensor, target: Tensor, classes: int | None, void: int | None) -> Tensor:
    predicted, actual = rows_of(preds), rows_of(target)
    enough_bits = (2 * actual.shape[1] - 1).bit_length()

    def cells(image: int) -> np.ndarray:
        bits = _FIRST_TABLE_BITS
        while True:
            table = np.zeros((2**bits, 3), np.int64)
            if _count_pairs(predicted[image], actual[image], void is not None, void or 0, bits, table):
                return table[table[:, 2] > 0]
            bits = min(bits + 3, enough_bits)

    tables = in_parallel(cells, range(len(actual)), actual.nbytes // 4)
    counts = np.zeros((len(tables), 3, max(1, *map(len, tables))), np.int64)
    for image, table in enumerate(tables):
        counts[image, :, : len(table)] = table.T
    return torch.from_numpy(counts)
