"""Reductions over segments of distances."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel

# Shorter ones are mostly Python, for which threads would only fight over the GIL.
_LONG_SEGMENT = 2**13


@partial(kernel, fastmath={"reassoc"})
def _totals(values: np.ndarray, offsets: np.ndarray, limits: np.ndarray, sums: np.ndarray, within: np.ndarray) -> None:
    for segment in range(len(limits)):
        own, limit, total, count = values[offsets[segment] : offsets[segment + 1]], limits[segment], 0.0, 0
        for i in range(len(own)):
            total += own[i]
            count += own[i] <= limit
        sums[segment], within[segment] = total, count


def segment_totals(values: Tensor, offsets: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    sums, within = np.empty(len(limits)), np.empty(len(limits), np.int64)
    _totals(values.numpy(), offsets.contiguous().numpy(), limits.contiguous().numpy(), sums, within)
    return torch.from_numpy(sums), torch.from_numpy(within)


def order_statistics(values: Tensor, offsets: Tensor, ranks: Tensor) -> Tensor:
    everything, wanted, found = values.numpy(), ranks.tolist(), np.zeros((len(ranks), 2))
    spans = [(index, start, end) for index, (start, end) in enumerate(pairwise(offsets.tolist())) if end > start]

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
