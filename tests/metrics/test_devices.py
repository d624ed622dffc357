"""Devices without tuned kernels, and what a card must not trip over."""

import warnings

import pytest
import torch

from tests.metrics.batches import OPTIONS, after, batch, same
from tests.metrics.test_contract import Operators
from torchseg_metrics import IoU, SegmentationSuite, functional
from torchseg_metrics._kernels.plain import blocks, distances

BATCHES = batch(1), batch(2)


@pytest.fixture(scope="module")
def lazy():
    """torch's own lazy device, which XLA's is built on."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    return torch.device("lazy")


def test_a_lazy_device_scores_as_the_cpu_and_leaves_the_heavy_work_to_it(lazy, monkeypatch):
    for module in (blocks, distances):
        monkeypatch.setattr(module, "classes_in", lambda *_: pytest.fail("plain torch looped over the classes"))
    suite, on_cpu = (SegmentationSuite(**OPTIONS, keep_samples=True) for _ in range(2))
    suite.to(lazy)
    for preds, target in BATCHES:
        values = suite(preds.to(lazy), target.to(lazy), spacing=[[1.0, 2.0], [0.5, 3.0]])
        assert values["hd95"].device.type == "lazy"
        same({key: value.cpu() for key, value in values.items()}, on_cpu(preds, target, spacing=[[1, 2], [0.5, 3]]))
    same({key: value.cpu() for key, value in suite.compute().items()}, on_cpu.compute())
    scores = functional.hausdorff_distance(*(side.to(lazy) for side in BATCHES[0]), **OPTIONS)
    assert scores.device.type == "lazy"
    same(scores.cpu(), functional.hausdorff_distance(*BATCHES[0], **OPTIONS))


def test_pixel_counts_stay_on_a_lazy_device(lazy, monkeypatch):
    monkeypatch.setattr("torchseg_metrics.Batch.on_host", lambda _: pytest.fail("the labels left the device"))
    suite, on_cpu = (SegmentationSuite(["iou", "dice", "pixel_accuracy"], **OPTIONS) for _ in range(2))
    values = after(suite.to(lazy), [side.to(lazy) for side in BATCHES[0]])
    same({key: value.cpu() for key, value in values.items()}, after(on_cpu, BATCHES[0]))


def test_a_list_of_ids_is_not_read_and_nothing_is_compiled_at_run_time():
    suite, (preds, target) = SegmentationSuite(**OPTIONS).to("meta"), batch(1, device="meta")
    with Operators() as operators:
        suite.update(preds, target, ids=list(target[:, 0, 0]))
    assert not [name for name in operators.names if "prod" in name or "local_scalar" in name]


@pytest.mark.cuda
def test_a_list_of_ids_on_a_card_does_not_wait():
    metric, (preds, target) = IoU(keep_samples=True, **OPTIONS).cuda(), batch(1, device="cuda")
    ids = list(torch.tensor([5, 9], device="cuda"))
    metric.update(preds, target)
    torch.cuda.set_sync_debug_mode("error")
    try:
        metric.update(preds, target, ids=ids, spacing=[[1.5, 2.0], [3.0, 0.25]])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metric.samples()["id"] == [0, 1, 5, 9]


@pytest.mark.cuda
def test_spacing_for_many_images_does_not_wait():
    suite, inputs = SegmentationSuite(["hd95"], **OPTIONS).cuda(), batch(1, images=8, device="cuda")
    spacing = torch.rand(8, 2, dtype=torch.float64) + 0.5
    suite.update(*inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        values = suite(*inputs, spacing=spacing)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    same(values, SegmentationSuite(["hd95"], **OPTIONS)(*batch(1, images=8), spacing=spacing))


@pytest.mark.cuda
@pytest.mark.parametrize("call", ["update", "forward"])
def test_reduce_overhead_replays_the_update(call):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    # A spacing that no other test uses, so that the card's check falls in the graph's warm-up.
    options = {**OPTIONS, "spacing": (0.3, len(call))}
    suite, batches = SegmentationSuite(**options).cuda(), [batch(seed) for seed in range(5)]
    step = torch.compile(getattr(suite, call), mode="reduce-overhead", fullgraph=True)
    for _ in range(2):
        suite.reset()
        for inputs in batches:
            step(*(side.cuda() for side in inputs))
        same(suite.compute(), after(SegmentationSuite(**options), *batches))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.cuda
def test_a_graph_captured_without_a_warm_up_is_checked_and_computes_without_a_warning():
    options, graph, inputs = {**OPTIONS, "threshold": 0.123}, torch.cuda.CUDAGraph(), batch(1, device="cuda")
    SegmentationSuite(**OPTIONS).cuda().update(*inputs)  # compiles
    suite = SegmentationSuite(**options).cuda()
    with torch.cuda.graph(graph):
        suite.update(*inputs)
    suite.reset()
    graph.replay()
    with warnings.catch_warnings(action="error"):
        values = suite.compute()
    same(values, after(SegmentationSuite(**OPTIONS), BATCHES[0]))
