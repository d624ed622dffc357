"""Dtypes and constants that are safe on every device."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from torchseg_metrics._kernels.paths import is_capturing

_MAX_FILLS = 4
_SERIAL_NUMBERS = 2**15 - 1  # the most for which torch wakes no thread


def wide_float(device: torch.device) -> torch.dtype:
    """float64, except on MPS, which has none."""
    return torch.float32 if device.type == "mps" else torch.float64


def widen(values: Tensor) -> Tensor:
    """The values in the widest float of their device."""
    return values.to(wide_float(values.device))


def in_serial_pieces(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A function of each row along a first axis. torch's woken threads would spin, and slow the kernels that follow."""
    if not tensors[0].is_cpu or tensors[0].numel() <= _SERIAL_NUMBERS or torch.get_num_threads() == 1:
        return function(*tensors)
    rows = max(1, _SERIAL_NUMBERS // tensors[0].shape[1:].numel())
    return torch.cat([function(*pieces) for pieces in zip(*(each.split(rows) for each in tensors), strict=True)])


def repeated(row: Sequence[float], count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(count, len(row)) copies of some host numbers, without waiting for the device.

    Nothing is cached: a tensor made while a CUDA graph warms up would live in that graph's memory.
    """
    if device.type == "cpu":
        return torch.tensor(row, dtype=dtype, device=device).expand(count, -1).contiguous()
    others = [(column, value) for column, value in enumerate(row) if value != row[0]]
    # A graph would read the host's copy at every replay, long after it is gone.
    if len(others) > _MAX_FILLS and device.type == "cuda" and not is_capturing(device):
        pinned = torch.tensor(row, dtype=dtype, device="cpu").pin_memory()
        return pinned.to(device, non_blocking=True).repeat(count, 1)
    rows = torch.full((count, len(row)), row[0], dtype=dtype, device=device)
    for column, value in others:
        rows[:, column].fill_(value)
    return rows


@cache
def _on_host(values: tuple[float, ...], dtype: torch.dtype, is_pinned: bool) -> Tensor:
    with torch.inference_mode(False):
        table = torch.tensor(values, dtype=dtype, device="cpu")
        return table.pin_memory() if is_pinned else table


def constant(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A table that follows from options alone, without waiting for the device. It must not be changed.

    The host's copy is kept for good, since a CUDA graph reads it at every replay.
    """
    if device.type == "meta":
        return torch.empty(len(values), dtype=dtype, device=device)
    return _on_host(tuple(values), dtype, device.type == "cuda").to(device, non_blocking=device.type == "cuda")
