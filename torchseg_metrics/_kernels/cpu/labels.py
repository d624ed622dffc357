"""Compact label maps, and their extents."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, pieces, rows_of, signed, volume_shape
from torchseg_metrics._kernels.cpu.runs import LANES, run_end, unequal
from torchseg_metrics._kernels.cpu.scores import argmax_labels, threshold_labels
from torchseg_metrics._kernels.cpu.vectors import (
    cast,
    filled,
    greatest,
    load_clipped,
    lowest_bit,
    prefetch,
    store,
    where,
)
from torchseg_metrics._kernels.plain.labels import ANY_POSITIVE, code_dtype, label_table, looked_up, table_parts

__all__ = ["argmax_labels", "encode_labels", "encode_segments", "image_extents", "threshold_labels"]

Coder = Callable[[np.ndarray, np.ndarray], bool]
"""Writes the codes of some labels, with "no class" for a bad one. Says if there was such a one."""
_NUMPY_CODES = {torch.uint8: np.uint8, torch.int32: np.int32}
_SMALL_LABELS = 2**10


@kernel
def _narrow(labels: np.ndarray, classes: int, ignores: bool, ignored: int, codes: np.ndarray) -> bool:
    """From unsigned labels, among which negative ones are the highest. ``classes`` and ``ignored`` fit their dtype."""
    bad, void = filled(0, codes, LANES), classes + 1 if ignores else classes
    for start in range(0, len(labels), LANES):
        prefetch(labels, start)
        own = load_clipped(labels, start, LANES)
        own = cast(where(own == ignored, void, min(own, classes)), codes)
        store(codes, start, own)
        bad = where(own == classes, 1, bad)
    return greatest(bad) > 0


@inlined
def _code_of(label: int, classes: int, table: np.ndarray, small: np.ndarray) -> int:
    if np.uint64(label) < np.uint64(len(small)):
        return signed(small[np.uint64(label)])
    low, count = 1, len(table) // 2
    high = count + 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if table[middle] < label else (low, middle)
    if low <= count and table[low] == label:
        return table[low + count]
    if table[0] == ANY_POSITIVE and label > 0:
        return 1
    return label if 0 <= label < table[0] else classes


@kernel
def _translate(labels: np.ndarray, classes: int, table: np.ndarray, small: np.ndarray, codes: np.ndarray) -> bool:
    """Each run writes a whole vector, which the next run overwrites from its own start."""
    is_bad = False
    for start in range(0, len(labels), LANES):
        prefetch(labels, start)
        firsts, first = unequal(labels, start, start + 1, min(LANES, len(labels) - start) - 1), start
        while True:
            code = _code_of(signed(labels[np.uint64(first)]), classes, table, small)
            is_bad |= code == classes
            store(codes, first, filled(code, codes, LANES))
            if not firsts:
                break
            first, firsts = start + 1 + lowest_bit(firsts), firsts & (firsts - 1)
    return is_bad


@lru_cache(maxsize=256)
def _arrays(classes: int, table: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A table, and the codes of the small labels."""
    return np.array(table, np.int64), looked_up(torch.arange(_SMALL_LABELS, device="cpu"), classes, table).int().numpy()


@lru_cache(maxsize=256)
def _coder(classes: int, table: tuple[int, ...], dtype: np.dtype) -> Coder:
    kept, listed, their_codes = table_parts(table)
    stored, unsigned = np.iinfo(np.uint8 if dtype.kind == "b" else dtype), np.dtype(f"u{dtype.itemsize}")
    if kept == classes and their_codes in ((), (classes + 1,)) and classes < stored.max:
        ignored = [label for label in listed if stored.min <= label <= stored.max]
        rule = classes, bool(ignored), ignored[0] if ignored else classes
        return lambda labels, codes: _narrow(labels.view(unsigned), *rule, codes)
    arrays = _arrays(classes, table)
    return lambda labels, codes: _translate(labels.view(stored.dtype), classes, *arrays, codes)


@kernel
def _share_void(preds: np.ndarray, target: np.ndarray, no_class: int) -> None:
    for start in range(0, len(target), LANES):
        ours, theirs = load_clipped(preds, start, LANES), load_clipped(target, start, LANES)
        store(preds, start, where(theirs < no_class, min(ours, no_class), no_class + 1))
        store(target, start, where(theirs < no_class, theirs, no_class + 1))


