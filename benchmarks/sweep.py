"""Every measure, through every interface, on every workload."""

from collections.abc import Iterator, Sequence
from functools import partial

from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import ours, peers
from benchmarks.measuring import figure, peak_bytes, print_table, seconds
from benchmarks.workloads import load

_MEGABYTE = 2**20
_quickly = partial(seconds, budget=0.1, rounds=1)


def _measure_rows(name: str, device: str) -> Iterator[list[str]]:
    workload = load(name, device)
    for key in ours.keys(workload):
        calls = [interface(key, workload) for interface in (ours.update, ours.forward, ours.function)]
        times = _quickly(*calls)
        yield [key, *(figure(1000 * time) for time in times), figure(peak_bytes(calls[0], device) / _MEGABYTE)]


def measures(names: Sequence[str], device: str) -> None:
    """One table for each workload."""
    for name in names:
        header = ["Measure", "`update`, ms", "`forward`, ms", "Function, ms", "Peak, MB"]
        print_table(f"Each measure on {name}", header, _measure_rows(name, device))


def _suite_row(name: str, device: str) -> list[str]:
    workload = load(name, device)
    calls = [peers.read_inputs(workload), ours.update("suite", workload), ours.forward("suite", workload)]
    has_peer = workload.has_classes and not isinstance(workload.target, list)
    times = seconds(*calls, *([peers.jaccard(workload, validate_args=True)] if has_peer else []), budget=0.3)
    sizes = peak_bytes(calls[1], device) / _MEGABYTE, 32 + 4 * workload.label_bytes / _MEGABYTE
    return [name, *(figure(1000 * time) for time in times), *[""] * (not has_peer), *map(figure, sizes)]


def suites(names: Sequence[str], device: str) -> None:
    """The suite beside the floor and torchmetrics' IoU."""
    header = [
        "Input",
        "Read once, ms",
        "`update`, ms",
        "`forward`, ms",
        "torchmetrics IoU, ms",
        "Peak, MB",
        "Limit, MB",
    ]
    print_table("The suite", header, (_suite_row(name, device) for name in names))


class _Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.primitives = self.others = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):  # noqa: ANN001, ANN204
        is_primitive = operator.namespace == "torchseg_metrics"
        self.primitives += is_primitive
        self.others += not is_primitive and not operator.is_view
        return operator(*args, **(kwargs or {}))


def _operator_rows() -> Iterator[list[str]]:
    workload = load("street", "cpu").to("meta")
    for key in ("suite", "block_error", "hosur", "iou", "hd95"):
        call = ours.update(key, workload)
        call()
        with _Operators() as counted:
            call()
        yield [key, str(counted.primitives), str(counted.others)]


def operators() -> None:
    """What one update on street asks of a device that it may not wait for."""
    print_table("Operators", ["`update()`", "Primitives", "Other operators, views aside"], _operator_rows())
