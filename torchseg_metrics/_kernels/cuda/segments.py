"""Reductions over segments of non-negative float64 values."""

import torch
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, kernel, launch

_BLOCK = tl.constexpr(4096)
_WARPS = 16
_PARTS, _PART_BLOCK = tl.constexpr(32), tl.constexpr(512)
_DIGIT_BITS = tl.constexpr(8)
_DIGITS = tl.constexpr(256)
# All bits but the sign: these order non-negative floats as integers, and make -0.0 a zero.
_MAGNITUDE = tl.constexpr(2**63 - 1)


@kernel
def _total_segment(
    values: Pointer,
    offsets: Pointer,
    limits: Pointer,
    weights: Pointer,
    sums: Pointer,
    counts: Pointer,
    WEIGHTED: tl.constexpr,
) -> None:
    """A segment's programs take its blocks in turn."""
    segment, part = tl.program_id(0) // _PARTS, tl.program_id(0) % _PARTS
    start, end = tl.load(offsets + segment) + part * _PART_BLOCK, tl.load(offsets + segment + 1)
    if start < end:
        limit, total = tl.load(limits + segment), tl.zeros((_PART_BLOCK,), tl.float64)
        within = tl.zeros((_PART_BLOCK,), tl.int64 if WEIGHTED else tl.int32)
        for first in range(start, end, _PARTS * _PART_BLOCK):
            index = first + tl.arange(0, _PART_BLOCK)
            value = tl.load(values + index, index < end, other=0.0)
            times = tl.load(weights + index, index < end, other=0) if WEIGHTED else (index < end).to(tl.int32)
            total += value * times if WEIGHTED else value
            within += tl.where(value <= limit, times, 0)
        tl.store(sums + tl.program_id(0), tl.sum(total))
        tl.store(counts + tl.program_id(0), tl.sum(within.to(tl.int64)))


def segment_totals(values: Tensor, offsets: Tensor, limits: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Without atomics, so that the sums are the same in every run."""
    is_weighted = weights is not None
    sums, counts = offsets.new_zeros(2, limits.numel(), _PARTS.value).unbind()
    inputs = values.contiguous(), offsets.contiguous(), limits.contiguous(), weights if is_weighted else counts
    sums = sums.view(torch.float64)
    launch(_total_segment, counts.numel(), *inputs, sums, counts, WEIGHTED=is_weighted, num_warps=2)
    return sums.sum(dim=1), counts.sum(dim=1)


@kernel
def _bisect_segment(values: Pointer, offsets: Pointer, needed: Pointer, weights: Pointer, found: Pointer) -> None:
    """Halve a range of bit patterns, whose ends move on to values that occur."""
    segment = tl.program_id(0)
    start, end = tl.load(offsets + segment), tl.load(offsets + segment + 1)
    low, high = tl.full((), 0, tl.int64), tl.where(end > start, _MAGNITUDE, 0).to(tl.int64)
    while low < high:
        middle = low + (high - low) // 2
        weight, below = tl.zeros((_BLOCK,), tl.int64), tl.full((_BLOCK,), 0, tl.int64)
        above = tl.full((_BLOCK,), _MAGNITUDE, tl.int64)
        for first in range(start, end, _BLOCK):
            index = first + tl.arange(0, _BLOCK)
            bits = tl.load(values + index, index < end, other=0.0).to(tl.int64, bitcast=True)
            weight += tl.load(weights + index, (index < end) & (bits <= middle), other=0)
            below = tl.where(bits <= middle, tl.maximum(below, bits), below)
            above = tl.where(bits > middle, tl.minimum(above, bits), above)
        is_enough = tl.sum(weight) >= tl.load(needed + segment)
        low, high = tl.where(is_enough, low, tl.min(above)), tl.where(is_enough, tl.max(below), high)
    tl.store(found + segment, high.to(tl.float64, bitcast=True))


def weighted_quantiles(values: Tensor, offsets: Tensor, needed: Tensor, weights: Tensor) -> Tensor:
    found, inputs = values.new_empty(len(needed)), (values, offsets.contiguous(), needed.contiguous(), weights)
    launch(_bisect_segment, len(needed), *inputs, found, num_warps=_WARPS)
    return found


@kernel
def _select_in_segment(values: Pointer, offsets: Pointer, ranks: Pointer, selected: Pointer) -> None:
    """Narrow a range of bit patterns, a digit a pass, until its largest value is the answer."""
    segment = tl.program_id(0)
    start, end = tl.load(offsets + segment), tl.load(offsets + segment + 1)
    candidates = end - start
    rank = tl.minimum(tl.load(ranks + segment), candidates - 1)  # among the candidates
    low, high = tl.full((), 0, tl.int64), tl.full((), _MAGNITUDE, tl.int64)
    shift = tl.full((), 63 - _DIGIT_BITS, tl.int64)
    at_rank, following = low, low
    digits = tl.arange(0, _DIGITS)

    while candidates > 0:
        counts = tl.zeros((_DIGITS,), tl.int64)
        smallest, largest = tl.full((_BLOCK,), _MAGNITUDE, tl.int64), tl.zeros((_BLOCK,), tl.int64)
        above = smallest
        for first in range(start, end, _BLOCK):
            index = first + tl.arange(0, _BLOCK)
            bits = tl.load(values + index, index < end, other=0.0).to(tl.int64, bitcast=True) & _MAGNITUDE
            candidate = (index < end) & (bits >= low) & (bits <= high)
            digit = tl.where(candidate, (bits - low) >> shift, 0).to(tl.int32)
            counts += tl.histogram(digit, _DIGITS, mask=candidate)
            smallest = tl.where(candidate, tl.minimum(smallest, bits), smallest)
            largest = tl.where(candidate, tl.maximum(largest, bits), largest)
            above = tl.where(bits > high, tl.minimum(above, bits), above)
        at_rank, next_above = tl.max(largest), tl.min(above)
        is_last = rank == candidates - 1
        following = tl.where(is_last & (next_above < _MAGNITUDE), next_above, at_rank)
        # Distances on a grid take few values, so one value is usually left long before the last digit.
        found = is_last | (tl.min(smallest) == at_rank)

        passed = tl.cumsum(counts, 0) <= rank
        chosen = tl.sum(passed.to(tl.int32))
        rank -= tl.sum(tl.where(passed, counts, 0))
        candidates = tl.where(found, 0, tl.sum(tl.where(digits == chosen, counts, 0)))
        low += chosen.to(tl.int64) << shift
        high = low + ((1 << shift) - 1)
        shift = tl.maximum(shift - _DIGIT_BITS, 0)

    tl.store(selected + 2 * segment, at_rank.to(tl.float64, bitcast=True))
    tl.store(selected + 2 * segment + 1, following.to(tl.float64, bitcast=True))


def order_statistics(values: Tensor, offsets: Tensor, ranks: Tensor) -> Tensor:
    """A radix select, which sorts and moves nothing."""
    segments = len(offsets) - 1
    selected = values.new_empty(segments, 2, dtype=torch.float64)
    inputs = values.contiguous(), offsets.contiguous(), ranks.contiguous()
    launch(_select_in_segment, segments, *inputs, selected, num_warps=_WARPS)
    return selected
