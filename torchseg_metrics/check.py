"""`torchseg-metrics check`: whether this machine's card scores as its CPU does."""

import platform
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from importlib import metadata
from typing import Any, NamedTuple

import torch
from rich import box
from rich.console import Console
from rich.table import Table
from torch import Tensor
from torch.nn.functional import one_hot

from torchseg_metrics import __version__
from torchseg_metrics._inputs.checks import usable_device
from torchseg_metrics._inputs.sample import sample_labels
from torchseg_metrics._kernels import backend, paths
from torchseg_metrics.core.catalogue import DEFAULT_KEYS
from torchseg_metrics.metrics import MEASURES, SegmentationSuite

_TOLERANCE = 1e-5
_SIZES = (250, 333), (20, 60, 70)
_PACKAGES = "torch", "triton", "numba", "torchmetrics", "kornia"


class _Case(NamedTuple):
    preds: Tensor
    target: Tensor
    options: dict[str, Any]

    def suite(self, device: torch.device | str, **options: Any) -> SegmentationSuite:
        return SegmentationSuite(**self.options | options).to(device)


def _cases() -> dict[str, _Case]:
    preds, target, void = sample_labels(_SIZES[0], 7)
    voxels = sample_labels(_SIZES[1], 4)
    logits, labels = one_hot(preds, 7).movedim(-1, 1).contiguous().bfloat16(), target.masked_fill(void, 255)
    noise, soft = torch.Generator().manual_seed(0), ["max_f", "s_measure", "weighted_f"]
    partitions = [key for key in DEFAULT_KEYS if MEASURES[key].reads == "ids"]
    return {
        "logits": _Case(logits, labels, {"num_classes": 7, "ignore_index": 255}),
        "binary": _Case((preds % 2) * 0.6 + 0.2, target % 2, {"scale": 2}),
        "volume": _Case(*voxels[:2], {"num_classes": 4, "spatial_dims": 3, "spacing": (2.5, 0.7, 0.7)}),
        "groups": _Case(
            (logits + torch.rand(logits.shape, generator=noise, device="cpu").double() / 4)[..., ::2, ::3],
            target * 10,
            {
                "metrics": ["iou", "hd95", "surface_dice"],
                "groups": {"odd": (1, 3, 5), "high": (4, 5, 6)},
                "target_map": {10 * label: label for label in range(7)},
                "area_weighted": True,
                "resize": True,
            },
        ),
        "objects": _Case(
            logits, labels, {"metrics": ["panoptic_quality", "lesion_f1"], "num_classes": 7, "ignore_index": 255}
        ),
        "soft": _Case(
            torch.rand(preds.shape, generator=noise, device="cpu") / 2 + preds % 2 / 4,
            target % 2,
            {"metrics": soft, "stretch": True},
        ),
        "any ids": _Case(preds << 40, -target, {"metrics": partitions}),
    }


def _values(suite: SegmentationSuite) -> dict[str, Tensor]:
    """Each measure's scores of the images, its values for the classes, and its value."""
    table = suite.samples()
    return {
        key: torch.cat([table[key], metric.compute_per_class().cpu(), metric.compute()[None].cpu()])
        for key, metric in suite._own().items()
    }


def _difference(actual: Tensor, expected: Tensor) -> float:
    """The largest one, as a share of the expected value or, if that is tiny, of 0.001."""
    shares = (actual.cpu() - expected).abs() / expected.abs().clamp(min=1e-3)
    return shares.nan_to_num(torch.inf).where(~(actual.cpu().isnan() & expected.isnan()), 0.0).max().item()


def _milliseconds(call: Callable[[], None], device: torch.device) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        torch.zeros(1, device=device).item()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def _never_waits(case: _Case, device: torch.device) -> None:
    suite, inputs, mode = case.suite(device), [side.to(device) for side in case[:2]], torch.cuda.get_sync_debug_mode()
    suite.update(*inputs)
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            suite(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(mode)


def _can_be_captured(case: _Case, device: torch.device) -> None:
    suite, graph, inputs = case.suite(device), torch.cuda.CUDAGraph(), [side.to(device) for side in case[:2]]
    suite.update(*inputs)
    expected = suite.compute()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        suite.update(*inputs)
    suite.reset()
    graph.replay()
    if wrong := [key for key, value in suite.compute().items() if _difference(value, expected[key].cpu()) > _TOLERANCE]:
        raise RuntimeError(f"a replay changes {', '.join(wrong)}")


def _outcome(test: Callable[[_Case, torch.device], None], cases: dict[str, _Case], device: torch.device) -> str:
    for name, case in cases.items():
        try:
            test(case, device)
        except RuntimeError as error:
            return f"no ({name}: {str(error).splitlines()[0]})"
    return "yes"


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        return f"{torch.cuda.get_device_name(device)}, sm_{major}{minor}, CUDA {torch.version.cuda}, against the CPU"
    return "the CPU's kernels, against plain torch" if device.type == "cpu" else f"{device}, against the CPU"


def run(name: str = "auto") -> bool:
    """Compare every measure on a device with the CPU, and print what was found. Returns whether all is well."""
    device, cases = usable_device(name), _cases()
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    versions = ", ".join(
        [f"torchseg-metrics {__version__}", f"Python {platform.python_version()}", *map(_version, _PACKAGES)]
    )
    console.print(versions)
    if name == "auto" and device.type == "cpu":
        console.print("There is no CUDA device.")
    console.print(f"Checking {_describe(device)}. The first run compiles the kernels.")

    differences: dict[str, dict[str, float]] = {key: {} for key in DEFAULT_KEYS}
    times = []
    for label, case in cases.items():
        values, taken = [], []
        for place, chosen in (
            (device, nullcontext()),
            (torch.device("cpu"), backend("torch" if device.type == "cpu" else "auto")),
        ):
            with chosen:
                suite, inputs = case.suite(place, keep_samples=True), [side.to(place) for side in case[:2]]
                suite.update(*inputs)
                values.append(_values(suite))
                timed = case.suite(place)
                taken.append(_milliseconds(lambda: timed.update(*inputs), place))  # noqa: B023
        for key in values[0]:
            differences.setdefault(key, {})[label] = _difference(values[0][key], values[1][key])
        times.append("{:.1f} / {:.1f}".format(*taken))

    table = Table("Largest relative difference", *cases, box=box.SIMPLE_HEAD)
    for key, found in differences.items():
        table.add_row(key, *(f"{found[label]:.0e}" if found.get(label) else "0" * (label in found) for label in cases))
    table.add_row("Update, ms: it / the other", *times)
    Console(width=max(console.width, 100)).print(table)

    faults = [f"{key} differs" for key, found in differences.items() if max(found.values()) > _TOLERANCE]
    obstacle = paths.triton_obstacle(device) if paths.is_card(device) else None
    if obstacle is not None:
        console.print(f"Triton is not used: {obstacle}. Most measures run on the CPU, and wait for the card.")
        faults += ["Triton's kernels differ"] * (paths.DISAGREE in obstacle)
    elif device.type == "cuda":
        for claim, test in (
            ("Updates do not wait", _never_waits),
            ("Updates can be captured in a graph", _can_be_captured),
        ):
            outcome = _outcome(test, cases, device)
            console.print(f"{claim}: {outcome}")
            faults += [f"{claim.lower()}: no"] * (outcome != "yes")
    console.print(f"FAILED: {'; '.join(faults)}." if faults else "PASSED: every measure agrees.")
    return not faults
