"""Every measure, through every interface, on every workload."""

from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks import ours, peers
from benchmarks.measuring import figure, peak_bytes, print_table, seconds
from benchmarks.workloads import load

_MEGABYTE = 2**20
_SLOW = 0.3  # seconds, beside which an interface's own cost would not show
_OURS_ALONE = {"objects", "resize", "target_map"}
_quickly = partial(seconds, budget=0.03, rounds=1)


def _measure_rows(name: str, device: str) -> Iterator[list[str]]:
    workload = load(name, device)
    for key in ours.keys(workload):
        calls = [interface(key, workload) for interface in (ours.update, ours.forward, ours.function)]
        times = _quickly(calls[0])
        if times[0] > _SLOW:
            yield [key, figure(1000 * times[0]), "", "", ""]
            continue
        times += _quickly(*calls[1:])
        yield [key, *(figure(1000 * time) for time in times), figure(peak_bytes(calls[0], device) / _MEGABYTE)]


def measures(names: Sequence[str], device: str) -> None:
    """One table for each workload."""
    for name in names:
        header = ["Measure", "`update`, ms", "`forward`, ms", "Function, ms", "Peak, MB"]
        print_table(f"Each measure on {name}", header, _measure_rows(name, device))


def _suite_row(name: str, device: str) -> list[str]:
    workload = load(name, device)
    calls = [peers.read_inputs(workload), ours.update("suite", workload), ours.forward("suite", workload)]
    has_peer = (
        name != "soft"
        and workload.has_classes
        and not (isinstance(workload.target, list) or workload.options.keys() & _OURS_ALONE)
    )
    times = seconds(*calls, *([peers.jaccard(workload)] if has_peer else []), budget=0.2, rounds=2)
    sizes = peak_bytes(calls[1], device) / _MEGABYTE, 32 + 4 * workload.label_bytes / _MEGABYTE
    return [name, *(figure(1000 * time) for time in times), *[""] * (not has_peer), *map(figure, sizes)]


def suites(names: Sequence[str], device: str) -> None:
    """The suite beside the floor and torchmetrics' IoU."""
    header = [
        "Input",
        "Read once, ms",
        "`update`, ms",
        "`forward`, ms",
        "torchmetrics IoU, no checks, ms",
        "Peak, MB",
        "Limit, MB",
    ]
    print_table("The suite", header, (_suite_row(name, device) for name in names))
