"""This package's calls, through each interface."""

from functools import partial
from typing import Any

from benchmarks.measuring import Call
from benchmarks.workloads import Workload
from torchseg_metrics import SegmentationSuite, functional
from torchseg_metrics._inputs import Config
from torchseg_metrics.metrics import MEASURES, METRICS


def default_keys(workload: Workload) -> list[str]:
    """Those of the default suite that apply."""
    members = SegmentationSuite(**workload.options).items()
    return [key for key, metric in members if workload.has_classes or metric.measure.reads == "ids"]


def keys(workload: Workload) -> list[str]:
    """Every measure that applies."""
    is_soft = workload.tensors[0].is_floating_point() and workload.classes == 2
    wanted = {"ids", *["classes"] * workload.has_classes, *["scores"] * is_soft}
    config = Config(**workload.options)
    return [key for key, measure in MEASURES.items() if measure.reads in wanted and not measure.refusal(config)]


def make(key: str, workload: Workload, **changes: Any) -> Any:
    """A measure's class, or the ``"suite"``, with its checks on."""
    kind = partial(SegmentationSuite, default_keys(workload)) if key == "suite" else METRICS[key]
    return kind(**(workload.options | changes)).to(workload.tensors[0].device)


def update(key: str, workload: Workload, **changes: Any) -> Call:
    return partial(make(key, workload, **changes).update, workload.preds, workload.target)


def forward(key: str, workload: Workload) -> Call:
    return partial(make(key, workload), workload.preds, workload.target)


def function(key: str, workload: Workload) -> Call:
    score = getattr(functional, key, None) or partial(functional.score_images, MEASURES[key])
    return partial(score, workload.preds, workload.target, **workload.options)


def together(keys: list[str], workload: Workload, **changes: Any) -> Call:
    suite = SegmentationSuite(keys, **(workload.options | changes)).to(workload.tensors[0].device)
    return partial(suite.update, workload.preds, workload.target)


def protocol(name: str, workload: Workload) -> Call:
    suite = SegmentationSuite.from_protocol(name).to(workload.tensors[0].device)
    return partial(suite.update, workload.preds, workload.target)