def _readable(labels: Tensor, classes: int, table: Sequence[int], dtype: type) -> tuple[np.ndarray, Coder]:
    """Flat rows of labels, and what codes them."""
    array = labels.numpy()
    coder = _coder(classes, tuple(table), array.dtype)
    if array.flags.c_contiguous:
        return array.reshape(len(array), -1), coder
    # Transposing is slow, and NIfTI volumes need it, so narrow them first, in the order of their memory.
    axes = np.argsort(labels.stride())[::-1]
    array = np.ascontiguousarray(array.transpose(axes))
    codes: np.ndarray = np.empty(array.shape, dtype)
    coder(array.ravel(), codes.ravel())
    rows = np.ascontiguousarray(codes.transpose(axes.argsort())).reshape(len(labels), -1)
    return rows, _coder(classes, label_table(classes, {classes + 1: classes + 1}), codes.dtype)


def encode_labels(
    preds: Tensor, target: Tensor, classes: int, pred_table: Sequence[int], target_table: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    dtype = _NUMPY_CODES[code_dtype(classes)]
    predicted, code_preds = _readable(preds, classes, pred_table, dtype)
    actual, code_target = _readable(target, classes, target_table, dtype)
    pred_codes, target_codes = np.empty(actual.shape, dtype), np.empty(actual.shape, dtype)
    references = len(actual) // len(predicted)
    has_void = any(classes + 1 in table_parts(table)[2] for table in (pred_table, target_table))

    def task(piece: tuple[int, slice]) -> tuple[int, int]:
        ours, theirs, faults = pred_codes[piece], target_codes[piece], (0, 0)
        suspect = code_preds(predicted[piece[0] // references, piece[1]], ours)
        suspect |= code_target(actual[piece], theirs)
        if suspect:
            faults = int(((ours == classes) & (theirs < classes)).sum()), int((theirs == classes).sum())
        if suspect or has_void:
            _share_void(ours, theirs, classes)
        return faults

    faults = np.array([sum(kind) for kind in zip(*in_parallel(task, pieces(*actual.shape), actual.size), strict=True)])
    shape = tuple(target.shape)
    return (
        torch.from_numpy(pred_codes.reshape(shape)),
        torch.from_numpy(target_codes.reshape(shape)),
        torch.from_numpy(faults),
    )


@kernel
def _code_pairs(
    pairs: np.ndarray, table: np.ndarray, small: np.ndarray, factors: np.ndarray, codes: np.ndarray, keys: np.ndarray
) -> bool:
    """From interleaved labels and instances. Says whether the keys' dtype holds them all."""
    fits, code, key = True, 0, 0
    for start in range(0, len(pairs), LANES):
        prefetch(pairs, start)
        count, first = min(LANES, len(pairs) - start), np.uint64(start // 2)
        if start and count == LANES and not unequal(pairs, start, start - 2, LANES):
            for lane in range(np.uint64(LANES // 2)):
                codes[first + lane] = code
            for lane in range(np.uint64(LANES // 2)):
                keys[first + lane] = key
            continue
        for pixel in range(first, first + np.uint64(count // 2)):
            code = _code_of(signed(pairs[pixel + pixel]), len(factors) - 2, table, small)
            key = signed(pairs[pixel + pixel + np.uint64(1)]) * factors[np.uint64(code)] + code
            codes[pixel], keys[pixel] = code, key
            fits &= keys[pixel] == key
    return fits


def encode_segments(
    labels: Tensor, instances: Tensor, classes: int, table: Sequence[int], stuff: Sequence[int]
) -> tuple[Tensor, Tensor]:
    pairs = (
        labels.as_strided((*labels.shape, 2), (*labels.stride(), 1))
        if instances.data_ptr() == labels.data_ptr() + labels.itemsize
        else labels
    )
    flat = (
        (pairs if pairs is not labels and pairs.is_contiguous() else torch.stack([labels, instances], dim=-1))
        .numpy()
        .ravel()
    )
    factors, codes = np.full(classes + 2, classes + 2), np.empty(labels.numel(), _NUMPY_CODES[code_dtype(classes)])
    factors[[*stuff, classes, classes + 1]] = 0

    def task(keys: np.ndarray, piece: tuple[int, slice]) -> bool:
        span = piece[1]
        return _code_pairs(
            flat[2 * span.start : 2 * span.stop], *_arrays(classes, tuple(table)), factors, codes[span], keys[span]
        )

    for dtype in (np.int32, np.int64):
        keys = np.empty(len(codes), dtype)
        if all(in_parallel(partial(task, keys), pieces(1, len(codes)), len(flat))):
            break
    return torch.from_numpy(codes.reshape(labels.shape)), torch.from_numpy(keys.reshape(labels.shape))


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
