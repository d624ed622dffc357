"""The table of joint counts as a hash table, filled a run at a time, and the sums over its cells."""

import math

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels import partition_rule
from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, rows_of, signed
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs
from torchseg_metrics._kernels.cpu.vectors import lowest_bit, prefetch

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


@inlined
def _slot(table: np.ndarray, bits: int, key: int, keys: np.ndarray) -> int:
    """Where a table has, or would have, 1 more than the cell with this key. Near keys get near slots."""
    wrap = np.uint64(len(table) - 1)
    slot = (np.uint64(key) + ((np.uint64(key) >> np.uint64(bits)) * _PAIR_MULTIPLIER >> np.uint64(32))) & wrap
    while table[slot] and keys[np.uint64(table[slot] - 1)] != key:
        slot = (slot + (np.uint64(key) * _PRED_MULTIPLIER >> np.uint64(32) | np.uint64(1))) & wrap
    return slot  # type: ignore[return-value]


@kernel
def _list_cells(
    preds: np.ndarray, target: np.ndarray, bits: int, tables: np.ndarray, keys: np.ndarray, cells: np.ndarray
) -> int:
    """How many cells there are, or -1 if they need more room. Only one that leads no region is looked up as a pair."""
    first, count = signed(0), signed(0)
    for start in range(0, len(target), LANES):
        prefetch(preds, start)
        prefetch(target, start)
        ends = last_of_runs(preds, start, len(target)) | last_of_runs(target, start, len(target))
        while ends:
            end, ends = start + lowest_bit(ends) + 1, ends & (ends - 1)
            if count == cells.shape[1]:
                return -1
            new, predicted, actual = np.uint64(count), signed(preds[np.uint64(first)]), signed(target[np.uint64(first)])
            ours, theirs = _slot(tables[0], bits, predicted, keys[0]), _slot(tables[1], bits, actual, keys[1])
            if not tables[0, ours]:
                tables[0, ours], keys[0, new] = count + 1, predicted
            if not tables[1, theirs]:
                tables[1, theirs], keys[1, new] = count + 1, actual
            a, b = signed(tables[0, ours]) - 1, signed(tables[1, theirs]) - 1
            cell = max(a, b)
            if cell < count and (cells[2, np.uint64(cell)] != a or cells[3, np.uint64(cell)] != b):
                pair = _slot(tables[2], bits, a << 32 | b, keys[2])
                if not tables[2, pair]:
                    tables[2, pair], keys[2, new] = count + 1, a << 32 | b
                cell = signed(tables[2, pair]) - 1
            if cell == count:
                cells[0, new], cells[1, new], cells[2, new], cells[3, new], count = 0, first, a, b, count + 1
            cells[0, np.uint64(cell)] += end - first
            first = end
    return count


def joint_cells(preds: Tensor, target: Tensor) -> Tensor:
    predicted, actual = rows_of(preds), rows_of(target)
    pixels = actual.shape[1]

    def task(image: int) -> np.ndarray:
        for room in (2**11, 2**16, pixels):
            room, bits = min(room, pixels), (min(room, pixels) * 3 // 2).bit_length()
            tables, keys, cells = (
                np.zeros((3, 2**bits), np.int32),
                np.empty((3, room), np.int64),
                np.empty((4, room), np.int32),
            )
            if (count := _list_cells(predicted[image], actual[image], bits, tables, keys, cells)) >= 0:
                break
        return cells[:, :count]

    found = in_parallel(task, range(len(actual)), actual.nbytes // 4)
    counts = [cells.shape[1] for cells in found]
    joined, start = np.empty((4, sum(counts)), np.int32), 0
    for image, (cells, count) in enumerate(zip(found, counts, strict=True)):
        np.add(
            cells, np.array([[0], [image * pixels], [start], [start]], np.int32), out=joined[:, start : start + count]
        )
        start += count
    return torch.from_numpy(joined)
