"""Time and peak memory of a call, and tables of them."""

import ctypes
import gc
import math
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

Call = Callable[[], object]


def _once(call: Call) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _mean(call: Call, duration: float) -> float:
    """Not a median, which would hide the formulas that run once in many updates."""
    times, stop = [], time.perf_counter() + duration
    while not times or time.perf_counter() < stop:
        times.append(_once(call))
    return statistics.fmean(times)


def seconds(*calls: Call, budget: float = 0.5, rounds: int = 5) -> list[float]:
    """Each call's median over some rounds, after a warm-up. The calls take turns, so drift hits all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for call in calls:
        _once(call)
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            if sum(own) < 2 * budget:  # A slow call is timed less often.
                own.append(_mean(call, budget / rounds))
    return [statistics.median(own) for own in times]


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def peak_bytes(call: Call, device: str) -> float:
    """The most extra memory that a call holds: allocated on a GPU, resident on the CPU (Linux only)."""
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    if sys.platform != "linux":
        return math.nan
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = _status_bytes("VmRSS")
    call()
    return max(0, _status_bytes("VmHWM") - before)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Run torch, and so this package, on so many threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A Markdown table, row by row as they are measured."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
