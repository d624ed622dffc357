"""Compiling kernels, and running them on several threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.cache import KernelCache

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, waking a thread costs more than it saves.
_PIXELS_PER_THREAD = 2**18
# No reference counting: it would cost an atomic operation for every slice, and much of the compile time.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# In a kernel, ``int`` keeps a narrow or unsigned type, and mixing those with signed ones gives floats.
signed = cast(Callable[[Any], int], np.int64)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls, and keep it on disk if some folder is writable."""
    compiled = numba.njit(**(_OPTIONS | options))(function)
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return compiled


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call."""
    options = {**_OPTIONS, **options, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is too small or too hot for a call."""
    return helper(function, forceinline=True)


def rows_of(maps: Tensor) -> np.ndarray:
    """Maps as a NumPy array with one flat row for each."""
    array = maps.contiguous().numpy()
    return array.reshape(len(array), -1)


def volume_shape(size: Sequence[int]) -> tuple[int, int, int]:
    """Planes, rows and columns. Each row of a 2D image is a plane."""
    return size[0], (size[1] if len(size) == 3 else 1), size[-1]


def thread_count(pixels: int) -> int:
    """How many threads a job of this size deserves."""
    deserved = pixels // _PIXELS_PER_THREAD
    return min(torch.get_num_threads(), deserved) if deserved > 1 else 1


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by the process id, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="torchseg_metrics")


def in_parallel(task: Callable[[Item], Result], items: Sequence[Item], pixels: int) -> list[Result]:
    """``task`` of each item, on this thread and as many others as the job deserves."""
    threads = min(thread_count(pixels), len(items))
    if threads <= 1:
        return list(map(task, items))
    results: list[Any] = [None] * len(items)
    waiting = enumerate(items)

    def work() -> None:
        for index, item in waiting:
            results[index] = task(item)

    pool = _pool(torch.get_num_threads() - 1, os.getpid())
    others = [pool.submit(work) for _ in range(threads - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()
    return results


def pieces(rows: int, length: int) -> list[tuple[int, slice]]:
    """Cut flat rows into (row, span) pieces that threads can share, and whose results stay in the cache."""
    starts = range(0, length, _PIXELS_PER_THREAD)
    return [(row, slice(start, start + starts.step)) for row in range(rows) for start in starts]
