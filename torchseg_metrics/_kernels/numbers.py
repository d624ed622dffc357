"""Dtypes and constants that are safe on every device."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor


def wide_float(device: torch.device) -> torch.dtype:
    """float64, except on MPS, which has none."""
    return torch.float32 if device.type == "mps" else torch.float64


def widen(values: Tensor) -> Tensor:
    """The values in the widest float of their device."""
    return values.to(wide_float(values.device))


def _filled(values: tuple[float, ...], device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.tensor(values, dtype=torch.float64, device=device)
    # Filling, unlike copying from the host, neither waits for the device nor breaks a CUDA graph.
    return torch.stack([torch.full((), value, dtype=wide_float(device), device=device) for value in values])


_cached = lru_cache(maxsize=256)(_filled)


def constant(values: Sequence[float], device: torch.device) -> Tensor:
    """A few host numbers as a read-only vector on the device."""
    # A graph must own what it reads, and what is filled during capture holds nothing until a replay.
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    return (_filled if capturing else _cached)(tuple(values), device)
