"""The table of joint counts as a hash table, filled a run at a time, and the sums over its cells."""

import math

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels import partition_rule
from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, rows_of, signed
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs, lowest_bit

_FIRST_TABLE_BITS = 11
_PRED_MULTIPLIER, _PAIR_MULTIPLIER = np.uint64(0xC2B2AE3D27D4EB4F), np.uint64(0x9E3779B97F4A7C15)
_cell_terms, _region_iou = inlined(partition_rule.cell_terms), inlined(partition_rule.region_iou)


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


@kernel
def _sum_cells(
    cells: np.ndarray, regions: np.ndarray, has_background: bool, background: int, totals: np.ndarray, sums: np.ndarray
) -> None:
    """``regions`` numbers the cells' labels, and ``totals`` are (5, regions) zeros."""
    pred_sizes, true_sizes, pred_met, true_met, best = totals[0], totals[1], totals[2], totals[3], totals[4]
    for turn in range(3):
        for cell in range(len(cells)):
            pred, true, n = regions[cell, 0], regions[cell, 1], float(cells[cell, 2])
            a, b = pred_sizes[pred], true_sizes[true]
            pred_object = 0.0 if has_background and cells[cell, 0] == background else 1.0
            true_object = 0.0 if has_background and cells[cell, 1] == background else 1.0
            if turn == 0:
                pred_sizes[pred], true_sizes[true] = a + n, b + n
            elif turn == 1:
                pred_met[pred] += b * pred_object * true_object
                true_met[true] += a * pred_object * true_object
                best[true] = max(best[true], _region_iou(n, a, b))
            else:
                logs, met = (math.log(a / n), math.log(b / n)), (max(pred_met[pred], 1.0), max(true_met[true], 1.0))
                for column, term in enumerate(
                    _cell_terms(n, (a, b), logs, (pred_object, true_object), met, best[true])
                ):
                    sums[column] += term


def _cells(preds: np.ndarray, target: np.ndarray, void: int | None) -> np.ndarray:
    bits, enough_bits = _FIRST_TABLE_BITS, (2 * len(target) - 1).bit_length()
    while True:
        table = np.zeros((2**bits, 3), np.int64)
        if _count_pairs(preds, target, void is not None, void or 0, bits, table):
            return table[table[:, 2] > 0]
        bits = min(bits + 3, enough_bits)


def partition_sums(
    preds: Tensor, target: Tensor, classes: int | None, void: int | None, background: int | None
) -> Tensor:
    predicted, actual = rows_of(preds), rows_of(target)
    sums = np.zeros((len(actual), partition_rule.SUMS))

    def task(image: int) -> None:
        cells = _cells(predicted[image], actual[image], void)
        if classes is None:
            labels, numbers = np.unique(cells[:, :2].ravel(), return_inverse=True)
            regions, count = numbers.reshape(-1, 2), len(labels)
        else:
            regions, count = cells, classes + 1
        _sum_cells(cells, regions, background is not None, background or 0, np.zeros((5, count)), sums[image])

    in_parallel(task, range(len(actual)), actual.nbytes // 4)
    return torch.from_numpy(sums)
