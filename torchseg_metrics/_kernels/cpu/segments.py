"""Reductions over segments of distances."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel

# Shorter ones are mostly Python, for which threads would only fight over the GIL.
_LONG_SEGMENT = 2**13
_INFINITY_BITS = 0x7FF << 52


@partial(kernel, fastmath={"reassoc"})
def _totals(
    values: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    weights: np.ndarray | None,
    sums: np.ndarray,
    within: np.ndarray,
) -> None:
    for segment in range(len(limits)):
        start, limit, total, count = np.uint64(offsets[segment]), limits[segment], 0.0, 0
        for i in range(np.uint64(offsets[segment + 1]) - start):
            times = 1 if weights is None else weights[start + i]
            total += values[start + i] * times
            count += (values[start + i] <= limit) * times
        sums[segment], within[segment] = total, count


def totals_of(
    values: np.ndarray, offsets: np.ndarray, limits: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """``segment_totals`` of arrays."""
    sums, within = np.empty(len(limits)), np.empty(len(limits), np.int64)
    _totals(values, offsets, limits, weights, sums, within)
    return sums, within


def segment_totals(values: Tensor, offsets: Tensor, limits: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    times = None if weights is None else weights.numpy()
    sums, within = totals_of(values.numpy(), offsets.contiguous().numpy(), limits.contiguous().numpy(), times)
    return torch.from_numpy(sums), torch.from_numpy(within)


@kernel
def _bisect(bits: np.ndarray, offsets: np.ndarray, needed: np.ndarray, weights: np.ndarray, found: np.ndarray) -> None:
    """Halve a range of bit patterns, whose ends move on to values that occur. On a grid those are few."""
    for segment in range(len(needed)):
        own, times = bits[offsets[segment] : offsets[segment + 1]], weights[offsets[segment] :]
        low, high = 0, _INFINITY_BITS if len(own) else 0
        while low < high:
            middle, weight, below, above = low + (high - low) // 2, 0, 0, _INFINITY_BITS
            for i in range(len(own)):
                is_below = -np.int64(own[i] <= middle)
                weight += times[i] & is_below
                below, above = max(below, own[i] & is_below), min(above, own[i] | (is_below & _INFINITY_BITS))
            low, high = (low, below) if weight >= needed[segment] else (above, high)
        found[segment] = high


def weighted_quantiles(values: Tensor, offsets: Tensor, needed: Tensor, weights: Tensor) -> Tensor:
    found, bits = np.empty(len(needed), np.int64), values.numpy().view(np.int64)
    _bisect(bits, offsets.contiguous().numpy(), needed.contiguous().numpy(), weights.numpy(), found)
    return torch.from_numpy(found.view(np.float64))


def order_statistics(values: Tensor, offsets: Tensor, ranks: Tensor) -> Tensor:
    everything, wanted, found = values.numpy(), ranks.numpy(), np.zeros((ranks.numel(), 2))
    ends = offsets.numpy()
    used = (ends[1:] > ends[:-1]).nonzero()[0]
    spans = list(zip(used.tolist(), ends[used].tolist(), ends[used + 1].tolist(), strict=True))

    def select(span: tuple[int, int, int]) -> None:
        index, start, end = span
        own, rank = everything[start:end], wanted[index]
        if rank >= len(own) - 1:
            found[index] = own.max()
        else:
            own = np.partition(own, rank)
            found[index] = own[rank], own[rank + 1 :].min()

    in_parallel(select, spans, len(everything) if len(everything) > _LONG_SEGMENT * len(spans) else 0)
    return torch.from_numpy(found)
