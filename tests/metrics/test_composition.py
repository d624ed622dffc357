"""Metrics inside torchmetrics' collections and wrappers, and inside compiled steps."""

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.wrappers import Running
from torchvision.tv_tensors import Mask

from tests.metrics.batches import OPTIONS, after, batch, same
from tests.metrics.test_contract import compiled
from torchseg_metrics import HausdorffDistance, IoU, SegmentationSuite

BATCHES = batch(1), batch(2), batch(3)
MASKS = torch.rand(2, 2, 3, 9, 9, generator=torch.Generator().manual_seed(0)) > 0.5


@pytest.mark.parametrize("keep_samples", [False, True])
def test_merged_twins_count_each_batch_once(keep_samples):
    def members():
        return {average: IoU(average=average, keep_samples=keep_samples, **OPTIONS) for average in ("macro", "none")}

    collection = MetricCollection(members())
    for _ in range(2):
        collection.update(*BATCHES[0])
        collection(*BATCHES[1])
        same(after(collection, BATCHES[2]), {key: after(metric, *BATCHES) for key, metric in members().items()})
        collection.reset()
    assert len(collection.compute_groups) == 1


@pytest.mark.parametrize("keep_samples", [False, True])
def test_a_running_window(keep_samples):
    running = Running(IoU(keep_samples=keep_samples, **OPTIONS), window=2)
    running(*BATCHES[0])
    same(after(running, *BATCHES[1:]), after(IoU(**OPTIONS), *BATCHES[1:]))


def test_a_state_taken_before_reset_keeps_its_values():
    worker, total = IoU(**OPTIONS), IoU(**OPTIONS)
    expected, state = after(worker, BATCHES[0]), worker.metric_state
    with torch.inference_mode():
        worker.reset()
    worker.update(*BATCHES[1])
    total.merge_state(state)
    same(total.compute(), expected)


def test_an_empty_list_has_every_key_and_column():
    suite = SegmentationSuite(["iou"], multilabel=True, per_class=True, class_names=["a", "b", "c"])
    same(suite([], []), dict.fromkeys(["iou", "iou/a", "iou/b", "iou/c"], torch.tensor(torch.nan)))


def test_equal_metrics_share_one_graph():
    step, graphs = compiled(lambda metric, preds, target: metric.update(preds, target))
    for seed in range(12):
        metric = IoU(**OPTIONS)
        step(metric, *batch(seed))
        same(metric.compute(), after(IoU(**OPTIONS), batch(seed)))
    assert len(graphs) == 1


def test_spacing_as_numbers_does_not_recompile_for_each_value():
    forward, graphs = compiled(HausdorffDistance(**OPTIONS).forward)
    for step in range(12):
        spacing = (1 + step / 7, 2.0 + step)
        same(forward(*BATCHES[0], spacing=spacing), HausdorffDistance(spacing=spacing, **OPTIONS)(*BATCHES[0]))
    assert len(graphs) <= 3


def test_a_compiled_update_refuses_other_channels():
    metric = IoU(multilabel=True, average="none")
    before, update = after(metric, MASKS), compiled(metric.update)[0]
    update([], [])
    with pytest.raises(ValueError, match="1 channels, but earlier ones had 3"):
        update(*MASKS[:, :, :1])
    same(metric.compute(), before)


def test_a_compiled_update_takes_tv_tensors():
    torch.compiler.reset()
    metric = IoU(**OPTIONS)
    torch.compile(metric.update, backend="aot_eager")(*map(Mask, BATCHES[0]))
    same(metric.compute(), after(IoU(**OPTIONS), BATCHES[0]))


def test_states_from_inference_mode_can_be_updated_by_a_graph():
    torch.compiler.reset()
    step = torch.compile(lambda metric, masks: metric.update(*masks), backend="aot_eager")
    with torch.inference_mode():
        widened = IoU(multilabel=True)
        step(widened, MASKS)
        copied = widened.clone()
    for metric in (widened, copied):
        step(metric, MASKS.flip(0)[:, :1])
        same(metric.compute(), after(IoU(multilabel=True), MASKS, MASKS.flip(0)[:, :1]))


def test_a_metric_made_on_meta_can_be_materialised():
    with torch.device("meta"):
        metric = IoU(**OPTIONS)
    same(after(metric.to_empty(device="cpu"), *BATCHES), after(IoU(**OPTIONS), *BATCHES))
